// Every request that a person starts goes through here, so each shows that it is under way, and runs once.

import { connection } from "./api.js";
import { errorLine, fill, h, withCode } from "./dom.js";

const TOAST_SECONDS = 8;

// Marks `control` as busy while `action` runs, ignores it meanwhile, and shows a failure in `errorPlace`.
// The control is not disabled, since that would take the keyboard's place away.
export async function perform(control, errorPlace, action) {
  if (control.ariaBusy === "true") return;
  control.ariaBusy = "true";
  errorPlace.textContent = "";
  try {
    return await action();
  } catch (error) {
    if (error.name !== "AbortError") fill(errorPlace, withCode(error.message));
    if (error.passing) rewordOnReturn(errorPlace, error.message);
  } finally {
    control.ariaBusy = null;
  }
}

// The daemon may have acted without answering, so the line does not just vanish.
function rewordOnReturn(errorPlace, message) {
  connection.addEventListener("change", function reword({ detail }) {
    if (detail === "down") return;
    connection.removeEventListener("change", reword);
    if (errorPlace.textContent !== message) return;
    errorPlace.textContent = "The daemon is back. If nothing came of that, try again.";
  });
}

// The second click of a double click is ignored, since something else may have moved under the pointer.
export function button(selector, label, onclick, attributes = {}) {
  return h(selector, { type: "button", onclick: (event) => event.detail > 1 || onclick(event), ...attributes }, label);
}

export function actionButton(selector, label, errorPlace, action, attributes) {
  const element = button(selector, label, () => perform(element, errorPlace, action), attributes);
  return element;
}

// Asks in a modal dialog, which stays open with the cause if `action` fails.
// It resolves to what `action` returned, or to undefined if the person went back.
export function askFirst({ title, body, confirm, isDangerous, action }) {
  const error = errorLine();
  const submit = h(`button.${isDangerous ? "danger" : "primary"}`, {}, confirm);
  const cancel = button("button", "Cancel", () => dialog.close());
  let outcome;
  function onsubmit(event) {
    event.preventDefault();
    perform(submit, error, async () => {
      cancel.disabled = true; // Closing the dialog would not take the request back.
      try {
        outcome = await action();
        dialog.close();
      } finally {
        cancel.disabled = false;
      }
    });
  }
  const form = h("form.padded", { onsubmit }, h("h2", {}, title), body, error, h(".actions", {}, cancel, submit));
  const oncancel = (event) => cancel.disabled && event.preventDefault();
  const dialog = h("dialog.card", { "aria-label": title, oncancel }, form);
  document.body.appendChild(dialog).showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => (dialog.remove(), resolve(outcome))));
}

// Says briefly what an action did.
export function toast(...children) {
  const parts = children.map((child) => (typeof child === "string" ? withCode(child) : child));
  const element = document.getElementById("toasts").appendChild(h("p.card.toast", {}, parts));
  setTimeout(() => element.remove(), 1000 * TOAST_SECONDS);
}
