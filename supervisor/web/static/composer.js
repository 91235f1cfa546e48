// Where messages are written.

import { perform } from "./actions.js";
import { call, patiently, sessionPath } from "./api.js";
import { errorLine, fill, h } from "./dom.js";
import { deliver, draftOf, keepDraft, post, unsent } from "./outbox.js";
import { attachment } from "./turns.js";

export function composer(sessionId, dropArea, onChange) {
  const error = errorLine();
  const files = h(".files");
  const text = h("textarea", { rows: 1, placeholder: "Message the agent", "aria-label": "Message", onkeydown, oninput });
  const picker = h("input", { type: "file", multiple: true, hidden: true, onchange: () => attach(picker.files) });
  const button = (selector, label, onclick) => h(selector, { type: "button", onclick }, label);
  const stop = button("button.danger", "Stop", () =>
    perform(stop, error, () => call("POST", sessionPath(sessionId, "interrupt"), { by: "web" }).then(onChange)));
  const steer = button("button", "Steer", () => send("steer"));
  const submit = button("button.primary", "Send", () => send("queue"));
  const attachButton = button("button.attach", "Attach", () => picker.click());
  const begun = unsent(sessionId); // before a refresh, or by the form for a new session
  let attached = [...(begun?.attachments ?? [])];
  let failedUploads = 0;
  let uploading = Promise.resolve();

  function drawFiles() {
    const remove = (file) => () => ((attached = attached.filter((other) => other !== file)), drawFiles());
    fill(files, attached.map((file) => h(".pending", {},
      attachment(sessionId, file),
      h("button", { type: "button", "aria-label": `Remove ${file.name}`, onclick: remove(file) }, "×"))));
  }

  function attach(chosen) {
    error.textContent = "";
    for (const file of [...chosen]) uploading = uploading.then(() => upload(file));
    picker.value = "";
  }

  async function upload(file) {
    const path = `${sessionPath(sessionId, "uploads")}?name=${encodeURIComponent(file.name)}`;
    try {
      await file.slice(0, 1).arrayBuffer(); // or else a folder would look like a daemon that is away
      const stored = await patiently(() => call("POST", path, file));
      attached.push(stored);
      drawFiles();
    } catch (failure) {
      failedUploads += 1;
      error.textContent = `${file.name} was not attached: ${failure.message}`;
    }
  }

  async function send(mode) {
    if (text.readOnly) return;
    text.readOnly = true;
    const failedBefore = failedUploads;
    await uploading;
    if (failedUploads === failedBefore && (text.value.trim() || attached.length)) {
      post(sessionId, { text: text.value, mode, attachments: [...attached] });
      await finishSending(unsent(sessionId));
    }
    text.readOnly = false;
  }

  async function finishSending(message) {
    text.readOnly = true;
    await perform(text, error, async () => {
      await deliver(sessionId, message);
      attached = attached.filter((file) => !message.attachments.includes(file));
      show("");
      onChange(true);
    });
    text.readOnly = false;
  }

  function show(value) {
    text.value = value;
    fitRows();
    drawFiles();
  }

  function fitRows() {
    text.rows = Math.min(8, text.value.split("\n").length);
  }

  function oninput() {
    keepDraft(sessionId, text.value);
    fitRows();
  }

  function onkeydown(event) {
    const hasKeyboard = matchMedia("(pointer: fine)").matches || !navigator.maxTouchPoints;
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || !hasKeyboard) return;
    event.preventDefault();
    send("queue");
  }

  function takeFiles(event, transfer) {
    if (!transfer?.files.length) return;
    event.preventDefault();
    attach(transfer.files);
  }

  show(begun?.text ?? draftOf(sessionId));
  if (begun) finishSending(begun);
  text.addEventListener("paste", (event) => takeFiles(event, event.clipboardData));
  dropArea.addEventListener("dragover", (event) => event.preventDefault());
  dropArea.addEventListener("drop", (event) => takeFiles(event, event.dataTransfer));

  return {
    element: h(".composer", {}, files, text, picker, h(".actions", {}, attachButton, stop, steer, submit), error),
    focus: () => text.focus({ preventScroll: true }),
    setState({ state, capabilities }) {
      stop.hidden = state === "idle";
      steer.hidden = !capabilities.steers || state === "idle" || state === "queued";
      submit.textContent = state === "idle" ? "Send" : "Queue";
    },
  };
}
