// The scrolling of the Changes view: it draws what comes near, and keeps the reader's place through every change.

const [NEAR_PIXELS, FAR_PIXELS] = [800, 2400];
const COVERED_PIXELS = 44; // A file's header lies over this much of the top.

export class Viewport {
  anchor = null; // During `holding`, this element stays where it is. Whoever replaces it puts its successor here.
  #isHolding = false;
  #waiting = new WeakMap();
  #near;
  #far;

  constructor(element, signal) {
    Object.assign(this, { element, signal });
    [this.#near, this.#far] = [this.#watcher(NEAR_PIXELS, true), this.#watcher(FAR_PIXELS, false)];
  }

  #watcher(pixels, isWithin) {
    const onChange = (entries) => {
      const due = entries.filter((entry) => entry.isIntersecting === isWithin);
      if (due.length) this.holding(() => due.forEach((entry) => this.#waiting.get(entry.target)?.(entry)));
    };
    const observer = new IntersectionObserver(onChange, { root: this.element, rootMargin: `${pixels}px 0px` });
    this.signal.addEventListener("abort", () => observer.disconnect());
    return observer;
  }

  whenNear(element, draw) {
    this.#watch(this.#near, element, draw);
  }

  // `putAway` is given the element's height.
  whenFar(element, putAway) {
    this.#watch(this.#far, element, ({ boundingClientRect }) => putAway(boundingClientRect.height));
  }

  #watch(observer, element, act) {
    this.forget(element);
    this.#waiting.set(element, act);
    observer.observe(element);
  }

  forget(element) {
    this.#waiting.delete(element);
    for (const observer of [this.#near, this.#far]) observer.unobserve(element);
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
