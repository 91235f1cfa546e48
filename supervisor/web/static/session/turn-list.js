// The turns on the page, in the order in which things happened, from stored turns and from events.

import { get, patiently, sessionPath } from "../shared/api.js";
import { Answer } from "./answer.js";
import { h, inSlices } from "../shared/dom.js";
import { grouped, isAnswer } from "./turn-pages.js";
import { message } from "../shared/turns.js";

// A block that is far from the screen is parked: it keeps its height, and costs no layout and no painting.
// The browser's search, the focus and a copy still reach it.
const [BLOCK_TURNS, SCREENS_KEPT] = [30, 2];

export class TurnList {
  element = h(".turns");
  views = new WeakMap(); // For each turn that is drawn, its `{ element, steps }`.
  #snapshot;
  #signal;
  #actionsFor;
  #parking;
  #live = null;
  #answers = NaN;
  #newest = null; // The last stored answer that was drawn.
  #backlog = []; // Events wait here until the stored turns before them are drawn. Then it is null.

  // `scrolling` is the element that it will scroll in.
  constructor(snapshot, signal, actionsFor, scrolling) {
    const park = ({ target, isIntersecting }) => target.classList.toggle("parked", !isIntersecting);
    const reach = { root: scrolling, rootMargin: `${100 * SCREENS_KEPT}% 0px` };
    this.#parking = new IntersectionObserver((entries) => entries.forEach(park), reach);
    signal.addEventListener("abort", () => this.#parking.disconnect());
    [this.#snapshot, this.#signal, this.#actionsFor] = [snapshot, signal, actionsFor];
  }

  prepend(turns, signal) {
    return inSlices(grouped(turns).reverse(), (group) => this.#add("prepend", this.#stored(group)), signal);
  }

  append(turns, signal) {
    this.#newest = turns.findLast(isAnswer) ?? this.#newest;
    return inSlices(grouped(turns), (group) => this.#add("append", this.#stored(group)), signal);
  }

  // All stored turns up to the snapshot are drawn, so the open answer and the events can follow.
  async goLive({ answers, duringNext }) {
    const { partial_text: text, events, parts } = this.#snapshot;
    this.#answers = answers;
    this.#awaitChanges(this.#newest);
    if (text || events.length) {
      duringNext.forEach((turn) => this.#interject(this.#openAnswer(), turn));
      this.#openAnswer().replay(text, events, parts);
    } else this.#add("append", duringNext.flatMap((turn) => this.#message(turn)));
    while (this.#backlog.length) await inSlices(this.#backlog.splice(0), (event) => this.#apply(event));
    this.#backlog = null;
    this.element.classList.add("reaches-end");
  }

  take(event) {
    if (this.#backlog) this.#backlog.push(event);
    else this.#apply(event);
  }

  clear() {
    this.#parking.disconnect();
    this.element.replaceChildren();
  }

  #add(side, elements) {
    if (!elements.length) return;
    let block = side === "append" ? this.element.lastChild : this.element.firstChild;
    if (!block || block.childElementCount >= BLOCK_TURNS) {
      this.element[side]((block = h(".block")));
      this.#parking.observe(block);
    }
    block[side](...elements);
  }

  #apply({ turn, ...event }) {
    if (event.type === "turn") {
      turn.number = ++this.#answers;
      this.#finish(this.#openAnswer(), turn);
      this.#awaitChanges(turn);
      this.#live = null;
    } else if (event.type !== "message") this.#openAnswer().add(event);
    else if (turn.during) this.#interject(this.#openAnswer(), turn);
    else if (this.#live) this.#live.element.before(...this.#message(turn));
    else this.#add("append", this.#message(turn));
  }

  // It is drawn where it will stay, since to move it would lose a selection and the reader's place.
  #openAnswer() {
    if (!this.#live) this.#add("append", [(this.#live = new Answer()).element]);
    return this.#live;
  }

  #stored({ turn, during }) {
    if (!isAnswer(turn)) return this.#message(turn);
    const answer = new Answer();
    during.forEach((earlier) => this.#interject(answer, earlier));
    answer.replay(turn.text, turn.events, turn.parts);
    this.#finish(answer, turn);
    return [answer.element];
  }

  #message(turn) {
    const element = message(this.#snapshot.id, turn, this.#actionsFor?.(turn));
    if (element) this.#keep(turn, { element });
    return element ? [element] : [];
  }

  #keep(turn, view) {
    view.element.dataset.turn = turn.id;
    this.views.set(turn, view);
  }

  #interject(answer, turn) {
    this.#message(turn).forEach((element) => answer.interject(element, turn.during));
  }

  #finish(answer, turn) {
    this.#keep(turn, answer);
    answer.finish(turn, turn.number, this.#actionsFor?.(turn, turn.number));
    answer.showChanges(this.#snapshot.id, turn);
  }

  // A turn's files are recorded a moment after it is stored.
  #awaitChanges(turn) {
    const { id, branch } = this.#snapshot;
    if (!branch || !turn || turn.changes) return;
    patiently(() => get(sessionPath(id, "turns", turn.id)), this.#signal).then(
      (place) => this.views.get(turn).showChanges(id, place),
      () => {}, // The Changes view still has them.
    );
  }
}
