// Starts a pasted list of tasks. A line leaves the list once its task has started, so none starts twice.

import { perform, toast } from "../shared/actions.js";
import { call, get, newId, patiently, sessionPath } from "../shared/api.js";
import { errorLine, h, labelled, options, redrawer } from "../shared/dom.js";
import { plural } from "../shared/format.js";
import { keep, keptField, literalField, recall } from "../shared/kept.js";
import { newSessionId } from "../overview/starter.js";
import { APPROVALS } from "../schedules/text.js";
import { workPicker } from "../shared/work-picker.js";

const MOST_TASKS = 200;
const SECONDS = 300; // A large worktree takes a while to check out.
const MARKER = /^\s*(?:[-*•]|\d+[.)])(?:\s+\[ ?\])?(?:\s+|$)/;
const HEADING = /^(?:#+\s|[-*_=]{3,}\s*(?:\n|$))/;
const TICKED = /^(?:[-*•]|\d+[.)])\s+\[x\]/i;
const [TEXT, ATTEMPT, LAST] = ["backlog text", "backlog attempt", "backlog last"];

// A task is a line with those that are indented under it. Headings, rules and ticked items are none.
function blocksIn(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  const margin = Math.min(...lines.map((line) => line.search(/\S/)));
  return lines.map((line) => line.slice(margin)).join("\n").split(/\n(?=\S)/)
    .flatMap((block) => (HEADING.test(block) ? blocksIn(block.replace(/.*/, "")) : [block]))
    .filter((block) => wordsOf(block) && !TICKED.test(block));
}

function wordsOf(block) {
  const margin = /\n[ \t]*/.exec(block)?.[0] ?? "\n";
  return block.replaceAll(margin, "\n").replace(MARKER, "").trim();
}

export function backlogForm(folders, signal) {
  const text = keptField(TEXT, h("textarea", { rows: 5, placeholder: "One task on each line, in their order" }));
  const work = workPicker({ folders, hosts: [], key: "backlog", signal, needsWorktree: true });
  const check = literalField("backlog check", { placeholder: "The project's own, if it has one", maxlength: 10_000 });
  const tick = (key) => keptField(`backlog ${key}`, h("input", { type: "checkbox" }));
  const approvals = keptField("backlog approvals", h("select", {}, options(APPROVALS)));
  const [lands, isChain] = [tick("lands"), tick("chain")];
  const [start, error] = [h("button.primary"), errorLine()];
  const order = taskOrder((blocks) => (leave(blocks), count()), () => blocksIn(text.value));
  const count = () => (order.draw(), (start.textContent = `Start ${plural(blocksIn(text.value).length, "task")}`));
  const fields = h("fieldset", {}, labelled("Tasks", text), order.element, work.element,
    labelled("Requests for approval", approvals), labelled("Check command", check),
    h("label.tick", {}, isChain, "Each begins from the work of the one before"),
    h("label.tick", {}, lands, "Land each once it has passed"));
  const onsubmit = (event) => (event.preventDefault(), perform(start, error, startAll));

  async function startAll() {
    const tasks = blocksIn(text.value);
    if (!tasks.length) throw new Error("Write at least one task.");
    if (tasks.length > MOST_TASKS) throw new Error(`A list can have at most ${MOST_TASKS} tasks.`);
    start.focus();
    fields.disabled = true;
    try {
      for (const [index, task] of tasks.entries()) {
        start.textContent = `Starting ${index + 1} of ${tasks.length}; stay on this page`;
        await startOne(wordsOf(task));
        leave(tasks.slice(index + 1));
        signal.throwIfAborted(); // Another page may now show the rest, and start it too.
      }
    } finally {
      fields.disabled = false;
      count();
      if (!text.value) keep(LAST, null);
      else if (signal.aborted) toast(h("a", { href: "#/board" }, "Some of your tasks"), " have not started.");
    }
    element.open = false;
    element.firstChild.focus();
    toast(`Started ${plural(tasks.length, "task")}.`);
  }

  const leave = (blocks) => keep(TEXT, { value: (text.value = blocks.join("\n")) });

  // A reload may have come between a start and its answer.
  async function settleAttempt() {
    const { task, ids: [id] = [] } = recall(ATTEMPT) ?? {};
    const [first = "", ...rest] = blocksIn(text.value);
    if (task !== wordsOf(first) || !(await get(sessionPath(id), {}, { signal }).catch(() => null))?.title) return;
    if (fields.disabled || blocksIn(text.value)[0] !== first) return;
    leave(blocksIn(text.value).slice(1));
    keep(ATTEMPT, null);
    keep(LAST, rest.length ? id : null);
    count();
  }

  // The ids are kept until the daemon has answered, so a reload repeats the very same request.
  async function startOne(task) {
    const earlier = recall(ATTEMPT);
    const [id, messageId] = earlier?.task === task ? earlier.ids : [newSessionId(), newId()];
    keep(ATTEMPT, { task, ids: [id, messageId] });
    const after = isChain.checked && recall(LAST) ? [recall(LAST)] : [];
    const settings = { ...work.value().settings, approvals: approvals.value || null };
    const session = { ...work.value(), host: undefined, id, after, settings };
    const until = check.value.trim() ? { command: check.value.trim() } : null;
    const message = { id: messageId, text: task, source: "web", until, land: lands.checked };
    await patiently(() => call("POST", "/v1/start", { session, message }, { seconds: SECONDS }), signal);
    keep(ATTEMPT, null);
    keep(LAST, id);
  }

  text.addEventListener("input", () => (count(), text.value || keep(LAST, null)));
  count();
  const form = h("form.padded", { "aria-label": "New tasks", onsubmit }, fields, error, start);
  const element = h("details.card.backlog", { open: Boolean(text.value) }, h("summary", {}, "Add tasks"), form);
  settleAttempt();
  return element;
}

// The tasks as they will start. Moving one rewrites the text, which stays the only copy.
function taskOrder(onMove, blocksNow) {
  const list = h("ol");
  const element = h("details.order", { ontoggle: draw }, h("summary", {}, "See and change the order"), list);
  const drawRows = redrawer(list, (tasks) => tasks.map((task, index) =>
    h("li", {}, h("span", {}, `${index + 1}. ${task}`), mover(task, index, -1), mover(task, index, 1))));

  function mover(task, index, step) {
    const [mark, way] = step < 0 ? ["↑", "Earlier"] : ["↓", "Later"];
    function move() {
      const blocks = blocksNow();
      if (!blocks[index + step]) return;
      onMove(blocks.with(index, blocks[index + step]).with(index + step, blocks[index]));
      list.querySelector(`[data-key="${way}${index + step}"]`)?.focus();
    }
    const named = { "aria-label": `${way}: ${task}`, "data-key": way + index };
    return h("button", { type: "button", onclick: move, ...named }, mark);
  }

  function draw() {
    const blocks = blocksNow().slice(0, MOST_TASKS);
    element.hidden = blocks.length < 2;
    drawRows(element.open ? blocks.map((block) => wordsOf(block).slice(0, 200).split("\n")[0]) : []);
  }
  return { element, draw };
}
