// Keeps a click or a key that was meant for one thing from hitting what has just taken its place.

const HOLD_MILLISECONDS = 1000; // This outlasts a slow double click.

// It returns a function that makes the buttons in `element`, or the button that it is, do nothing for a moment.
// They are not disabled, since that would take the keyboard's place away.
export function holder(element) {
  let timer = null;
  const buttons = () => (element.matches("button") ? [element] : element.querySelectorAll("button"));
  const mark = (value) => buttons().forEach((button) => (button.ariaDisabled = value));
  function refuse(event) {
    // A button that came after the hold began does not look held, and so must work.
    if (!timer || event.target.closest("button")?.ariaDisabled !== "true") return;
    event.preventDefault();
    event.stopImmediatePropagation();
  }
  element.addEventListener("click", refuse, { capture: true }); // Enter in a form's field is a click too.
  return () => {
    clearTimeout(timer);
    mark("true");
    timer = setTimeout(() => (mark(null), (timer = null)), HOLD_MILLISECONDS);
  };
}

// Calls `onMove` when `element` is moved on the screen by anything but a person's scrolling.
// It will be put in `parent`, which is somewhere in `scroller`.
export function watchPlace(element, { parent, scroller, signal }, onMove) {
  const place = () => element.getBoundingClientRect().top;
  let last = null;
  const resizes = new ResizeObserver(() => {
    if (last !== null && Math.abs(place() - last) > 4) onMove();
    last = place();
  });
  for (let part = parent; scroller.contains(part); part = part.parentElement) resizes.observe(part);
  scroller.addEventListener("scroll", () => (last = place()), { signal, passive: true });
  signal.addEventListener("abort", () => resizes.disconnect());
}
