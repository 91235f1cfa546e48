// Where messages are written. The outbox has the draft, and this only shows and edits it.

import { button } from "../shared/actions.js";
import { call, sessionPath } from "../shared/api.js";
import { attachmentPicker } from "../shared/attachments.js";
import { errorLine, h, labelled } from "../shared/dom.js";
import { plural } from "../shared/format.js";
import { outboxOf } from "./outbox.js";
import { stopButton } from "./stop.js";

const MOST_ROWS = 8;
const USUAL_ROUNDS = 5;
const TYPING_MS = 5000; // The daemon is told of typing at most this often.

export function composer(sessionId, dropArea, signal, { onSent, onStopped }) {
  const outbox = outboxOf(sessionId);
  const [error, stopError] = [errorLine(), h("span.error", { role: "alert" })];
  const files = attachmentPicker(outbox.tray, dropArea, signal);
  const check = checkFields(outbox, () => text.focus());
  const oninput = () => (outbox.edit({ text: text.value }), tellOfTyping());
  const text = h("textarea", { placeholder: "Message the agent", "aria-label": "Message", onkeydown, oninput });
  const stop = stopButton(sessionId, stopError, onStopped);
  const steer = button("button", "Steer", () => send("steer"));
  const submit = button("button.primary", "Send", () => send("queue"));
  const progress = h("span", { role: "status" });
  const cancel = button("button.link", "Cancel sending", () => (outbox.cancel(), text.focus()));
  const sending = h("p.sending.dim", {}, progress, cancel);
  let [canSteer, work, isIdle, typingToldAt] = [false, null, true, -Infinity];

  const send = (mode) => check.isValid() && outbox.send(mode);

  // The daemon can then start the agent. If it does not, the message only takes longer.
  function tellOfTyping() {
    if (!isIdle || !/^\s*[^\s/]/.test(text.value) || performance.now() < typingToldAt + TYPING_MS) return;
    typingToldAt = performance.now();
    call("POST", sessionPath(sessionId, "typing")).catch(() => {});
  }

  function draw() {
    const { draft, unsent, tray } = outbox;
    if (text.value !== draft.text) text.value = draft.text;
    text.rows = Math.min(MOST_ROWS, draft.text.split("\n", MOST_ROWS).length);
    text.readOnly = Boolean(unsent);
    submit.ariaBusy = unsent ? "true" : null;
    steer.hidden = !canSteer || Boolean(draft.until); // A message that steers can have no check.
    sending.hidden = !unsent;
    const left = tray.files.filter(({ key, stored }) => !stored && unsent?.files?.includes(key)).length;
    const doing = left ? `Uploading ${plural(left, "file")}…` : "Sending…";
    if (progress.textContent !== doing) progress.textContent = doing;
    error.textContent = outbox.error;
    check.draw();
  }

  function onkeydown(event) {
    const hasKeyboard = matchMedia("(pointer: fine)").matches || !navigator.maxTouchPoints;
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || !hasKeyboard) return;
    event.preventDefault();
    send("queue");
  }

  function update(session) {
    const { state, capabilities, message_id: message } = session;
    canSteer = capabilities.steers && state !== "idle" && state !== "queued";
    if (work !== message) stopError.textContent = "";
    [work, isIdle] = [message, state === "idle"];
    stop.update(session);
    submit.textContent = state === "idle" ? "Send" : "Queue";
    draw();
  }

  outbox.isShown = true;
  signal.addEventListener("abort", () => (outbox.isShown = false));
  for (const source of [outbox, outbox.tray]) source.addEventListener("change", draw, { signal });
  outbox.addEventListener("sent", onSent, { signal });
  const actions = h(".actions", {}, files.button, check.toggle, steer, stop.element, submit);
  const element = h(".composer", {}, sending, files.element, text, check.element, actions, error, stopError);
  return { element, update, focus: () => text.focus({ preventScroll: true }) };
}

// A command that must pass after the answer, or else the agent tries again.
function checkFields(outbox, onClose) {
  const oninput = () => outbox.edit({ until: { command: command.value, rounds: rounds.valueAsNumber || null } });
  const command = h("input", {
    placeholder: "A shell command", required: true, pattern: ".*\\S.*", maxlength: 10_000,
    autocapitalize: "off", spellcheck: "false", oninput,
  });
  const rounds = h("input", { type: "number", min: 1, max: 100, required: true, oninput });
  const element = h(".check-fields", {}, labelled("Try again until this passes", command), labelled("Rounds", rounds));
  const toggle = button("button.add-check", "Check", () => {
    if (outbox.unsent) return;
    outbox.edit({ until: outbox.draft.until ? null : { command: "", rounds: USUAL_ROUNDS } });
    if (outbox.draft.until) command.focus();
    else onClose();
  }, { title: "Give this message a check command" });

  function draw() {
    const { until } = outbox.draft;
    element.hidden = !until;
    toggle.ariaPressed = String(Boolean(until));
    command.readOnly = rounds.readOnly = Boolean(outbox.unsent);
    if (!until) return;
    if (command.value !== until.command) command.value = until.command;
    if (until.rounds !== null && rounds.valueAsNumber !== until.rounds) rounds.value = until.rounds;
  }
  const isValid = () => element.hidden || (command.reportValidity() && rounds.reportValidity());
  return { element, toggle, draw, isValid };
}
