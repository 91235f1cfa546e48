// The form that adds a schedule. All that is typed or chosen in it outlasts a reload and Back.

import { askFirst, button, perform, toast } from "../shared/actions.js";
import { call, get } from "../shared/api.js";
import { errorLine, h, labelled, options } from "../shared/dom.js";
import { exact } from "../shared/format.js";
import { keep, keptField, literalField, recall } from "../shared/kept.js";
import { APPROVALS, moment, schedulePath, whenOf } from "./text.js";
import { timingPicker } from "./timing.js";
import { workPicker } from "../shared/work-picker.js";

const SHOWN_TEXT_CHARS = 300;

// On a narrow screen the form is shown only once it is opened, or has a draft.
export function scheduleForm(folders, hosts, signal, onAdded) {
  const name = literalField("schedule name", { placeholder: "nightly-deps", maxlength: 128 });
  const text = keptField("schedule text", h("textarea", { rows: 3, placeholder: "What should the agent do?" }));
  const work = workPicker({ folders, hosts, key: "schedule", signal });
  const timing = timingPicker(() => (work.value().host ? null : work.value().provider), signal);
  const approvals = keptField("schedule approvals", h("select", {}, options(APPROVALS)));
  const check = literalField("schedule check", { placeholder: "make test", maxlength: 10_000 });
  const [add, error] = [h("button.primary", {}, "Add schedule"), errorLine()];
  const close = button("button.link.close", "Close", () => element.classList.remove("is-open"));
  const element = h("form.card.padded.new-schedule", { "aria-label": "New schedule", onsubmit },
    h("header", {}, h("h2", {}, "New schedule"), close),
    labelled("Name", name), labelled("Message", text), timing.element, work.element,
    labelled("Requests for approval", approvals), labelled("Check command", check), error, add);
  work.element.addEventListener("change", timing.preview);

  function required(field, reason) {
    if (field.value.trim()) return field.value;
    field.focus();
    throw new Error(reason);
  }

  function job() {
    const { settings, ...where } = work.value();
    return {
      text: required(text, "Say what the agent should do."),
      ...timing.value(),
      ...where,
      settings: { ...settings, approvals: approvals.value || null },
      until: check.value.trim() ? { command: check.value.trim() } : null,
    };
  }

  function onsubmit(event) {
    event.preventDefault();
    perform(add, error, async () => {
      const chosen = required(name, "Give the schedule a name.").trim();
      // An address cannot carry these, so the daemon would not get to refuse them.
      if (/\/|^\.+$/.test(chosen)) throw new Error("A name has letters, digits, dots, dashes and underscores.");
      // These belong to one schedule. The time, the place and the agent stay for the next.
      const spent = Object.entries({ name, text, check })
        .map(([key, field]) => [`schedule ${key}`, field, field.value]);
      const added = await put(chosen, job());
      if (!added) return;
      for (const [key, field, sent] of spent) {
        if (recall(key)?.value !== sent) continue; // It was edited meanwhile.
        keep(key, null);
        field.value = "";
      }
      element.classList.remove("is-open");
      toast(`Added ${added.name}.`, added.next.length && ` It runs next on ${moment(added.next[0])}.`);
      onAdded(added.name);
    });
  }

  element.classList.toggle("is-open", Boolean(name.value || text.value));
  return { element, open: () => (element.classList.add("is-open"), name.focus()) };
}

// It returns the schedule, or nothing if the person chose to keep the one that has the name.
async function put(name, job) {
  const path = schedulePath(name);
  try {
    return await call("PUT", `${path}?if_new=true`, job);
  } catch (error) {
    const old = error.code === "conflict" && (await get(path).catch(() => null));
    if (!old) throw error;
    return askFirst({
      title: `Replace ${name}?`,
      body: whatIsReplaced(old),
      confirm: "Replace",
      isDangerous: true,
      action: () => call("PUT", path, job),
    });
  }
}

function whatIsReplaced(old) {
  if (old.state === "damaged") return h("p", {}, "A damaged schedule has this name.");
  const text = old.text.length > SHOWN_TEXT_CHARS ? `${old.text.slice(0, SHOWN_TEXT_CHARS)}…` : old.text;
  return [
    h("p", {}, "A schedule has this name already."),
    h(".schedule-preview", {}, h("p.dim", {}, whenOf(old)), h("p", {}, exact(text))),
    h("p", {}, "Its time, message and settings are all replaced, and its history is kept.",
      old.state === "paused" && " Its pause ends."),
  ];
}
