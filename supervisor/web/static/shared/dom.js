// Builds elements. Strings become text nodes, so nothing that passes through here is ever markup.

export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

// Redraws only when the data changed, and keeps the keyboard's place when it does.
export function redrawer(element, draw) {
  let last;
  return (data) => {
    const key = JSON.stringify([data]);
    if (key === last) return;
    last = key;
    const focused = element.contains(document.activeElement) && document.activeElement.dataset.key;
    fill(element, draw(data));
    if (focused) element.querySelector(`[data-key="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
  };
}

// Keeps one element for each item of a list, for as long as its key is in the list.
// `create` returns `{ element, update }`. `update`, if there is one, is given the item each time.
export function keyedList(container, keyOf, create) {
  let views = new Map();
  return (items) => {
    const [before, focused] = [views, document.activeElement];
    views = new Map(items.map((item) => [keyOf(item), before.get(keyOf(item)) ?? create(item)]));
    for (const [key, view] of before) if (!views.has(key)) view.element.remove();
    for (const item of items) views.get(keyOf(item)).update?.(item);
    let next = container.firstChild;
    for (const { element } of views.values()) {
      if (element === next) next = next.nextSibling;
      else container.insertBefore(element, next);
    }
    if (focused !== document.activeElement && container.contains(focused)) focused.focus({ preventScroll: true });
  };
}

// Lets the browser answer a key or a tap in the middle of long work.
export const breathe = () => new Promise((resolve) => setTimeout(resolve));

// Calls `work` for each item, and breathes whenever that has taken a few milliseconds.
export async function inSlices(items, work, signal) {
  let since = performance.now();
  for (const [index, item] of items.entries()) {
    if (performance.now() - since > 8) since = await breathe().then(() => performance.now());
    signal?.throwIfAborted();
    work(item, index);
  }
}

export const errorLine = () => h("p.error", { role: "alert" });
export const empty = (title, ...more) => h(".empty", {}, h("h2", {}, title), h("p", {}, more));
export const labelled = (label, control) => h("label.field", {}, h("span.dim", {}, label), control);
export const options = (pairs) => pairs.map(([value, label]) => h("option", { value }, label));

// The daemon words its sentences for a terminal, with each command in backticks.
export const withCode = (text) =>
  text.split(/`([^`\n]+)`/).map((piece, index) => (index % 2 ? h("code", {}, piece) : piece));
