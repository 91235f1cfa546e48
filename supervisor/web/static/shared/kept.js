// What a person has typed, kept through a reload and through Back.

import { h } from "./dom.js";

const memory = new Map(); // This also holds what is too large for the browser to keep.

export const recall = (key) => (memory.has(key) ? memory.get(key) : JSON.parse(sessionStorage.getItem(key)));

// An empty value forgets the key.
export function keep(key, value) {
  memory.set(key, value);
  sessionStorage.removeItem(key);
  try {
    if (value) sessionStorage.setItem(key, JSON.stringify(value));
  } catch {
    // The memory still has it.
  }
}

// Gives a field its kept value, and keeps each edit.
export function keptField(key, field) {
  const property = field.type === "checkbox" || field.type === "radio" ? "checked" : "value";
  field[property] = recall(key)?.value ?? field[property];
  field.addEventListener("input", () => keep(key, { value: field[property] }));
  return field;
}

// A kept field for a name, a path or a command, which a phone must not correct.
export const literalField = (key, attributes) =>
  keptField(key, h("input", { autocapitalize: "off", autocomplete: "off", spellcheck: "false", ...attributes }));

export function forgetAll() {
  memory.clear();
  sessionStorage.clear();
}
