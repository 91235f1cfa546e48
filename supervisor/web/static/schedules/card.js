// One schedule: when it runs next, how it went, and what can be done to it.

import { actionButton, askFirst, button, toast } from "../shared/actions.js";
import { call, newId, patiently } from "../shared/api.js";
import { errorLine, h, redrawer } from "../shared/dom.js";
import { editSchedule } from "./edit.js";
import { exact, facts, placeOf, providerName } from "../shared/format.js";
import { keep, recall } from "../shared/kept.js";
import { runLine, scheduleDetails } from "./runs.js";
import { moment, schedulePath, whenOf } from "./text.js";

const STATES = { paused: ["waiting", "Paused"], done: ["idle", "Done"], damaged: ["failed", "Damaged"] };
const RETRY_SECONDS = 30; // After this, a run that began would come as a surprise.

export function scheduleCard(name, { home, signal, onChange, onRemoved }) {
  let state;
  const [about, error, details] = [h(".about"), errorLine(), scheduleDetails(name, home, signal)];
  const drawAbout = redrawer(about, (schedule) => describe(schedule, home));
  const run = actionButton("button", "Run now", error, () => runOnce(name, signal));
  const toggle = actionButton("button", "Pause", error, async () => {
    showState(await call("POST", schedulePath(name, state === "paused" ? "resume" : "pause")));
    onChange();
  });
  const edit = actionButton("button", "Edit…", error, () => editSchedule(name).then(onChange));
  const remove = button("button.danger", "Remove", async () => {
    if (!(await askToRemove(name))) return;
    onRemoved();
    onChange();
  });
  const actions = h(".actions", { role: "group", "aria-label": `Actions for ${name}` }, run, toggle, edit, remove);
  const element = h("li.card.padded.schedule", { "aria-label": name, tabindex: -1 },
    about, details.element, actions, error);

  function showState(schedule) {
    ({ state } = schedule);
    toggle.textContent = state === "paused" ? "Resume" : "Pause";
    toggle.hidden = state === "done" || state === "damaged";
    run.hidden = edit.hidden = details.element.hidden = state === "damaged";
  }

  return { element, update: (schedule) => (drawAbout(schedule), showState(schedule)) };
}

function describe(schedule, home) {
  const { name, text, session, next, last } = schedule;
  const [kind, label] = STATES[schedule.state] ?? [];
  const place = session ? `session ${session}` : (schedule.project || schedule.cwd) && placeOf(schedule, home);
  const fact = (term, ...value) => [h("dt.dim", {}, term), h("dd", {}, value)];
  return [
    h(".name", {}, h("h2", {}, name), label && h(`span.badge.${kind}`, {}, label)),
    h("p.dim", {}, facts(whenOf(schedule), place, providerName(schedule.provider))),
    text && h("p.gist", {}, exact(text)),
    schedule.state !== "damaged" && h("dl", {},
      next.length && fact("Next", moment(next[0])),
      fact("Last", last ? runLine(last) : "It has not run yet.")),
    schedule.error && h("p.error", {}, exact(schedule.error)),
  ];
}

// The request's id is kept until the daemon has answered, so no repeat of it starts a second run.
async function runOnce(name, signal) {
  const key = `run ${name}`;
  const earlier = recall(key);
  const id = earlier ?? newId();
  keep(key, id);
  const request = () => call("POST", `${schedulePath(name, "run")}?compare=true`, { id });
  const patience = AbortSignal.any([signal, AbortSignal.timeout(1000 * RETRY_SECONDS)]);
  const run = await patiently(request, patience).catch((error) => {
    if (error.name !== "TimeoutError") throw error;
    throw Object.assign(new Error("The daemon did not answer. Trying again starts no second run."), { passing: true });
  });
  keep(key, null);
  if (earlier && run.replayed) toast(`Your earlier request had started ${name}, so it was not started again.`);
  else if (run.status === "skipped") toast(`${name} was not started, since its last run has not ended.`);
  else toast(run.status === "failed" ? `The run of ${name} failed: ${exact(run.cause)}` : `Started ${name}.`);
}

function askToRemove(name) {
  return askFirst({
    title: `Remove ${name}?`,
    body: h("p", {}, "It will not run again. Its sessions stay, and a run that has begun goes on."),
    confirm: "Remove",
    isDangerous: true,
    async action() {
      await call("DELETE", schedulePath(name)).catch((error) => {
        if (error.code !== "not_found") throw error;
      });
      toast(`Removed ${name}.`);
      return true;
    },
  });
}
