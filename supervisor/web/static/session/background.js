// What goes on in a session, shown above the conversation: its check, refusals, to-do list and background work.

import { actionButton } from "../shared/actions.js";
import { call, get, sessionPath } from "../shared/api.js";
import { errorLine, h, redrawer } from "../shared/dom.js";
import { exact, work } from "../shared/format.js";
import { link } from "../shared/routes.js";
import { watch } from "../shared/streams.js";
import { checkSteps } from "../shared/turns.js";

const MARKS = { completed: ["✓", "Done"], in_progress: ["→", "Under way"], pending: ["○", "To do"] };

// `update` takes a snapshot, and `take` each of the session's events.
export function goingOn(sessionId, signal, onChange) {
  const parts = [
    checkLine(), refusedHosts(sessionId, signal), todoList(sessionId, signal), backgroundWork(sessionId, onChange),
  ];
  return {
    element: h(".going-on", {}, h(".column", {}, parts.map((part) => part.element))),
    update: (session) => parts.forEach((part) => part.update(session)),
    take: (event) => parts.forEach((part) => part.take?.(event)),
  };
}

// Once it is shown it stays, or the conversation would jump when the check ends.
function checkLine() {
  const element = h("p.check-round");
  let outcome = null;
  const draw = redrawer(element, ({ until, isChecking, step, ended }) => (until ? [
    h("b", {}, `Round ${until.round} of ${until.rounds}`),
    h("span.dim", {}, isChecking ? "checking with" : "then checked with"),
    checkSteps(until, step),
  ] : ended && h("span.dim", {}, ended)));

  function update({ until, checking, step, awaits }) {
    const last = outcome ? `Last check: ${outcome.replaceAll("_", " ")}` : "No check is under way";
    const ended = element.firstChild && last;
    draw({ until: !awaits.length && until, isChecking: Boolean(checking), step, ended });
  }
  return { element, update, take: ({ turn }) => (outcome = turn?.check?.outcome ?? outcome) };
}

function refusedHosts(sessionId, signal) {
  const element = h("p.refusals");
  const draw = redrawer(element, ([first, ...others]) => first && [
    h("span.dim", {}, "Kept from"),
    h("code", {}, exact(first)),
    others.length && h("span.dim", {}, `and ${others.length} more`),
    h("a", { href: link(["s", sessionId, "walls"]) }, "Allow…"),
  ]);
  let isConfined = false;
  async function read() {
    const { refused } = isConfined ? await get(sessionPath(sessionId, "walls"), {}, { signal }) : { refused: [] };
    draw(refused.map(({ host }) => host));
  }
  const refresh = watch(signal, () => false, read, () => {});
  const update = ({ confined }) => (confined || isConfined) && ((isConfined = confined), refresh());
  return { element, update, take: ({ type }) => type === "warning" && refresh() };
}

function todoList(sessionId, signal) {
  const [summary, steps] = [h("summary"), h("ol", { tabindex: 0, "aria-label": "To-do list" })];
  const element = h("details.todos", { hidden: true }, summary, steps);
  const drawSummary = redrawer(summary, ([done, total, next]) =>
    [h("b", {}, `${done} of ${total} done`), h("span.dim", {}, exact(next))]);
  const drawSteps = redrawer(steps, (all) => all.map(({ text, status }) => {
    const [mark, meaning] = MARKS[status];
    return h(`li.${status}`, {}, h("span", { role: "img", "aria-label": meaning }, mark), h("span", {}, exact(text)));
  }));
  const plans = new Set(); // These calls may change the list when they end.
  let [todos, isIdle, agent] = [[], true, null];

  function draw() {
    const left = todos.filter(({ status }) => status !== "completed");
    const next = left.find(({ status }) => status === "in_progress") ?? left[0];
    element.hidden = !todos.length || (isIdle && !left.length);
    drawSummary([todos.length - left.length, todos.length, next?.text ?? ""]);
    drawSteps(todos);
  }

  async function read() {
    ({ todos } = await get(sessionPath(sessionId, "todos"), {}, { signal }));
    draw();
  }
  // The page says why a session cannot be read, so a failure here only takes the list away.
  const refresh = watch(signal, () => false, read, () => ((todos = []), draw()));

  function take(event) {
    if (event.type === "tool_use" && event.description?.kind === "plan") plans.add(event.tool_use_id);
    const hasPlanned = event.type === "tool_result" && plans.delete(event.tool_use_id);
    if (hasPlanned || (todos.length && event.turn)) refresh();
  }

  function update(session) {
    if (agent && agent !== session.agent) refresh();
    if (!agent) session.events.forEach((event) => event.end_at || take(event));
    [isIdle, agent] = [session.state === "idle", session.agent];
    draw();
  }
  return { element, take, update };
}

function backgroundWork(sessionId, onChange) {
  const [element, error] = [h(".background"), errorLine()];
  const stopAll = () => call("POST", sessionPath(sessionId, "interrupt"), { all: true, by: "web" }).then(onChange);
  const title = "Ends the background work, the running turn and the queue";
  const stop = actionButton("button.danger", "Stop all", error, stopAll, { "data-key": "stop-all", title });
  const draw = redrawer(element, (items) => items.length && [
    h("ul.dim", { tabindex: 0, "aria-label": "Background work" }, items.map((item) => h("li", {}, work(item)))),
    stop,
    error,
  ]);
  return { element, update: ({ background }) => draw(background) };
}
