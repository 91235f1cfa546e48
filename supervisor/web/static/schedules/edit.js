// Edits a schedule. The form is filled from the daemon, and sends only what was changed.

import { askFirst, toast } from "../shared/actions.js";
import { call, get } from "../shared/api.js";
import { h, labelled, options } from "../shared/dom.js";
import { APPROVALS, schedulePath } from "./text.js";

const KINDS = [["cron", "By a cron expression"], ["every", "Every so many minutes"], ["at", "Once, at a time"]];
const EXAMPLES = { cron: "0 2 * * *", every: "30", at: "2030-01-31 09:00" };
const PLACE = { provider: "Agent", project: "Project", cwd: "Directory", base: "Base" };
const SWITCHES = { worktree: "Work in a new worktree", land: "Land its work", catch_up: "Make up for a missed run" };

export async function editSchedule(name) {
  const old = await get(schedulePath(name));
  const [changes, settings] = [{}, {}];
  const line = (value) => h("input", { value: value ?? "", autocapitalize: "off", spellcheck: "false" });
  const choice = (pairs, value) => Object.assign(h("select", {}, options(pairs)), { value: value ?? "" });
  function field(label, control, note) {
    const before = control.value;
    control.addEventListener("input", () => note(control.value === before ? undefined : control.value.trim() || null));
    return labelled(label, control);
  }
  const into = (target, key) => (value) => (target[key] = value);
  function tick([key, label]) {
    const oninput = ({ target }) => (changes[key] = target.checked);
    return h("label.tick", {}, h("input", { type: "checkbox", checked: Boolean(old[key]), oninput }), label);
  }

  const [oldKind] = KINDS.find(([key]) => old[key]);
  const oldTime = String(old.every ? old.every / 60 : old[oldKind]);
  const [kind, time] = [choice(KINDS, oldKind), line(oldTime)];
  kind.addEventListener("change", () =>
    Object.assign(time, { value: kind.value === oldKind ? oldTime : "", placeholder: EXAMPLES[kind.value] }));
  function timing() {
    if (kind.value === oldKind && time.value === oldTime) return {};
    if (kind.value !== "every") return { [kind.value]: time.value };
    if (!(time.value > 0)) throw new Error("The interval must be a number of minutes.");
    return { every: Math.round(60 * time.value) };
  }

  const body = [
    field("Message", h("textarea", { rows: 4 }, old.text), into(changes, "text")),
    labelled("Runs", kind), labelled("When", time), field("Time zone", line(old.tz), into(changes, "tz")),
    !old.session && [
      Object.entries(PLACE).map(([key, label]) => field(label, line(old[key]), into(changes, key))),
      field("Model", line(old.settings.model), into(settings, "model")),
      field("Requests for approval", choice(APPROVALS, old.settings.approvals), into(settings, "approvals")),
    ],
    field("Check command", line(old.until?.command), (command) => (changes.until = command && { command })),
    Object.entries(SWITCHES).filter(([key]) => !old.session || key !== "worktree").map(tick),
  ];
  const action = () => call("PATCH", schedulePath(name), { ...changes, ...timing(), settings });
  if (await askFirst({ title: `Edit ${name}`, body, confirm: "Save", action })) toast(`Saved ${name}.`);
}
