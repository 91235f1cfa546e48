// The turns that are not answers: messages, checks and longwatch's own notices.

import { sessionPath } from "./api.js";
import { h, withCode } from "./dom.js";
import { clock, exact, facts } from "./format.js";
import { fileAddress } from "./key.js";

const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"]; // SVG is a document
const ADDRESS = /(\bhttps?:\/\/(?:[^\s<>"`()]|\([^\s<>"`()]{0,200}\))+)/;
const NOTICES = {
  conversation_lost: "Conversation lost",
  fallback: "Another agent took over",
  forked: "Forked",
  handoff: "Handed off",
  landed: "Landed",
  not_landed: "Not landed",
  reset: "Reset",
  review: "Review",
  setup: "Setup",
  undo: "Undone",
  unknown_cost: "Cost unknown",
  work_ended: "Background work ended",
  worktree: "Worktree",
};

// It is null for a turn that adds nothing to what is shown.
export function message(sessionId, turn, actions) {
  if (turn.check) return check(turn);
  if (turn.recovery) return h("p.turn.aside", {}, withCode(turn.remark));
  // A later round's message repeats the check before it.
  if (turn.until?.round > 1) {
    return turn.status ? h("p.turn.aside", {}, `Round ${turn.until.round} was ${turn.status}.`) : null;
  }
  if (turn.notice) return notice(turn);
  const files = (turn.attachments ?? []).map((file) => attachment(sessionId, file));
  const who = turn.role === "system" ? "system" : turn.author || turn.source;
  const how = turn.status ?? (turn.during ? "steering" : turn.retry_of && "sent again");
  const until = turn.until && h("p.dim", {}, "Until ", checkSteps(turn.until), " passes");
  return h(
    `article.turn.user.${turn.status === "cancelled" ? "cancelled" : ""}`,
    {},
    h(".bubble", {}, h(".plain", {}, withLinks(turn.text)), until, files.length && h(".files", {}, files)),
    h("footer.dim", {}, h("span", {}, facts(how, who, clock(turn.ts))), actions),
  );
}

// What an answer must pass, in order, or only the one step of that.
export function checkSteps({ command, review, schema }, only) {
  const steps = {
    command: command && h("code", { title: command }, exact(command)),
    review: review && h("span", {}, `a review by ${review}`),
    schema: schema && h("span", {}, "the schema"),
  };
  const shown = (only ? [steps[only]] : Object.values(steps)).filter(Boolean);
  return shown.flatMap((step, index) => (index ? [" and ", step] : [step]));
}

// The text is the headline, a blank line and the output.
function check({ text, until, headline, check: { outcome, next_message_id: isSentBack }, ts }) {
  const quoted = `\`${until.command}\``;
  const output = text.slice(headline.length + 2);
  const [before, ...after] = headline.split(quoted);
  const command = after.length && h("code", {}, exact(until.command));
  const isLast = outcome !== "passed" && until.round === until.rounds;
  const next = isSentBack ? `Sent back to the agent for round ${until.round + 1}` : isLast && "That was the last round";
  return h(
    `article.turn.check.${outcome}`,
    {},
    h("p.plain", {}, exact(before), command, exact(after.join(quoted))),
    printed(output),
    h("footer.dim", {}, facts(next, clock(ts))),
  );
}

// Only a setup has output, and it follows the sentence that names its log.
function notice({ notice: kind, text, ts }) {
  const end = kind === "setup" ? text.indexOf(".log.\n\n") : -1;
  const [words, output] = splitAt(text, end < 0 ? end : end + ".log.".length);
  const pieces = exact(words).split(/`([^`]+)`/);
  return h(
    "article.turn.notice",
    {},
    h("header", {}, h("b", {}, NOTICES[kind] ?? "Notice"), h("span.dim", {}, clock(ts))),
    h("p.plain", {}, pieces.map((piece, index) => (index % 2 ? h("code", {}, piece) : withLinks(piece)))),
    printed(output),
  );
}

const splitAt = (text, blank) => (blank < 0 ? [text, ""] : [text.slice(0, blank), text.slice(blank + 2)]);
const printed = (output) => output && h("pre", { tabindex: 0 }, exact(output.replaceAll("\r\n", "\n")));

// For plain text. The daemon makes the links of Markdown.
function withLinks(text) {
  return text.split(ADDRESS).map((piece, index) => {
    if (index % 2 === 0) return piece;
    const href = piece.replace(/[.,:;!?'*\]]{1,9}$/, "");
    return [h("a", { href, target: "_blank", rel: "noopener noreferrer" }, href), piece.slice(href.length)];
  });
}

export function attachment(sessionId, file) {
  const href = file.stored_name ? fileAddress(sessionPath(sessionId, "uploads", file.stored_name)) : null;
  const picture = href && PICTURES.includes(file.mime) && h("img", { src: href, alt: "", loading: "lazy" });
  return h("a.file", { href, download: true }, picture, h("span", {}, file.name));
}
