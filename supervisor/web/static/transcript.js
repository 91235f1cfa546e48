// The scrolling list of turns. It loads older ones on the way up, and sticks to the bottom.

import { get, patiently, sessionPath } from "./api.js";
import { h } from "./dom.js";
import { storedTurn } from "./turns.js";

const PAGE = 20;
const NEAR = 600;

export class Transcript {
  turns = h(".turns");
  below = h(".below");
  #content = h(".column", {}, this.turns, this.below);
  element = h(".transcript", { tabindex: 0, "aria-label": "Conversation" }, this.#content);
  #older;
  #sticks;
  #lastTop = 0;

  constructor(sessionId, end, signal, sticks) {
    Object.assign(this, { sessionId, signal });
    [this.#older, this.#sticks] = [end, sticks];
    const resizes = new ResizeObserver(() => this.#sticks && this.toBottom());
    [this.#content, this.element].forEach((element) => resizes.observe(element));
    this.element.addEventListener("scroll", () => {
      const { scrollTop, scrollHeight, clientHeight } = this.element;
      if (scrollHeight - scrollTop - clientHeight < 40) this.#sticks = sticks;
      else if (scrollTop < this.#lastTop) this.#sticks = false;
      this.#lastTop = scrollTop;
      if (scrollTop < NEAR) this.loadOlder();
    });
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
