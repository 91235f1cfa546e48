// One turn on the page. A stored answer is drawn from the same events as a live one.

import { sessionPath } from "./api.js";
import { h } from "./dom.js";
import { clock, cost, exact, facts, providerName } from "./format.js";
import { Prose } from "./markdown.js";
import { thinking, toolCall } from "./steps.js";

const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"]; // SVG is a document
const DECISIONS = { allow: "Allowed", allow_session: "Allowed for the session", deny: "Denied" };

const choiceLine = ({ tool_name: setting = "", text }) => `The ${setting.replaceAll("_", " ")} is now ${text || "the default"}.`;

export class Answer {
  #parts = h(".parts");
  element = h("article.turn.assistant.live", {}, this.#parts);
  #texts = [];
  #open = null;
  #calls = new Map();

  // A part is an event's index or a span of the text. Spans count code points, unlike JavaScript.
  constructor(text = "", events = [], parts = []) {
    if (!events.length) this.#addText(text);
    const chars = events.length ? Array.from(text) : [];
    for (const part of parts) {
      if (Array.isArray(part)) this.#addText(chars.slice(...part).join(""));
      else this.add(events[part]);
    }
  }

  add(event) {
    if (event.type === "text_delta") this.#addText(event.text);
    else if (event.type === "text_withdrawn") this.#keepOnly(event.text_offset ?? 0);
    else if (event.type === "thinking") this.#addStep(thinking(event));
    else if (event.type === "warning") this.#addStep(h("p.aside", {}, event.text));
    else if (event.type === "choice_changed") this.#addStep(h("p.aside", {}, exact(choiceLine(event))));
    else if (event.type === "approval_request") this.#calls.get(event.tool_use_id)?.learnFrom(event);
    else if (event.type === "tool_use") {
      const call = toolCall(event);
      this.#calls.set(event.tool_use_id, call);
      this.#addStep(call.element);
    } else if (event.type === "tool_result") {
      this.#calls.get(event.tool_use_id)?.finish(event);
      this.#calls.delete(event.tool_use_id);
    } else if (event.decision && (event.by !== "config" || event.decision === "deny")) {
      const answers = Object.values(event.answers ?? {}).join("; ");
      const what = answers ? `Answered “${answers}”` : DECISIONS[event.decision];
      this.#addStep(h("p.aside", {}, `${what} by ${event.by}${event.text ? `: ${event.text}` : ""}`));
    }
  }

  finish(turn) {
    this.#calls.forEach((call) => call.finish(null));
    this.element.classList.remove("live");
    if (turn.ending) this.element.append(h(`.ending.${turn.status}`, {}, h("b", {}, turn.ending), h("span.plain", {}, turn.error)));
    const unprompted = turn.origin && !turn.message_ids && "unprompted";
    const version = turn.cli_version && `CLI ${turn.cli_version}`;
    const about = facts(providerName(turn.provider), turn.model, version, unprompted, clock(turn.ts), cost(turn));
    this.element.append(h("footer.dim", {}, about));
    return this.element;
  }

  #addStep(element) {
    this.#open = null;
    this.#parts.append(element);
  }

  #addText(text) {
    if (!text) return;
    if (this.#open) return this.#open.add(text);
    this.#texts.push((this.#open = new Prose(text)));
    this.#parts.append(this.#open.element);
  }

  #keepOnly(length) {
    for (const prose of this.#texts) {
      const chars = Array.from(prose.text);
      if (chars.length > length) {
        prose.text = chars.slice(0, length).join("");
        prose.show(null);
        prose.add("");
      }
      length = Math.max(0, length - chars.length);
    }
  }
}

export function storedTurn(sessionId, turn) {
  if (turn.role === "assistant") return new Answer(turn.text, turn.events, turn.parts).finish(turn);
  if (turn.check) return check(turn);
  // A later round's message repeats the check before it.
  if (turn.until?.round > 1) return h("p.turn.notice.dim", { hidden: !turn.status }, turn.status && `Round ${turn.until.round} was ${turn.status}.`);
  if (turn.notice) return h("p.turn.notice.dim", {}, turn.text);
  const files = (turn.attachments ?? []).map((file) => attachment(sessionId, file));
  const who = turn.role === "system" ? "system" : turn.author || turn.source;
  return h(
    `article.turn.user.${turn.status === "cancelled" ? "cancelled" : ""}`,
    {},
    h(".bubble", {}, h(".plain", {}, turn.text), files.length && h(".files", {}, files)),
    h("footer.dim", {}, facts(turn.status, who, clock(turn.ts))),
  );
}

// The text is a headline, a blank line and the output. The headline's command may have blank lines too.
function check({ text, until, check: { outcome }, ts }) {
  const end = text.indexOf("\n\n", text.indexOf(`\`${until.command}\``) + until.command.length);
  const [headline, output] = end < 0 ? [text, ""] : [text.slice(0, end), text.slice(end + 2)];
  return h(
    `article.turn.check.${outcome}`,
    {},
    h("p.plain", {}, exact(headline)),
    output && h("pre", { tabindex: 0 }, exact(output.replaceAll("\r\n", "\n"))),
    h("footer.dim", {}, clock(ts)),
  );
}

export function attachment(sessionId, file) {
  const href = file.stored_name ? sessionPath(sessionId, "uploads", file.stored_name) : null;
  const picture = href && PICTURES.includes(file.mime) && h("img", { src: href, alt: "", loading: "lazy" });
  return h("a.file", { href, download: true }, picture, h("span", {}, file.name));
}
