// A comment under its line, and the bar that sends them all.

import { askFirst, button, toast } from "../shared/actions.js";
import { MOST_COMMENT_CHARS, placeOf, quoteOf, textOf } from "./comments.js";
import { errorLine, fill, h, labelled, redrawer } from "../shared/dom.js";
import { plural } from "../shared/format.js";
import { keep, keptField } from "../shared/kept.js";
import { link, sessionLink } from "../shared/routes.js";
import { visible } from "../shared/sections.js";
import { sentence } from "../shared/work-facts.js";

// The element lasts as long as the comment, so no new diff disturbs the typing. `leave` takes the keyboard elsewhere.
export function commentCard(comment, comments, leave) {
  const field = h("textarea", { rows: 2, oninput: () => comments.edit(comment, { draft: field.value }), onkeydown });
  const tooLong = errorLine();
  const [about, body] = [h("div"), h(".comment-body")];
  const element = h(".card.comment", {}, about, body);

  function end(text) {
    if (text.length > MOST_COMMENT_CHARS) return;
    leave();
    comments.edit(comment, { text, draft: null });
  }
  const [save, cancel] = [() => end(field.value.trim()), () => end(comment.text)];

  function onkeydown(event) {
    if (event.isComposing) return;
    // Escape closes the box, but discards nothing that was typed.
    if (event.key === "Escape" || (event.key === "Enter" && (event.ctrlKey || event.metaKey))) {
      event.preventDefault();
      save();
    }
  }

  function edit() {
    comments.edit(comment, { draft: comment.text });
    field.focus();
  }

  const drawAbout = redrawer(about, (outdated) => outdated && [
    h("p.dim", {}, h("span.badge.waiting", {}, "Outdated"), ` Line ${outdated.number} was:`),
    h("pre", {}, visible(outdated.quote)),
  ]);
  const drawBody = redrawer(body, ({ isEditing, isSending, text }) => {
    if (isEditing) {
      field.value = comment.draft;
      const buttons = [button("button.primary", "Save", save), button("button", "Cancel", cancel)];
      return [field, tooLong, h(".actions", {}, buttons)];
    }
    const actions = [button("button.link", "Change", edit), button("button.link", "Remove", () => end(""))];
    return [h("p.plain", {}, text), isSending ? h("p.dim", {}, "Sending…") : h(".actions", {}, actions)];
  });

  function update() {
    field.ariaLabel = `Comment on ${placeOf(comment)}`;
    const excess = (comment.draft?.trim().length ?? 0) - MOST_COMMENT_CHARS;
    tooLong.textContent = excess > 0 ? `A comment may have ${MOST_COMMENT_CHARS.toLocaleString()} characters.` : "";
    drawAbout(comment.isOutdated && { number: comment.anchor.number, quote: quoteOf(comment) });
    drawBody({ isEditing: comment.draft !== null, isSending: comments.isSending(comment), text: comment.text });
  }
  return { element, update, focus: () => field.focus() };
}

// `prepare` brings the comments' lines up to date, before they are shown for the last time.
export function commentBar(id, comments, signal, prepare) {
  const [status, error, key] = [h("p", { role: "status" }), errorLine(), `review remark ${id}`];
  const send = button("button.primary", "Send to the agent…", review);
  const element = h(".comment-bar.floats", {}, h(".changes-column", {}, status, send, error));

  async function review() {
    if (send.ariaBusy) return;
    send.ariaBusy = "true";
    await prepare().catch(() => {}); // Each still quotes its line as it was last seen.
    send.ariaBusy = null;
    if (signal.aborted) return;
    const shown = comments.written;
    const remark = keptField(key, h("textarea", { rows: 2 }));
    const list = h("ol.review", { tabindex: 0, "aria-label": "Comments" }, shown.map(reviewed));
    const body = [list, labelled("Anything else", remark)];
    const action = () => (fill(error), comments.send(shown, remark.value.trim()));
    askFirst({ title: `Send ${plural(shown.length, "comment")} as one message`, body, confirm: "Send", action });
  }

  function reviewed(comment) {
    const href = link(["s", id, "changes"], { turn: comment.turn, comment: comment.id });
    const onclick = ({ target }) => target.closest("dialog").close();
    const place = h("a", { href, onclick }, `${visible(comment.path)}, ${placeOf(comment)}`);
    return h("li", {}, place, h("pre", {}, visible(quoteOf(comment))), h("p.plain", {}, textOf(comment)));
  }

  function update() {
    const { written, message } = comments;
    const outdated = written.filter((comment) => comment.isOutdated).length;
    const waiting = plural(written.length, "comment") + (outdated ? `, ${outdated} outdated` : "");
    const text = message ? `Sending ${plural(message.comments.length, "comment")}…` : waiting;
    if (status.textContent !== text) status.textContent = text;
    [element.hidden, send.hidden] = [!written.length, Boolean(message)];
  }

  comments.addEventListener("refused", ({ detail }) => fill(error, `Not sent. ${sentence(detail)}`), { signal });
  comments.addEventListener("sent", ({ detail }) => {
    keep(key, null);
    const count = plural(detail.count, "comment");
    const said = detail.isKept ? `Kept ${count}, since the host is away. ` : `Sent ${count}. `;
    toast(said, h("a", { href: sessionLink(id) }, "Follow the answer"));
  }, { signal });
  return { element, update };
}
