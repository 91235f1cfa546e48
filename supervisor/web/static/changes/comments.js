// The comments on a session's diffs, until they have gone to the agent. They outlast a reload.

import { call, newId, patiently, sessionPath } from "../shared/api.js";
import { anchorAt, linesOf, locate } from "./diff-lines.js";
import { keep, recall } from "../shared/kept.js";

export const MOST_COMMENTS = 200;
export const MOST_COMMENT_CHARS = 4000;
const CHARS_QUOTED = 500;
const bySession = new Map();

// A page that is opened again must see the message that an earlier one is still sending.
export function commentsOf(session) {
  if (!bySession.has(session)) bySession.set(session, new Comments(session));
  return bySession.get(session);
}

// A comment is `{ id, turn, path, anchor, isOutdated, text, draft }`. `turn` is null in the whole session's diff, and
// `draft` is null unless it is being edited. The events are "change", "sent" and "refused".
class Comments extends EventTarget {
  #session;

  constructor(session) {
    super();
    this.#session = session;
    Object.assign(this, { all: [], message: null }, recall(`comments ${session}`));
    if (this.message) this.#deliver();
  }

  // What is still being typed counts too, so that it is never left behind.
  get written() {
    const byPlace = (a, b) => a.turn - b.turn || a.path.localeCompare(b.path) || a.anchor.number - b.anchor.number;
    return this.all.filter((comment) => textOf(comment)).sort(byPlace);
  }

  isSending(comment) {
    return Boolean(this.message?.comments.includes(comment.id));
  }

  // It returns null if there is no room for another.
  begin(turn, path, anchor) {
    this.all = this.all.filter((comment) => comment.text || textOf(comment));
    if (this.all.length >= MOST_COMMENTS) return null;
    this.all.push({ id: newId(), turn, path, anchor, isOutdated: false, text: "", draft: "" });
    this.#changed();
    return this.all.at(-1);
  }

  edit(comment, changes) {
    Object.assign(comment, changes);
    if (!comment.text && comment.draft === null) this.all = this.all.filter((other) => other !== comment);
    this.#changed();
  }

  // Finds each comment's line in the newest diff. An outdated one keeps its anchor, since the line may come back.
  reattach(turn, files) {
    for (const comment of this.all.filter((one) => one.turn === turn)) {
      const by = (field) => files.find((one) => one[field] === comment.path);
      const file = by("path") ?? by("old_path");
      if (file?.is_cut && !file.patch) continue;
      const index = file ? locate(linesOf(file), comment.anchor) : -1;
      Object.assign(comment, { path: file?.path ?? comment.path, isOutdated: index < 0 });
      if (index >= 0) comment.anchor = anchorAt(linesOf(file), index);
    }
    this.#keep();
  }

  // The message's id is kept with it, so that sending it again after a reload cannot run it twice.
  send(comments, remark) {
    if (this.message) return;
    this.message = { id: newId(), text: messageOf(comments, remark), comments: comments.map(({ id }) => id) };
    for (const comment of comments) Object.assign(comment, { text: textOf(comment), draft: null });
    this.#changed();
    this.#deliver();
  }

  async #deliver() {
    const { id, text } = this.message;
    try {
      const message = { id, text, source: "web", attended: true };
      const { status } = await patiently(() => call("POST", sessionPath(this.#session, "messages"), message));
      if (status === "cancelled") throw new Error("the message was cancelled, and you can send it again");
      const detail = { count: this.message.comments.length, isKept: status === "kept" };
      this.all = this.all.filter((comment) => !this.isSending(comment));
      this.dispatchEvent(new CustomEvent("sent", { detail }));
    } catch (error) {
      this.dispatchEvent(new CustomEvent("refused", { detail: error.message }));
    }
    this.message = null;
    this.#changed();
  }

  #keep() {
    keep(`comments ${this.#session}`, this.all.length ? { all: this.all, message: this.message } : null);
  }

  #changed() {
    this.#keep();
    this.dispatchEvent(new Event("change"));
  }
}

export const textOf = ({ text, draft }) => draft?.trim() || text;
export const quoteOf = ({ anchor: { text } }) => text.slice(0, CHARS_QUOTED) + (text.length > CHARS_QUOTED ? "…" : "");

export function placeOf({ turn, anchor, isOutdated }) {
  const line = `${anchor.kind === "removed" ? "removed " : ""}line ${anchor.number}`;
  return line + (turn ? ` in the diff of turn ${turn}` : "") + (isOutdated ? " of an earlier version" : "");
}

function messageOf(comments, remark) {
  const parts = comments.map((comment, index) => {
    const quote = quoteOf(comment);
    const fence = "`".repeat(Math.max(2, ...(quote.match(/`+/g) ?? []).map((run) => run.length)) + 1);
    const heading = `${index + 1}. ${JSON.stringify(comment.path)}, ${placeOf(comment)}:`;
    return [heading, fence, quote, fence, textOf(comment)].join("\n");
  });
  const opening = "Please address these comments on your changes. Paths start at the top of the repository.";
  return [remark, opening, ...parts].filter(Boolean).join("\n\n");
}
