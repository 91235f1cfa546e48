// The scrolling of the Changes view: it draws what comes near, and keeps the reader's place through every change.

const MARGIN_PIXELS = 800;
const COVERED_PIXELS = 44; // A file's header lies over this much of the top.

export class Viewport {
  anchor = null; // During `holding`, this element stays where it is. Whoever replaces it puts its successor here.
  #isHolding = false;
  #waiting = new WeakMap();
  #observer;

  constructor(element, signal) {
    Object.assign(this, { element, signal });
    const onNear = (entries) => {
      const near = entries.filter((entry) => entry.isIntersecting);
      if (near.length) this.holding(() => near.forEach(({ target }) => this.#waiting.get(target)?.()));
    };
    this.#observer = new IntersectionObserver(onNear, { root: element, rootMargin: `${MARGIN_PIXELS}px 0px` });
    signal.addEventListener("abort", () => this.#observer.disconnect());
  }

  whenNear(element, draw) {
    this.#waiting.set(element, draw);
    this.#observer.observe(element);
  }

  forget(element) {
    this.#waiting.delete(element);
    this.#observer.unobserve(element);
  }

  // Runs `change`, and then scrolls so that what the reader was looking at has not moved. It returns what that did.
  holding(change) {
    if (this.#isHolding) return change();
    const places = this.#places().map((element) => ({ element, top: element.getBoundingClientRect().top }));
    [this.#isHolding, this.anchor] = [true, places[0]?.element];
    try {
      return change();
    } finally {
      if (places.length) places[0].element = this.anchor;
      const kept = places.find(({ element }) => element.getClientRects().length);
      const moved = kept ? kept.element.getBoundingClientRect().top - kept.top : 0;
      if (Math.abs(moved) >= 0.5) this.element.scrollTop += moved;
      [this.#isHolding, this.anchor] = [false, null];
    }
  }

  // The best anchor first, and then those to fall back on. It descends only into a `.holds-place`.
  #places() {
    const { top, bottom } = this.element.getBoundingClientRect();
    const writing = document.activeElement?.closest(".comment");
    const box = writing?.getBoundingClientRect();
    const places = [];
    for (let parent = this.element; this.element.scrollTop > 0 && parent?.matches(".holds-place"); ) {
      parent = [...parent.children].find((child) =>
        !child.matches(".floats") && child.getBoundingClientRect().bottom > top + COVERED_PIXELS);
      // A file that leaves the diff hands the place to the next, which then stays where it is.
      if (parent) places.unshift(parent, ...[parent.nextElementSibling].filter(Boolean));
    }
    return box && box.bottom > top && box.top < bottom ? [writing, ...places] : places;
  }
}
