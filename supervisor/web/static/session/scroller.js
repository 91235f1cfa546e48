// Owns a scroll position. It follows the end, holds a target in view, or keeps the reader's place.
// It does this itself, since not every browser has scroll anchoring.

import { h } from "../shared/dom.js";
import { bookmark } from "../shared/text-places.js";

const NEAR_END = 40;
const HOLDS_BLOCKS = "div, article, ul, ol, details[open]";

export class Scroller {
  follows = true;
  endIsLive = true; // It is false while later content is still to be loaded.
  #element;
  #content;
  #body;
  #onSettled;
  // It keeps its height until the next settling. So the browser never moves the position, and only the reader does.
  #floor = h("div");
  #top = 0;
  #end = 0;
  #target = null;
  #anchors = [];

  // `content` is put into `element`. The reader's place is looked for in `body`, which is a part of it.
  constructor({ element, content, body, signal, onSettled }) {
    [this.#element, this.#content, this.#body, this.#onSettled] = [element, content, body, onSettled];
    this.#floor.append(content);
    element.prepend(this.#floor);
    const resizes = new ResizeObserver(() => this.settle());
    [content, element].forEach((observed) => resizes.observe(observed));
    signal.addEventListener("abort", () => resizes.disconnect());
    element.addEventListener("scroll", () => this.settle());
    for (const type of ["pointerdown", "wheel", "keydown"]) {
      element.addEventListener(type, () => (this.#target = null), { passive: true });
    }
    // Whoever unfolds a step or selects some text is reading it.
    element.addEventListener("click", ({ target }) => target.closest("summary") && (this.follows = false));
    document.addEventListener("selectionchange", () => this.#hasSelection() && (this.follows = false), { signal });
  }

  get above() {
    return this.#top;
  }

  get below() {
    return this.#end - this.#top;
  }

  toEnd() {
    [this.follows, this.#target, this.#top] = [true, null, this.#element.scrollTop];
    this.settle();
  }

  // The element stays in view until the reader does something.
  hold(element, block) {
    [this.follows, this.#target, this.#top] = [false, { element, block }, this.#element.scrollTop];
    this.settle();
  }

  isHolding(element) {
    return this.#target?.element === element;
  }

  // It notes what the reader did since the last time, and makes up for what changed.
  settle() {
    const element = this.#element;
    const room = () => element.scrollHeight - element.clientHeight;
    const top = element.scrollTop;
    const moved = top - Math.min(this.#top, room());
    const hasMoved = Math.abs(moved) >= 1;
    if (hasMoved) [this.follows, this.#target] = [moved > 0 && this.endIsLive && this.#end - top < NEAR_END, null];

    const kept = top + this.#drift();
    this.#floor.style.minHeight = `${this.#content.offsetHeight}px`;
    const wanted = this.follows ? room() : kept;
    if (this.#target?.element.isConnected) this.#target.element.scrollIntoView({ block: this.#target.block });
    else if (Math.abs(wanted - element.scrollTop) >= 1) element.scrollTop = wanted;

    [this.#top, this.#end] = [element.scrollTop, room()];
    if (!hasMoved && this.below < 1 && this.endIsLive && !this.#hasSelection()) this.follows = true;
    this.#anchors = this.#findAnchors();
    this.#onSettled();
  }

  #hasSelection() {
    const selection = getSelection();
    return !selection.isCollapsed && this.#content.contains(selection.anchorNode);
  }

  // How far what the reader was looking at has moved, within the content.
  #drift() {
    const origin = this.#content.getBoundingClientRect().top;
    for (const { measure, y } of this.#anchors) {
      const box = measure();
      if (box?.height) return box.top - origin - y;
    }
    return 0;
  }

  // What is at the top of the view, and then all that holds it, in case it is taken away.
  #findAnchors() {
    const edge = this.#element.getBoundingClientRect().top;
    const chain = [];
    for (let next = this.#body; next?.matches(HOLDS_BLOCKS); ) {
      next = firstBelow(next.children, edge);
      if (next) chain.unshift(next);
    }
    const letter = chain[0]?.matches(".prose.plain") && letterAt(chain[0], edge);
    const origin = this.#content.getBoundingClientRect().top;
    return [letter, ...chain.map((element) => () => element.getBoundingClientRect())]
      .filter(Boolean)
      .map((measure) => ({ measure, y: measure().top - origin }));
  }
}

function firstBelow(elements, edge) {
  let [low, high] = [0, elements.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    const box = elements[middle].getBoundingClientRect();
    if (box.bottom > edge || !box.height) high = middle;
    else low = middle + 1;
  }
  const isBelow = ({ bottom, height }) => height && bottom > edge;
  while (elements[low] && !isBelow(elements[low].getBoundingClientRect())) low++;
  return elements[low];
}

// A plain text has no elements to hold on to, and its Markdown will have another height.
function letterAt(prose, edge) {
  const { left, top } = prose.getBoundingClientRect();
  const caret = top < edge && document.caretPositionFromPoint?.(left + 1, edge + 2);
  if (caret?.offsetNode?.parentNode !== prose) return null;
  const letter = caret.offsetNode.data.slice(caret.offset).search(/[\p{L}\p{N}]/u);
  if (letter < 0) return null;
  const find = bookmark(prose, caret.offsetNode, caret.offset + letter);
  return () => {
    const [[node, offset], range] = [find(), new Range()];
    range.setStart(node, offset);
    range.setEnd(node, Math.min(offset + 1, node.length ?? 0));
    return range.getBoundingClientRect();
  };
}
