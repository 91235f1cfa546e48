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
    const key = JSON.stringify(data);
    if (key === last) return;
    last = key;
    const focused = element.contains(document.activeElement) && document.activeElement.dataset.key;
    fill(element, draw(data));
    if (focused) element.querySelector(`[data-key="${CSS.escape(focused)}"]`)?.focus();
  };
}

// Runs an action, and shows its failure in `place`.
export async function attempt(place, action) {
  try {
    place.textContent = "";
    return await action();
  } catch (error) {
    place.textContent = error.message;
  }
}

export const errorLine = () => h("p.error", { role: "alert" });
export const empty = (title, ...more) => h(".empty", {}, h("h2", {}, title), h("p", {}, more));
