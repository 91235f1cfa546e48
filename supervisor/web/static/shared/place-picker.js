// A project or a directory, and whether to work in a worktree of it.

import { button } from "./actions.js";
import { h, labelled } from "./dom.js";
import { exact, fromHome, noteFolders, shortPath } from "./format.js";
import { keptField, literalField } from "./kept.js";

const FOLDER_BUTTONS = 3;

// It takes the answer of `GET /v1/folders`. The choice is kept under names that start with `key`.
export function placePicker({ projects, recent, default: usual, home }, key, { needsProject, needsWorktree } = {}) {
  const options = projects.map(({ name }) => h("option", {}, name));
  const none = !needsProject && h("option", { value: "" }, "None");
  const project = keptField(`${key} project`, h("select", {}, none, options));
  project.selectedIndex = Math.max(0, project.selectedIndex); // The one that was kept may be gone.
  const directory = literalField(`${key} directory`, { list: "recent-folders", "aria-describedby": "directory-hint" });
  const worktree = keptField(`${key} worktree`, h("input", { type: "checkbox" }));
  const base = literalField(`${key} base`, { maxlength: 200 });
  const hint = h("p.dim", { id: "directory-hint" });
  const chosen = () => projects.find(({ name }) => name === project.value);

  function set(field, changes) {
    Object.assign(field, changes).dispatchEvent(new Event("input", { bubbles: true }));
  }

  noteFolders(recent);
  const chips = recent.slice(0, FOLDER_BUTTONS).map((path) =>
    button("button.chip", shortPath(path, home), () => set(directory, { value: fromHome(path, home) })));
  const byDirectory = h(".by-directory", {},
    labelled("Directory", directory),
    h("datalist", { id: "recent-folders" }, recent.map((path) => h("option", { value: fromHome(path, home) }))),
    recent.length && h(".actions", { role: "group", "aria-label": "Recent folders" }, chips));
  const baseField = labelled("Base", base);
  const element = h(".place", { oninput: draw },
    projects.length && labelled("Project", project), byDirectory, hint,
    !needsWorktree && h("label.tick", {}, worktree, "Work in a new worktree"), baseField);

  function draw() {
    const own = chosen();
    worktree.checked ||= needsWorktree;
    [byDirectory.hidden, baseField.hidden] = [Boolean(own), !worktree.checked];
    base.placeholder = own?.base || "The branch that is checked out";
    const meaning = usual === home ? "your home folder" : usual && exact(fromHome(usual, home));
    const ifEmpty = meaning ? `If it is empty, the agent works in ${meaning}.` : "Name a directory.";
    hint.textContent = own ? `This project's default agent is ${own.provider}.` : ifEmpty;
    hint.hidden = !own && Boolean(directory.value.trim());
  }

  project.addEventListener("change", () =>
    set(worktree, { checked: Boolean(needsWorktree || chosen()?.worktree) }));
  draw();
  const value = () => ({
    ...(chosen() ? { project: project.value } : { cwd: directory.value.trim() || null }),
    // Whether another host's project has worktrees is not known here, so it is left to decide.
    worktree: worktree.checked || (chosen() && !("worktree" in chosen()) ? null : false),
    base: (worktree.checked && base.value.trim()) || null,
  });
  return { element, value, provider: () => chosen()?.provider };
}
