// A schedule's recent runs, whole text and settings. They are read only while they are unfolded.

import { get } from "../shared/api.js";
import { errorLine, h, redrawer } from "../shared/dom.js";
import { exact, fromHome, settingLabel, settingValue } from "../shared/format.js";
import { sessionLink } from "../shared/routes.js";
import { interval, moment, outcomeOf, schedulePath } from "./text.js";
import { watch } from "../shared/streams.js";

const TRIGGERS = { manual: "on request", catch_up: "catch-up" };

export function runLine(run) {
  const [[kind, label], when] = [outcomeOf(run), moment(run.started_at ?? run.due)];
  const hasSession = run.session && !["starting", "skipped", "missed"].includes(run.status);
  return h("span.run", {},
    h(`span.badge.${kind}`, {}, label),
    hasSession ? h("a", { href: sessionLink(run.session), "data-key": run.message_id }, when) : h("span", {}, when),
    TRIGGERS[run.trigger] && h("span.dim", {}, TRIGGERS[run.trigger]),
    run.cause && h("span.dim.cause", {}, exact(run.cause)));
}

export function scheduleDetails(name, home, signal) {
  const [body, error] = [h(".unfolded", {}, h("p.dim", {}, "Loading…")), errorLine()];
  const element = h("details", { ontoggle }, h("summary", {}, "Runs and details"), body, error);
  const draw = redrawer(body, (schedule) => [
    schedule.runs.length && h("ol", { "aria-label": "Recent runs" },
      schedule.runs.toReversed().map((run) => h("li", {}, runLine(run)))),
    h("dl", {}, settingsOf(schedule, home).map(([term, value]) =>
      value && [h("dt.dim", {}, term), h("dd.plain", {}, exact(value))])),
  ]);
  let reading = null;

  async function refresh() {
    draw(await get(schedulePath(name), {}, { signal }));
    error.textContent = "";
  }

  function ontoggle() {
    reading?.abort();
    if (!element.open) return;
    reading = new AbortController();
    const matters = ({ schedules }) => element.isConnected && schedules.includes(name);
    watch(AbortSignal.any([signal, reading.signal]), matters, refresh, ({ message }) => (error.textContent = message));
  }

  return { element };
}

function settingsOf({ settings: { env, ...settings }, until, totals, ...schedule }, home) {
  return [
    ["Message", schedule.text],
    ["Folder", schedule.cwd && fromHome(schedule.cwd, home)],
    ["Worktree", schedule.worktree && `A new one for each run${schedule.base ? `, from ${schedule.base}` : ""}`],
    ...Object.entries(settings).map(([name, value]) => [settingLabel(name), settingValue(value)]),
    ["Variables", env.join(", ")],
    ["Check", until && `${until.command ?? "The usual one"} (up to ${until.rounds} rounds)`],
    ["Timeout", schedule.timeout && interval(schedule.timeout)],
    ["Catch-up", !schedule.catch_up && "Off"],
    ["Added by", schedule.added_by && `The agent of session ${schedule.added_by}`],
    ["So far", totals.runs + totals.missed && `${totals.runs} run, ${totals.skipped} skipped, ${totals.missed} missed`],
  ];
}
