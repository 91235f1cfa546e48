// The tasks of a report in groups by stage, each with the one action that moves it on.

import { actionButton, button } from "../shared/actions.js";
import { errorLine, h, keyedList, redrawer } from "../shared/dom.js";
import { age, capital, exact, facts, placeOf } from "../shared/format.js";
import { link, sessionLink } from "../shared/routes.js";
import { holder } from "../shared/steady.js";
import { resume, retry } from "../shared/work-actions.js";
import { totalsText, worded } from "../shared/work-facts.js";

const FIRST_SHOWN = 10;
const PAGE = 50;

// It returns a function that is given the tasks, in the report's order.
export function stageGroups(container, heading) {
  const draw = keyedList(container, ([stage]) => stage, ([stage]) => stageGroup(stage, heading));
  const hold = holder(container);
  let order = null;
  return (tasks) => {
    const before = order;
    order = tasks.map(({ session, stage }) => session + stage).join();
    draw([...Map.groupBy(tasks, ({ stage }) => stage)]);
    if (before !== null && before !== order) hold(); // Another button may be under the pointer now.
  };
}

function stageGroup(stage, heading) {
  let [tasks, limit] = [[], FIRST_SHOWN];
  const [list, tally] = [h("ul.card.list"), h("span.dim")];
  const more = button("button", "Show more", () => ((limit += PAGE), update([stage, tasks])));
  const drawRows = keyedList(list, ({ session }) => session, taskRow);
  function update([, latest]) {
    tasks = latest;
    drawRows(tasks.slice(0, limit));
    [tally.textContent, more.hidden] = [tasks.length.toLocaleString(), tasks.length <= limit];
  }
  const header = h("header", {}, h(heading, {}, capital(stage)), tally);
  return { element: h(".group", { role: "group", "aria-label": capital(stage) }, header, list, more), update };
}

function taskRow() {
  const element = h("li.task");
  const draw = redrawer(element, (task) => {
    const error = errorLine();
    const after = task.after.map((id, index) =>
      [index ? ", " : " · after ", h("a", { href: sessionLink(id) }, exact(task.after_titles[index]))]);
    const place = placeOf({ id: task.session, project: task.project, cwd: task.folder });
    const pull = /^https?:/.test(task.pull_url) &&
      h("a", { href: task.pull_url, rel: "noopener noreferrer" }, "Pull request");
    return [
      h("div", {},
        h("a.title", { href: sessionLink(task.session), "data-key": "title" }, exact(task.title)),
        h("p.dim", {}, facts(place, task.age, task.changes && totalsText(task.changes)), after),
        task.detail && h("p.why", {}, worded(exact(task.detail)), " ", pull),
        error),
      action(task, error),
    ];
  });
  return { element, update: (task) => draw({ ...task, age: age(task.last_active) }) };
}

function action({ action: name, session: id, title }, error) {
  const named = (label) => ({ "aria-label": `${label}: ${title}`, "data-key": "action" });
  const goTo = (label, href) => h("a.step", { href, ...named(label) }, label);
  switch (name) {
    case "decide": return goTo("Decide", link(["requests"]));
    case "review": return goTo("Review", link(["s", id, "changes"]));
    case "open": return goTo("Open", sessionLink(id));
    case "retry": return button("button", "Retry…", () => retry({ id }), named("Retry"));
    case "resume": return actionButton("button", "Try now", error, () => resume(id), named("Try now"));
    default: return null;
  }
}
