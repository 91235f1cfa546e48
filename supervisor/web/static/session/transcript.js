// The scrolling conversation. It shows one stretch of it, which grows as the reader nears either edge.

import { button, toast } from "../shared/actions.js";
import { get, patiently, sessionPath } from "../shared/api.js";
import { h } from "../shared/dom.js";
import { hasTerm, markTerms, termsOf } from "./found-words.js";
import { noteInAddress } from "../shared/routes.js";
import { Scroller } from "./scroller.js";
import { TurnList } from "./turn-list.js";
import { TurnPages } from "./turn-pages.js";

const NEAR_EDGE = 900;
const FAR_FROM_END = 120;

export class Transcript {
  below = h(".below"); // For requests and the queue. It follows the live end.
  #jump = button("button.jump", "Jump to the latest", () => (this.element.focus(), this.toBottom()), { hidden: true });
  element = h(".transcript", { tabindex: 0, role: "region", "aria-label": "Conversation" }, h(".dock", {}, this.#jump));
  #edges = { older: h("p.edge.dim"), newer: h("p.edge.dim") };
  #id;
  #end;
  #signal;
  #list;
  #scroller;
  #stretch = null; // It has the `pages`, a way to `abandon` them, and the edges that are `busy`.

  // `actionsFor(turn, number)` gives what stands beside a stored turn, such as buttons.
  constructor(snapshot, signal, { actionsFor } = {}) {
    [this.#id, this.#end, this.#signal] = [snapshot.id, snapshot.cursor.split("-")[0], signal];
    this.#list = new TurnList(snapshot, signal, actionsFor, this.element);
    const body = h("div", {}, this.#list.element, this.below);
    const content = h(".column", {}, this.#edges.older, body, this.#edges.newer);
    this.#scroller = new Scroller({ element: this.element, content, body, signal, onSettled: () => this.#look() });
  }

  // Shows the live end, or the place that the address names with `at` and `q`, or with `turn`.
  // With `offset`, which `place` gives, that turn is put so far below the top, and is not marked.
  async open({ at, q, turn, offset } = {}) {
    try {
      const path = turn && sessionPath(this.#id, "turns", turn);
      if (path) at = (await patiently(() => get(path), this.#signal)).cursor;
      await this.#show(Number(at) < Number(this.#end) ? at : null, q, offset);
    } catch (error) {
      if (!(at || turn) || ![400, 404].includes(error.status)) throw error;
      await this.#show(null);
      // A turn that is not stored yet is the one under way.
      if (at || !this.element.querySelector(".live")) toast("That turn was not found, so this is the latest.");
    }
  }

  // Where the reader is, as `open` takes it. It is null at the live end.
  place() {
    const edge = this.element.getBoundingClientRect().top;
    const turns = this.#scroller.follows ? [] : [...this.element.querySelectorAll(".block > [data-turn]")];
    const first = turns.find((element) => element.getBoundingClientRect().bottom > edge) ?? turns.at(-1);
    return first ? { turn: first.dataset.turn, offset: first.getBoundingClientRect().top - edge } : null;
  }

  // It takes each of the session's events after the snapshot's cursor.
  take(event) {
    this.#list.take(event);
  }

  // Brings an element of `below` into view.
  async reveal(element) {
    await this.toBottom();
    this.#scroller.hold(element, "start");
  }

  async toBottom() {
    noteInAddress({ at: null, q: null, turn: null });
    if (this.#stretch?.pages.newer) await this.#show(null).catch((error) => this.#fail("older", error));
    this.#scroller.toEnd();
  }

  async #show(start, query, offset) {
    this.#stretch?.abandon.abort();
    const abandon = new AbortController();
    const signal = AbortSignal.any([this.#signal, abandon.signal]);
    const pages = new TurnPages(this.#id, this.#end, start, signal);
    const busy = new Set(["older", "newer"]);
    this.#stretch = { pages, abandon, busy };
    this.#setEndIsLive(!start);
    this.#list.clear();
    this.#edges.older.textContent = "Loading…";
    try {
      const { turns, first } = await pages.aroundStart();
      await this.#list.append(turns, signal);
      await this.#drawEdges(pages);
      // A later round's message is not drawn, but the check before it has the same words.
      const found = turns.slice(0, turns.indexOf(first) + 1).findLast((turn) => this.#list.views.has(turn));
      if (found && offset !== undefined) this.#returnTo(this.#list.views.get(found).element, offset);
      else if (found) this.#point(found, termsOf(query));
    } catch (error) {
      if (!signal.aborted) throw error;
    }
    busy.clear();
    this.#scroller.settle();
  }

  #returnTo(element, offset) {
    element.style.scrollMarginTop = `${offset - this.element.clientTop}px`;
    this.#scroller.hold(element, "start");
  }

  #point(turn, terms) {
    const { element, steps } = this.#list.views.get(turn);
    element.classList.add("found");
    terms.forEach((term) => hasTerm(turn.text, term) || steps?.unfoldAt(term));
    let target = markTerms(element, terms) ?? element;
    const hold = () => this.#scroller.hold(target, target === element ? "start" : "center");
    hold();
    element.addEventListener("rendered", () => {
      const isStillWanted = this.#scroller.isHolding(target);
      target = markTerms(element, terms) ?? element;
      if (isStillWanted) hold();
    });
  }

  #look() {
    const { above, below, follows, endIsLive } = this.#scroller;
    this.#jump.hidden = endIsLive && (follows || below < FAR_FROM_END);
    if (above < NEAR_EDGE) this.#grow("older");
    if (below < NEAR_EDGE) this.#grow("newer");
  }

  async #grow(edge) {
    const { pages, busy } = this.#stretch ?? {};
    if (!pages?.[edge] || busy.has(edge) || !this.element.clientHeight) return;
    busy.add(edge);
    try {
      if (edge === "older") await this.#list.prepend(await pages.earlier(), pages.signal);
      else await this.#list.append(await pages.later(), pages.signal);
      await this.#drawEdges(pages, edge === "newer");
    } catch (error) {
      return pages.signal.aborted || this.#fail(edge, error);
    }
    busy.delete(edge);
    this.#scroller.settle();
  }

  async #drawEdges(pages, mayGoLive = true) {
    this.#edges.older.textContent = pages.older ? "Loading earlier turns…" : "";
    this.#edges.newer.textContent = pages.newer ? "Loading later turns…" : "";
    if (!mayGoLive || pages.newer) return;
    await this.#list.goLive(pages);
    this.#setEndIsLive(true);
  }

  #setEndIsLive(isLive) {
    this.#scroller.endIsLive = isLive;
    this.#scroller.follows &&= isLive;
    this.below.hidden = !isLive;
  }

  #fail(edge, error) {
    this.#edges[edge].textContent = `No more can be shown: ${error.message}`;
  }
}
