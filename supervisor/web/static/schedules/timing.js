// Chooses when a schedule runs, and shows the next times as the daemon works them out.

import { call, newId, patiently, pause } from "../shared/api.js";
import { fill, h, labelled, options } from "../shared/dom.js";
import { viewerZone } from "../shared/format.js";
import { keptField, literalField } from "../shared/kept.js";
import { moment, schedulePath, UNITS } from "./text.js";

const TYPING_SECONDS = 0.25;
const LONGEST_DAYS = 366;
const KINDS = [["cron", "By a cron expression"], ["every", "At an interval"], ["at", "Once"]];

// `value()` gives the fields that the API takes, or throws what is missing. `provider` gives the chosen agent.
export function timingPicker(provider, signal) {
  const kind = keptField("schedule kind", h("select", {}, options(KINDS)));
  const cron = literalField("schedule cron", { value: "0 2 * * *", maxlength: 200, "aria-describedby": "cron-hint" });
  const amount = literalField("schedule amount", { value: "1", inputmode: "numeric" });
  const unit = keptField("schedule unit", h("select", {}, options(UNITS.map(([name, size]) => [size, `${name}s`]))));
  const at = keptField("schedule at", h("input", { type: "datetime-local" }));
  const zone = literalField("schedule zone", { value: viewerZone, placeholder: viewerZone, list: "zones" });
  const cronHint = h("p.dim", { id: "cron-hint" }, "Minute, hour, day, month and weekday, or @daily.");
  const parts = {
    cron: h(".field", {}, labelled("Cron expression", cron), cronHint),
    every: h(".two", {}, labelled("Every", amount), labelled("Unit", unit)),
    at: labelled("Date and time", at),
  };
  const zones = h("datalist", { id: "zones" },
    Intl.supportedValuesOf("timeZone").map((value) => h("option", { value })));
  const times = h(".schedule-preview", { role: "status", "aria-label": "Next times" });
  const element = h(".timing", { oninput: preview },
    labelled("Runs", kind), Object.values(parts), labelled("Time zone", zone), zones, times);

  function value() {
    const tz = zone.value.trim() || viewerZone;
    if (kind.value === "every") return { every: seconds(), tz };
    if (kind.value === "at") return { at: at.value || refuse("Choose a date and a time."), tz };
    return { cron: cron.value.trim() || refuse("Give a cron expression, such as 0 2 * * *."), tz };
  }

  function seconds() {
    if (!/^0*[1-9]\d*$/.test(amount.value.trim())) refuse("The interval must be a whole number, from 1 up.");
    const length = amount.value * unit.value;
    return length <= LONGEST_DAYS * 86400 ? length : refuse(`The interval can be at most ${LONGEST_DAYS} days.`);
  }

  let asking = null;
  async function preview() {
    for (const [name, part] of Object.entries(parts)) part.hidden = name !== kind.value;
    asking?.abort();
    const own = AbortSignal.any([signal, (asking = new AbortController()).signal]);
    times.ariaBusy = "true";
    await pause(1000 * TYPING_SECONDS);
    const shown = await nextTimes(own).catch((error) => h("p.error", {}, error.message));
    if (!own.aborted) fill(times, shown).ariaBusy = null;
  }

  // The job is a stand-in, so that the times show before the rest of the form is filled in.
  async function nextTimes(own) {
    const job = { ...value(), text: "preview", cwd: "/", worktree: false, provider: provider() };
    const ask = () => call("PUT", `${schedulePath(`preview-${newId()}`)}?dry_run=true`, job, { signal: own });
    const { next, tz } = await patiently(ask, own);
    const items = next.map((due) => h("li", {}, moment(due, tz)));
    return [h("p.dim", {}, next.length > 1 ? "It runs next at" : "It runs at"), h("ul", {}, items)];
  }

  preview();
  return { element, value, preview };
}

function refuse(reason) {
  throw new Error(reason);
}
