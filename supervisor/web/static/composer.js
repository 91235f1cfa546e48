// Where messages are written. A draft outlasts a refresh, and a send outlasts a restart.

import { call, patiently, sessionPath } from "./api.js";
import { attempt, errorLine, fill, h } from "./dom.js";
import { attachment } from "./turns.js";

export function newMessage(fields) {
  const id = Array.from(crypto.getRandomValues(new Uint32Array(2)), (n) => n.toString(36)).join("");
  return { id, source: "web", ...fields };
}

export function composer(sessionId, dropArea, onChange) {
  const draft = `draft ${sessionId}`;
  const error = errorLine();
  const files = h(".files");
  const text = h("textarea", { rows: 1, placeholder: "Message the agent", "aria-label": "Message", onkeydown, oninput });
  const picker = h("input", { type: "file", multiple: true, hidden: true, onchange: () => attach(picker.files) });
  const button = (selector, label, onclick) => h(selector, { type: "button", onclick }, label);
  const stop = button("button.danger", "Stop", () =>
    attempt(error, () => call("POST", sessionPath(sessionId, "interrupt"), { by: "web" }).then(onChange)));
  const steer = button("button", "Steer", () => send("steer"));
  const submit = button("button.primary", "Send", () => send("queue"));
  const attachButton = button("button.attach", "Attach", () => picker.click());
  let attached = [];
  let uploading = Promise.resolve();

  function drawFiles() {
    const remove = (file) => () => ((attached = attached.filter((other) => other !== file)), drawFiles());
    fill(files, attached.map((file) => h(".pending", {},
      attachment(sessionId, file),
      h("button", { type: "button", "aria-label": `Remove ${file.name}`, onclick: remove(file) }, "×"))));
  }

  function attach(chosen) {
    const all = [...chosen];
    picker.value = "";
    uploading = uploading.then(() => attempt(error, async () => {
      for (const file of all) {
        const path = `${sessionPath(sessionId, "uploads")}?name=${encodeURIComponent(file.name)}`;
        attached.push(await call("POST", path, file));
        drawFiles();
      }
    }));
  }

  async function send(mode) {
    if (text.readOnly) return;
    text.readOnly = true;
    await uploading;
    if (text.value.trim() || attached.length) {
      await attempt(error, async () => {
        const message = newMessage({ text: text.value, mode, attachments: attached });
        await patiently(() => call("POST", sessionPath(sessionId, "messages"), message));
        [text.value, attached] = ["", []];
        oninput();
        drawFiles();
        onChange(true);
      });
    }
    text.readOnly = false;
  }

  function oninput() {
    sessionStorage.setItem(draft, text.value.slice(0, 100_000));
    text.rows = Math.min(8, text.value.split("\n").length);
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

  text.value = sessionStorage.getItem(draft) ?? "";
  oninput();
  text.addEventListener("paste", (event) => takeFiles(event, event.clipboardData));
  dropArea.addEventListener("dragover", (event) => event.preventDefault());
  dropArea.addEventListener("drop", (event) => takeFiles(event, event.dataTransfer));

  return {
    element: h(".composer", {}, files, text, picker, h(".actions", {}, attachButton, stop, steer, submit), error),
    focus: () => text.focus({ preventScroll: true }),
    setState(state) {
      stop.hidden = state === "idle";
      steer.hidden = state === "idle" || state === "queued";
      submit.textContent = state === "idle" ? "Send" : "Queue";
    },
  };
}
