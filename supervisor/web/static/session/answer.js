// One answer on the page. A stored one is drawn from the same events as a live one.

import { fill, h, withCode } from "../shared/dom.js";
import { clock, cost, exact, facts, providerName } from "../shared/format.js";
import { Prose } from "../shared/markdown.js";
import { link } from "../shared/routes.js";
import { Steps } from "./steps.js";
import { totalsText } from "../shared/work-facts.js";

const CLEARED = "The conversation starts afresh.";

const aside = (text) => h("p.aside", {}, withCode(text));
const choiceLine = ({ tool_name: setting = "", text }) =>
  `The ${setting.replaceAll("_", " ")} is now ${text || "the default"}.`;

// Offsets in the text count code points, unlike JavaScript.
export class Answer {
  steps = new Steps((element) => this.#addPart(element));
  #parts = h(".parts");
  #changes = h("span");
  element = h("article.turn.assistant.live", {}, this.#parts);
  #texts = [];
  #open = null;
  #events = 0; // So many events and code points have come.
  #chars = 0;
  #interjections = []; // These wait until the answer has reached their places.

  // Puts a message or a notice where it came, which may be further on than the answer is yet.
  interject(element, { events, chars }) {
    this.#interjections.push({ element, events, chars });
    this.#placeInterjections();
  }

  // A part is an event's index or a span of the text. The parts leave out what was withdrawn.
  replay(text, events = [], parts = []) {
    for (const place of this.#interjections) {
      if (place.events < events.length) place.chars = Math.min(place.chars, events[place.events].text_offset ?? 0);
      while (events[place.events - 1]?.type === "text_withdrawn") place.events--;
    }
    this.#placeInterjections();
    if (!events.length) this.#addText(text);
    const chars = events.length ? Array.from(text) : [];
    for (const part of parts) {
      if (Array.isArray(part)) this.#addText(chars.slice(...part).join(""));
      else {
        this.#events = part;
        this.add(events[part]);
      }
    }
    this.#events = events.length;
  }

  add(event) {
    if (event.type === "text_delta") return this.#addText(event.text);
    this.#placeInterjections(({ events }) => events <= this.#events);
    if (event.type === "text_withdrawn") this.#keepOnly(event.text_offset ?? 0);
    else if (event.type === "warning") this.#addPart(aside(event.text));
    else if (event.type === "choice_changed") this.#addPart(aside(exact(choiceLine(event))));
    else if (event.type === "conversation_cleared") this.element.classList.add("cleared");
    else this.steps.add(event);
    this.#events++;
    this.#placeInterjections();
  }

  finish(turn, number, actions) {
    this.#placeInterjections(() => true);
    this.steps.finish();
    this.element.classList.remove("live");
    if (turn.ending) {
      this.element.append(h(`.ending.${turn.status}`, {}, h("b", {}, turn.ending), h("span.plain", {}, turn.error)));
    } else if (!turn.text && this.element.matches(".cleared")) this.#addText(CLEARED);
    else if (!this.#parts.firstChild) this.#addPart(aside("The agent finished without a word."));
    const about = h("span", {}, facts(...madeBy(turn), clock(turn.ts), cost(turn)));
    const numbered = number && h("b.number", {}, `Turn ${number}`);
    this.element.append(h("footer.dim", {}, numbered, this.#changes, about, actions));
  }

  showChanges(sessionId, { number, changes }) {
    if (!changes?.files) return;
    const href = link(["s", sessionId, "changes"], { turn: number });
    fill(this.#changes, h("a.turn-changes", { href }, totalsText(changes)));
  }

  #placeInterjections(isDue = ({ events, chars }) => events <= this.#events && chars <= this.#chars) {
    while (this.#interjections.length && isDue(this.#interjections[0])) {
      this.#addPart(this.#interjections.shift().element);
    }
  }

  #addPart(element) {
    this.#open = null;
    this.#parts.append(element);
  }

  #addText(text) {
    let chars = Array.from(text);
    while (chars.length) {
      const next = this.#interjections[0];
      const room = next?.events <= this.#events ? Math.max(next.chars - this.#chars, 0) : chars.length;
      const piece = chars.slice(0, room);
      if (piece.length && !this.#open) {
        this.#texts.push((this.#open = new Prose("")));
        this.#parts.append(this.#open.element);
      }
      this.#open?.add(piece.join(""));
      this.#chars += piece.length;
      chars = chars.slice(room);
      this.#placeInterjections();
    }
  }

  #keepOnly(length) {
    this.#chars = Math.min(this.#chars, length);
    for (const prose of this.#texts) {
      const chars = Array.from(prose.text);
      if (chars.length > length) prose.replace(chars.slice(0, length).join(""));
      length = Math.max(0, length - chars.length);
    }
  }
}

function madeBy(turn) {
  if (turn.source === "longwatch") return ["answered by longwatch"];
  const unprompted = turn.origin && !turn.message_ids && "unprompted";
  return [providerName(turn.provider), turn.model, turn.cli_version && `CLI ${turn.cli_version}`, unprompted];
}
