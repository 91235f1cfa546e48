// The scrolling list of turns. It loads older ones on the way up, and sticks to the bottom.

import { get, patiently, sessionPath } from "./api.js";
import { h } from "./dom.js";
import { Answer, storedTurn } from "./turns.js";

const PAGE = 20;
const NEAR = 600;

export class Transcript {
  turns = h(".turns");
  below = h(".below"); // For requests and the queue. It follows the live end.
  #live = h("div");
  #answer = null;
  #content = h(".column", {}, this.turns, this.#live, this.below);
  element = h(".transcript", { tabindex: 0, "aria-label": "Conversation" }, this.#content);
  #older;
  #sticks;
  #lastTop = 0;

  // `actionsFor(turn, number)` gives what stands beside a stored turn, such as buttons.
  constructor(snapshot, signal, { actionsFor } = {}) {
    Object.assign(this, { sessionId: snapshot.id, signal, actionsFor });
    [this.#older, this.#sticks] = [snapshot.cursor.split("-")[0], true];
    if (snapshot.partial_text || snapshot.events.length) this.#begin(snapshot.partial_text, snapshot.events, snapshot.parts);
    const resizes = new ResizeObserver(() => this.#sticks && this.toBottom());
    [this.#content, this.element].forEach((element) => resizes.observe(element));
    this.element.addEventListener("scroll", () => {
      const { scrollTop, scrollHeight, clientHeight } = this.element;
      if (scrollHeight - scrollTop - clientHeight < 40) this.#sticks = true;
      else if (scrollTop < this.#lastTop) this.#sticks = false;
      this.#lastTop = scrollTop;
      if (scrollTop < NEAR) this.loadOlder();
    });
  }

  // Shows the live end, or the place that the address names with `at` and `q`, or with `turn`.
  async open({ at } = {}) {
    if (!at) return this.loadOlder();
    [this.#older, this.#sticks] = [at, false];
    const { turns } = await get(sessionPath(this.sessionId, "turns"), { after: at, limit: 10 });
    const elements = turns.map((turn) => storedTurn(this.sessionId, turn));
    this.turns.append(...elements);
    await this.loadOlder();
    elements[0]?.classList.add("found");
    elements[0]?.scrollIntoView({ block: "center" });
  }

  // It takes each of the session's events after the snapshot's cursor.
  take(event) {
    if (event.type === "message") return this.turns.append(storedTurn(this.sessionId, event.turn));
    if (!this.#answer) this.#begin();
    if (event.type !== "turn") return this.#answer.add(event);
    this.turns.append(this.#answer.finish(event.turn));
    this.#answer = null;
  }

  #begin(...start) {
    this.#live.append((this.#answer = new Answer(...start)).element);
  }

  // Brings an element of `below` into view.
  reveal(element) {
    element.scrollIntoView({ block: "nearest" });
  }

  toBottom() {
    this.#sticks = true;
    this.element.scrollTop = this.element.scrollHeight;
  }

  async loadOlder() {
    const after = this.#older;
    if (!after) return;
    this.#older = null;
    const query = { order: "newest", limit: PAGE, after };
    const page = await patiently(() => get(sessionPath(this.sessionId, "turns"), query), this.signal);
    const fromBottom = this.element.scrollHeight - this.element.scrollTop;
    this.turns.prepend(...page.turns.reverse().map((turn) => storedTurn(this.sessionId, turn)));
    this.element.scrollTop = this.element.scrollHeight - fromBottom;
    this.#older = page.next;
    if (this.element.scrollHeight <= this.element.clientHeight) await this.loadOlder();
  }
}
