// One file's lines, drawn as they come near the screen, with the cards that belong under them.

import { colourer } from "./diff-colours.js";
import { anchorAt, isCode, locateRoughly } from "./diff-lines.js";
import { MOST_CHARS, recolourInTurn, row } from "./diff-rows.js";
import { fill, h } from "../shared/dom.js";

const CHUNK_LINES = 50;
const STEPS = { ArrowDown: 1, ArrowUp: -1, j: 1, k: -1, PageDown: 20, PageUp: -20, End: Infinity, Home: -Infinity };

// It is one Tab stop, and the arrow keys move from line to line.
export class DiffView {
  #lines = [];
  #chunks = [];
  #rows = new Map(); // These are the drawn lines' elements, by index.
  #cards = new Map(); // These are lists of elements, by the index of their line.
  #colour;
  #path;
  #viewport;

  // `onPick` is given the index of a line that is to be commented on. Without it, none can be.
  constructor(path, label, viewport, onPick) {
    [this.#path, this.#viewport] = [path, viewport];
    this.element = h(".diff-lines.holds-place", {
      role: "group", tabindex: 0, "aria-label": label, "aria-describedby": onPick && "diff-keys",
      onkeydown: (event) => this.#onKey(event, onPick),
      onclick: ({ target, pointerType }) => {
        // A finger has no hover, and cannot be asked to hit the numbers.
        const isTap = pointerType === "touch" && getSelection().isCollapsed && !target.closest("button");
        const index = this.#indexOf(target.closest(".diff-line[tabindex]"));
        if (index >= 0 && (isTap || target.closest(".gutter"))) onPick?.(index);
      },
    });
  }

  // Call it while the viewport holds its place.
  show(lines, cards) {
    const focused = document.activeElement;
    const hadFocus = this.element.contains(focused);
    const before = this.#cards;
    this.#cards = cards;
    if (lines !== this.#lines) this.#replace(lines, focused);
    else for (const card of [...before.values()].flat()) if (!this.#holds(card)) card.remove();
    for (const [index, some] of cards) {
      const isWatched = some.some((card) => card.contains(focused) || card === this.#viewport.anchor);
      let last = isWatched ? this.rowAt(index) : this.#rows.get(index);
      for (const card of last ? some : []) {
        if (last.nextSibling !== card) last.after(card);
        last = card;
      }
      if (!last) some.forEach((card) => card.remove());
    }
    if (hadFocus && focused.isConnected) focused.focus({ preventScroll: true });
  }

  rowAt(index) {
    this.#draw(Math.floor(index / CHUNK_LINES));
    return this.#rows.get(index);
  }

  #holds(card) {
    return [...this.#cards.values()].some((some) => some.includes(card));
  }

  #replace(lines, focused) {
    const [held, cursor] = [this.#viewport.anchor, focused].map((element) => {
      const index = this.#indexOf(element);
      return index < 0 ? -1 : locateRoughly(lines, anchorAt(this.#lines, index));
    });
    this.#chunks.forEach((chunk) => this.#viewport.forget(chunk));
    [this.#lines, this.#rows] = [lines, new Map()];
    this.#colour = colourer(this.#path, lines, this.#viewport.signal);
    this.#chunks = Array.from({ length: Math.ceil(lines.length / CHUNK_LINES) }, (_, number) => this.#blank(number));
    fill(this.element, this.#chunks).hidden = !lines.length;
    if (held >= 0) this.#viewport.anchor = this.rowAt(held);
    if (cursor >= 0) this.rowAt(cursor).focus({ preventScroll: true });
  }

  // While it is not drawn, a chunk has its plain text, so that the browser's search finds that.
  #blank(number, chunk = h(".chunk.holds-place")) {
    const lines = this.#linesIn(number);
    fill(chunk, lines.map(({ text }) => text.slice(0, MOST_CHARS)).join("\n")).classList.add("blank");
    chunk.style.setProperty("--lines", lines.length);
    this.#viewport.whenNear(chunk, () => this.#draw(number));
    return chunk;
  }

  // Otherwise every layout would cost more with each line that was ever shown.
  #putAway(number, height) {
    const [chunk, first] = [this.#chunks[number], number * CHUNK_LINES];
    const indexes = [...this.#linesIn(number).keys()].map((at) => first + at);
    const isInUse = chunk.contains(document.activeElement) || !getSelection().isCollapsed;
    if (!height || isInUse || indexes.some((index) => this.#cards.has(index))) return;
    indexes.forEach((index) => this.#rows.delete(index));
    this.#blank(number, chunk).style.height = `${height}px`;
  }

  #linesIn(number) {
    return this.#lines.slice(number * CHUNK_LINES, (number + 1) * CHUNK_LINES);
  }

  #draw(number) {
    const [chunk, lines, first] = [this.#chunks[number], this.#linesIn(number), number * CHUNK_LINES];
    if (this.#rows.has(first)) return;
    const rows = lines.map(row);
    rows.forEach((element, at) => this.#rows.set(first + at, element));
    fill(chunk, rows.map((element, at) => [element, this.#cards.get(first + at)])).classList.remove("blank");
    chunk.style.height = "";
    this.#viewport.whenFar(chunk, (height) => this.#putAway(number, height));
    if (lines.every((line) => line.tones || !isCode(line))) return;
    this.#colour(lines).then(() => recolourInTurn(rows, lines));
  }

  #indexOf(element) {
    for (const [index, drawn] of this.#rows) if (drawn === element) return isCode(this.#lines[index]) ? index : -1;
    return -1;
  }

  #onKey(event, onPick) {
    const index = this.#indexOf(event.target);
    if ((index < 0 && event.target !== this.element) || event.ctrlKey || event.metaKey || event.altKey) return;
    const [step, isPick] = [STEPS[event.key], event.key === "Enter" || event.key === "c"];
    if (!step && !isPick) return;
    event.preventDefault();
    if (isPick && index >= 0) return onPick?.(index);
    const from = index >= 0 || Math.abs(step) === Infinity ? index + step : this.#firstInSight();
    this.#viewport.holding(() => this.rowAt(this.#codeNear(from, index < 0 ? 1 : Math.sign(step)))).focus();
  }

  #firstInSight() {
    return Math.max(0, this.#viewport.holding(() => this.#indexOf(this.#viewport.anchor)));
  }

  #codeNear(index, direction) {
    const [first, last] = [this.#lines.findIndex(isCode), this.#lines.findLastIndex(isCode)];
    let at = Math.min(last, Math.max(first, index));
    while (!isCode(this.#lines[at])) at += direction;
    return at;
  }
}
