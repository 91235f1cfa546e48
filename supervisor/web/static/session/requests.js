// A session's waiting requests: their cards, and the way to them from wherever the reader is.

import { button } from "../shared/actions.js";
import { approvalCard } from "./approvals.js";
import { h, keyedList } from "../shared/dom.js";
import { noteInAddress } from "../shared/routes.js";
import { holder, watchPlace } from "../shared/steady.js";

const GONE = "That request no longer waits. It has been decided, or the agent has withdrawn it.";

export class Requests {
  #list = h("div");
  #note = h("p.notice.dim", { role: "status", hidden: true });
  element = h("div", {}, this.#note, this.#list);
  jump = button("button.to-request", "", () => this.#show(this.#cards.values().next().value), { hidden: true });
  #cards = new Map();
  #inSight = new Set();
  #sight;
  #draw;
  #transcript;

  constructor(sessionId, transcript, signal, onDecided) {
    this.#transcript = transcript;
    this.#sight = new IntersectionObserver((entries) => {
      for (const { target, isIntersecting } of entries) this.#inSight[isIntersecting ? "add" : "delete"](target);
      this.#drawJump();
    });
    signal.addEventListener("abort", () => this.#sight.disconnect());
    this.#draw = keyedList(this.#list, ({ id }) => id, (approval) => {
      const card = { ...approvalCard(sessionId, approval, onDecided), leaving: new AbortController() };
      card.hold = holder(card.actions);
      const leaving = AbortSignal.any([signal, card.leaving.signal]);
      watchPlace(card.actions, { parent: this.#list, scroller: transcript.element, signal: leaving }, card.hold);
      this.#sight.observe(card.element);
      this.#cards.set(approval.id, card);
      return card;
    });
  }

  // Whenever a card comes or goes, another may be where the pointer is.
  update(approvals) {
    const gone = [...this.#cards].filter(([id]) => !approvals.some((approval) => approval.id === id));
    if (!gone.length && approvals.length === this.#cards.size) return;
    const hadFocus = gone.some(([, { element }]) => element.contains(document.activeElement));
    for (const [id, card] of gone) {
      card.leaving.abort();
      this.#sight.unobserve(card.element);
      this.#inSight.delete(card.element);
      this.#cards.delete(id);
    }
    this.#draw(approvals);
    this.#cards.forEach((card) => card.hold());
    this.#note.hidden = true;
    if (!approvals.length) this.#drawJump();
    // The keyboard goes to a place where a second Enter does nothing.
    if (hadFocus) (this.#list.firstChild ?? this.#transcript.element).focus({ preventScroll: true });
  }

  // A link names the request.
  leadTo(id) {
    noteInAddress({ request: null });
    if (this.#cards.has(id)) return this.#show(this.#cards.get(id));
    Object.assign(this.#note, { hidden: false, textContent: GONE });
    this.#transcript.reveal(this.#note);
  }

  async #show({ element, hold }) {
    hold();
    await this.#transcript.reveal(element);
    element.focus({ preventScroll: true });
  }

  #drawJump() {
    const { size } = this.#cards;
    this.jump.hidden = !size || this.#inSight.size > 0;
    this.jump.textContent = size === 1 ? "Go to the waiting request" : `Go to the ${size} waiting requests`;
  }
}
