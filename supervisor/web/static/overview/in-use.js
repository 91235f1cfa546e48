// Tells whether a person is about to use something in an area, so that nothing there is moved meanwhile.

const RESTING_SECONDS = 30; // A pointer that has lain still for this long is not about to click.
const TOUCH_SECONDS = 3;

// `onFree` is called when things may move again. It returns a function that says whether they must not.
export function watchUse(area, onFree, signal) {
  let [isPointedAt, isRecent, isTouched] = [false, false, false];
  const timers = {};
  const hasKeyboard = () => area.contains(document.activeElement) && document.activeElement.matches(":focus-visible");
  const isHeld = () =>
    Boolean(area.querySelector("[aria-expanded=true]")) || isTouched || (isRecent && (isPointedAt || hasKeyboard()));
  const look = () => setTimeout(() => signal.aborted || isHeld() || onFree());

  function after(name, seconds, act) {
    clearTimeout(timers[name]);
    timers[name] = setTimeout(() => (act(), look()), 1000 * seconds);
  }

  function used() {
    isRecent = true;
    after("rest", RESTING_SECONDS, () => (isRecent = false));
  }

  function touched() {
    isTouched = true;
    after("touch", TOUCH_SECONDS, () => (isTouched = false));
  }

  const on = (type, listener) => area.addEventListener(type, listener, { signal, passive: true });
  on("pointermove", ({ pointerType }) => ((isPointedAt = pointerType !== "touch"), used()));
  on("pointerleave", () => ((isPointedAt = false), look()));
  for (const type of ["wheel", "focusin", "keydown"]) on(type, used);
  for (const type of ["touchstart", "touchmove", "touchend"]) on(type, touched);
  on("focusout", look);
  area.addEventListener("toggle", look, { signal, capture: true });
  return isHeld;
}
