// Where messages are written. The outbox has the draft, and this only shows and edits it.

import { actionButton, button } from "./actions.js";
import { call, sessionPath } from "./api.js";
import { attachmentPicker } from "./attachments.js";
import { errorLine, h } from "./dom.js";
import { outboxOf } from "./outbox.js";

const MOST_ROWS = 8;

export function composer(sessionId, dropArea, signal, onChange) {
  const outbox = outboxOf(sessionId);
  const error = errorLine();
  const files = attachmentPicker(outbox.tray, dropArea, signal);
  const oninput = () => outbox.edit({ text: text.value });
  const text = h("textarea", { placeholder: "Message the agent", "aria-label": "Message", onkeydown, oninput });
  const stop = actionButton("button.danger", "Stop", error, () =>
    call("POST", sessionPath(sessionId, "interrupt"), { by: "web" }).then(onChange));
  const steer = button("button", "Steer", () => outbox.send("steer"));
  const submit = button("button.primary", "Send", () => outbox.send("queue"));

  function draw() {
    const { draft, unsent } = outbox;
    if (text.value !== draft.text) text.value = draft.text;
    text.rows = Math.min(MOST_ROWS, draft.text.split("\n", MOST_ROWS).length);
    text.readOnly = Boolean(unsent);
    error.textContent = outbox.error;
  }

  function onkeydown(event) {
    const hasKeyboard = matchMedia("(pointer: fine)").matches || !navigator.maxTouchPoints;
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || !hasKeyboard) return;
    event.preventDefault();
    outbox.send("queue");
  }

  outbox.isShown = true;
  signal.addEventListener("abort", () => (outbox.isShown = false));
  outbox.addEventListener("change", draw, { signal });
  outbox.addEventListener("sent", () => onChange(true), { signal });
  draw();

  return {
    element: h(".composer", {}, files.element, text, h(".actions", {}, files.button, stop, steer, submit), error),
    focus: () => text.focus({ preventScroll: true }),
    setState({ state, capabilities }) {
      stop.hidden = state === "idle";
      steer.hidden = !capabilities.steers || state === "idle" || state === "queued";
      submit.textContent = state === "idle" ? "Send" : "Queue";
    },
  };
}
