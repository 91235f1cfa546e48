// Edits a schedule. The form is filled from the daemon, and sends only what was changed.

import { askFirst, toast } from "../shared/actions.js";
import { call, get } from "../shared/api.js";
import { h, labelled, options } from "../shared/dom.js";
import { settingLabel, settingValue } from "../shared/format.js";
import { APPROVALS, schedulePath } from "./text.js";

const KINDS = [["cron", "By a cron expression"], ["every", "Every so many minutes"], ["at", "Once, at a time"]];
const EXAMPLES = { cron: "0 2 * * *", every: "30", at: "2030-01-31 09:00" };
const PLACE = { provider: "Agent", project: "Project", cwd: "Directory", base: "Base" };
const SWITCHES = {
  worktree: "Work in a new worktree", land: "Land its work", no_check: "Leave out the project's check",
  catch_up: "Make up for a missed run",
};
const SHOWN_FIRST = ["model", "approvals"];

export async function editSchedule(name) {
  const [old, { settings: table }] = await Promise.all([get(schedulePath(name)), get("/v1/settings")]);
  const [changes, settings, until, typed] = [{}, {}, {}, {}];
  const line = (value) => h("input", { value: value ?? "", autocapitalize: "off", spellcheck: "false" });
  const choice = (pairs, value) => Object.assign(h("select", {}, options(pairs)), { value: value ?? "" });
  const amount = (value) => h("input", { type: "number", min: 0, step: "any", value: value || null });
  const area = (value) => h("textarea", { rows: 3, autocapitalize: "off", spellcheck: "false" }, value);
  function field(label, control, note) {
    const before = control.value;
    control.addEventListener("input", () => note(control.value === before ? undefined : control.value.trim() || null));
    return labelled(label, control);
  }
  const into = (target, key, read = (text) => text) => (value) => (target[key] = value && read(value));
  const minutes = (text) => 60 * text;
  const entries = (text) => text.split("\n").map((entry) => entry.trim()).filter(Boolean);

  function setting({ name: key, choices, is_list: isList }) {
    const [label, now] = [settingLabel(key), old.settings[key]];
    if (isList) return field(`${label}, one on each line`, area(now?.join("\n")), into(settings, key, entries));
    if (!choices.length) return field(label, line(now), into(settings, key));
    const pairs = [["", "Default"], ...choices.map((value) => [JSON.stringify(value), settingValue(value)])];
    return field(label, choice(pairs, now == null ? "" : JSON.stringify(now)), into(settings, key, JSON.parse));
  }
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
    field("Check command", line(old.until?.command), into(until, "command")),
    Object.entries(SWITCHES).filter(([key]) => !old.session || key !== "worktree").map(tick),
    h("details.more-fields", {}, h("summary", {}, "More"), h("div", {},
      old.session ? field("Session", line(old.session), into(changes, "session"))
      : field("Host", line(old.host), into(changes, "host")),
      field("Minutes for a run", amount(old.timeout / 60), into(changes, "timeout", minutes)),
      field("Rounds of the check", amount(old.until?.rounds), into(until, "rounds", Number)),
      field("Minutes for a check", amount(old.until?.timeout / 60), into(until, "timeout", minutes)),
      field("Schema of the answer", area(old.schema && JSON.stringify(old.schema, null, 2)), into(typed, "schema")),
      !old.session && table.filter((row) => !SHOWN_FIRST.includes(row.name)).map(setting),
      old.settings.env.length && h("p.dim", {}, `Its variables stay as they are: ${old.settings.env.join(", ")}.`))),
  ];

  function schema() {
    try {
      return typed.schema && JSON.parse(typed.schema);
    } catch (error) {
      throw new Error(`The schema is not JSON: ${error.message}`, { cause: error });
    }
  }

  // Taking only the command away takes the whole check away.
  function check() {
    const given = Object.values(until).filter((value) => value !== undefined);
    if (given.length) return until.command === null && given.length === 1 ? null : until;
  }
  const action = () =>
    call("PATCH", schedulePath(name), { ...changes, ...timing(), settings, until: check(), schema: schema() });
  if (await askFirst({ title: `Edit ${name}`, body, confirm: "Save", action })) toast(`Saved ${name}.`);
}
