// Picks files by a button, a drop or a paste, and shows how far each upload is.

import { button } from "./actions.js";
import { errorLine, h, keyedList, redrawer } from "./dom.js";
import { exact } from "./format.js";
import { attachment } from "./turns.js";

// `tray` is from `trayOf`. Files may be dropped on `area`, or pasted anywhere in it.
// It returns the list of files as `element`, and the Attach button as `button`.
export function attachmentPicker(tray, area, signal) {
  const [list, error] = [h(".files"), errorLine()];
  const input = h("input", { type: "file", multiple: true, hidden: true, onchange: () => add(input.files) });
  const attach = button("button.attach", "Attach", () => input.click());
  const drawFiles = keyedList(list, ({ key }) => key, (file) => pendingFile(tray, file, attach));

  function add(chosen) {
    error.textContent = "";
    try {
      tray.add([...chosen]);
    } catch (failure) {
      error.textContent = failure.message;
    }
    input.value = "";
  }

  function take(event, transfer) {
    if (!transfer?.files.length) return;
    // Text that is pasted together with a picture goes into the field, as it would alone.
    if (event.type !== "paste" || !transfer.getData("text/plain")) event.preventDefault();
    add(transfer.files);
  }

  area.addEventListener("paste", (event) => take(event, event.clipboardData), { capture: true, signal });
  area.addEventListener("dragover", (event) => event.preventDefault(), { signal });
  area.addEventListener("drop", (event) => take(event, event.dataTransfer), { signal });
  tray.addEventListener("change", () => ((error.textContent = ""), drawFiles(tray.files)), { signal });
  drawFiles(tray.files);
  return { element: h(".attachments", {}, list, input, error), button: attach };
}

function pendingFile(tray, file, nextFocus) {
  const name = exact(file.name);
  const progress = h("progress", { max: 1, "aria-label": `Uploading ${name}` });
  const remove = () => (tray.remove([file]), nextFocus.focus());
  const element = h(".pending");
  const draw = redrawer(element, ({ stored, error }) => [
    stored && tray.sessionId ? attachment(tray.sessionId, stored)
    : error ? h(".file.failed", {},
      h("span.error", { role: "alert" }, `${name} was not attached: ${error}`),
      button("button.link", "Try again", () => (tray.upload(file), nextFocus.focus())))
    : h(".file", {}, h("span", {}, name), !stored && progress),
    button("button.remove", "×", remove, { "aria-label": `Remove ${name}`, "data-key": "remove" }),
  ]);
  function update() {
    draw({ stored: file.stored, error: file.error });
    progress.value = file.progress ?? 0;
  }
  return { element, update };
}
