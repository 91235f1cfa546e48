// Each project's work by stage, and a form for a list of new tasks.

import { get, patiently } from "../shared/api.js";
import { backlogForm } from "./backlog.js";
import { fill, h, keyedList } from "../shared/dom.js";
import { exact, fromHome } from "../shared/format.js";
import { hostOf, onHost } from "../shared/hosts.js";
import { reportFrame } from "./page.js";
import { stageGroups } from "./tasks.js";

const ROWS_AT_FIRST = 200; // A place beyond these starts folded, since drawing more would hold the page up.

export async function showBoard(page) {
  const { view, signal } = page;
  const folders = await patiently(() => get("/v1/folders", {}, { signal }), signal);
  const places = h(".places");
  const placeOf = ({ project, folder, session }) => project || onHost(hostOf(session), fromHome(folder, folders.home));
  let rows = 0;
  const drawPlaces = keyedList(places, ([name]) => name, ([name, tasks]) =>
    place(name, (rows += Math.min(tasks.length, 50)) <= ROWS_AT_FIRST));
  const draw = (tasks) => drawPlaces([...Map.groupBy(tasks, placeOf)].sort(([a], [b]) => a.localeCompare(b)));
  fill(view, h(".sheet.board", {}, reportFrame(page, "Board", "168h", draw), backlogForm(folders, signal), places));
}

function place(name, open) {
  let tasks = [];
  const columns = h(".stages");
  const drawStages = stageGroups(columns, "h3");
  const draw = () => element.open && drawStages(tasks);
  const element = h("details", { open, ontoggle: draw }, h("summary", {}, h("h2", {}, exact(name))), columns);
  return { element, update: ([, latest]) => ((tasks = latest), draw()) };
}
