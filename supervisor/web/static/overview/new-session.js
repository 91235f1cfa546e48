// The form that starts a session. All that is typed or chosen in it outlasts a reload and Back.

import { button } from "../shared/actions.js";
import { attachmentPicker } from "../shared/attachments.js";
import { errorLine, h, labelled } from "../shared/dom.js";
import { keptField, literalField } from "../shared/kept.js";
import { sessionLink } from "../shared/routes.js";
import { starter } from "./starter.js";
import { workPicker } from "../shared/work-picker.js";

// These belong to one task. The place and the agent stay for the next.
const SPENT = ["new text", "new check", "new base"];

// `folders` is from `GET /v1/folders`. On a narrow screen the form is shown only once it is opened, or has a draft.
export function newSessionForm(folders, hosts, signal) {
  const element = h("form.card.padded.new-session", { "aria-label": "New session", onsubmit, onkeydown });
  const text = keptField("new text", h("textarea", {
    rows: 4, placeholder: "What should the agent do?", "aria-label": "First message",
  }));
  const files = attachmentPicker(starter.tray, element, signal);
  // A look at the overview should start no CLI.
  // The buttons do not count, since the line that then appears would move one from under the click.
  const fields = h("fieldset");
  const used = new Promise((resolve) => fields.addEventListener("focusin", resolve, { once: true }));
  const work = workPicker({ folders, hosts, key: "new", whenWanted: (_, act) => used.then(act), signal });
  const check = literalField("new check", { placeholder: "make test", maxlength: 10_000 });
  const checkHint = h("p.dim", {}, "It runs after each answer. While it fails, the agent tries again, up to 5 rounds.");
  fields.append(text, files.element, work.element, labelled("Check command", check), checkHint);
  const [start, error] = [h("button.primary", {}, "Start"), errorLine()];
  const stop = button("button", "Cancel", () => (starter.stop(), start.focus()));
  const close = button("button.link.close", "Close", () => element.classList.remove("is-open"));
  const header = h("header", {}, h("h2", {}, "New session"), close);
  element.append(header, fields, error, h(".actions", {}, files.button, stop, start));
  check.addEventListener("input", () => (checkHint.hidden = !check.value));
  checkHint.hidden = !check.value;

  function onsubmit(event) {
    event.preventDefault();
    if (!text.value.trim() && !starter.tray.files.length) {
      error.textContent = "Say what the agent should do.";
      return text.focus();
    }
    start.focus(); // The fields are about to be disabled.
    const until = check.value.trim() ? { command: check.value.trim() } : null;
    starter.start(work.value(), { text: text.value, until }, SPENT);
  }

  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) element.requestSubmit();
  }

  function drawProgress(event) {
    event?.preventDefault();
    const { isUnderWay } = starter;
    [fields.disabled, files.button.hidden, stop.hidden] = [isUnderWay, isUnderWay, !isUnderWay];
    start.ariaBusy = isUnderWay ? "true" : null;
    error.textContent = starter.error;
  }

  function showStarted(event) {
    event.preventDefault();
    if (event.detail) location.hash = sessionLink(event.detail.id);
    else (text.value = check.value = ""), drawProgress();
  }

  starter.addEventListener("change", drawProgress, { signal });
  starter.addEventListener("started", showStarted, { signal });
  drawProgress();
  element.classList.toggle("is-open", Boolean(text.value || starter.tray.files.length));
  return { element, open: () => (element.classList.add("is-open"), text.focus()) };
}
