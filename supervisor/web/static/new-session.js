// The form that starts a session. All that is typed or chosen in it outlasts a reload and Back.

import { button } from "./actions.js";
import { agentPicker } from "./agent-picker.js";
import { attachmentPicker } from "./attachments.js";
import { errorLine, h, labelled } from "./dom.js";
import { exact, fromHome, shortPath } from "./format.js";
import { keptField } from "./kept.js";
import { sessionLink } from "./routes.js";
import { starter } from "./starting.js";

const FOLDER_BUTTONS = 3;
// These belong to one task. The place and the agent stay for the next.
const SPENT = ["new text", "new check", "new base"];

const literal = (key, attributes) =>
  keptField(key, h("input", { autocapitalize: "off", autocomplete: "off", spellcheck: "false", ...attributes }));

// `folders` is from `GET /v1/folders`. On a narrow screen the form is shown only once it is opened, or has a draft.
export function newSessionForm(folders, signal) {
  const element = h("form.card.padded.new-session", { "aria-label": "New session", onsubmit, onkeydown });
  const text = keptField("new text", h("textarea", {
    rows: 4, placeholder: "What should the agent do?", "aria-label": "First message",
  }));
  const files = attachmentPicker(starter.tray, element, signal);
  const place = placePicker(folders);
  // A look at the overview should start no CLI.
  const used = new Promise((resolve) => element.addEventListener("focusin", resolve, { once: true }));
  const agent = agentPicker({ key: "new agent", whenWanted: (_, act) => used.then(act), signal });
  const check = literal("new check", { placeholder: "make test", maxlength: 10_000 });
  const checkHint = h("p.dim", {}, "It runs after each answer. While it fails, the agent tries again, up to 5 rounds.");
  const fields = h("fieldset", {},
    text, files.element, place.element, agent.element, labelled("Check command", check), checkHint);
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
    starter.start({ ...place.value(), ...agent.value() }, { text: text.value, until }, SPENT);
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
    location.hash = sessionLink(event.detail.id);
  }

  starter.addEventListener("change", drawProgress, { signal });
  starter.addEventListener("started", showStarted, { signal });
  drawProgress();
  element.classList.toggle("is-open", Boolean(text.value || starter.tray.files.length));
  return { element, open: () => (element.classList.add("is-open"), text.focus()) };
}

// A project or a directory, and whether to work in a worktree of it.
function placePicker({ projects, recent, default: usual, home }) {
  const options = projects.map(({ name }) => h("option", {}, name));
  const project = keptField("new project", h("select", {}, h("option", { value: "" }, "None"), options));
  project.selectedIndex = Math.max(0, project.selectedIndex); // The one that was kept may be gone.
  const directory = literal("new directory", { list: "recent-folders", "aria-describedby": "directory-hint" });
  const worktree = keptField("new worktree", h("input", { type: "checkbox" }));
  const base = literal("new base", { maxlength: 200 });
  const hint = h("p.dim", { id: "directory-hint" });
  const chosen = () => projects.find(({ name }) => name === project.value);

  function set(field, changes) {
    Object.assign(field, changes).dispatchEvent(new Event("input", { bubbles: true }));
  }

  const chips = recent.slice(0, FOLDER_BUTTONS).map((path) =>
    button("button.chip", shortPath(path, home), () => set(directory, { value: fromHome(path, home) })));
  const byDirectory = h(".by-directory", {},
    labelled("Directory", directory),
    h("datalist", { id: "recent-folders" }, recent.map((path) => h("option", { value: fromHome(path, home) }))),
    recent.length && h(".actions", { role: "group", "aria-label": "Recent folders" }, chips));
  const baseField = labelled("Base", base);
  const element = h(".place", { oninput: draw },
    projects.length && labelled("Project", project), byDirectory, hint,
    h("label.tick", {}, worktree, "Work in a new worktree"), baseField);

  function draw() {
    const own = chosen();
    [byDirectory.hidden, baseField.hidden] = [Boolean(own), !worktree.checked];
    base.placeholder = own?.base || "The branch that is checked out";
    const meaning = usual === home ? "your home folder" : usual && exact(fromHome(usual, home));
    const ifEmpty = meaning ? `If it is empty, the agent works in ${meaning}.` : "Name a directory.";
    hint.textContent = own ? `This project's default agent is ${own.provider}.` : ifEmpty;
    hint.hidden = !own && Boolean(directory.value.trim());
  }

  project.addEventListener("change", () => set(worktree, { checked: Boolean(chosen()?.worktree) }));
  draw();
  const value = () => ({
    ...(chosen() ? { project: project.value } : { cwd: directory.value.trim() || null }),
    worktree: worktree.checked,
    base: (worktree.checked && base.value.trim()) || null,
  });
  return { element, value };
}
