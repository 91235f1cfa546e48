// What has happened while a person was away.

import { browsersLink } from "../frame/browsers.js";
import { errorLine, fill, h, options } from "../shared/dom.js";
import { capital, facts } from "../shared/format.js";
import { silenceNotice } from "../shared/hosts.js";
import { noteInAddress, redrawPage } from "../shared/routes.js";
import { watchReport } from "./source.js";
import { stageGroups } from "./tasks.js";

const PERIODS = [["12h", "Last 12 hours"], ["24h", "Last 24 hours"], ["72h", "Last 3 days"], ["168h", "Last 7 days"]];

// The top of the report and of the board. `draw` is given the tasks.
export function reportFrame({ query, signal, setTitle }, title, usual, draw) {
  setTitle(title);
  const since = query.since ?? usual;
  const choices = PERIODS.some(([value]) => value === since) ? PERIODS : [...PERIODS, [since, `Since ${since}`]];
  const onchange = () => (noteInAddress({ since: period.value }), redrawPage());
  const period = h("select", { "aria-label": "Period", onchange }, options(choices));
  period.value = since;
  const [summary, partial, error] = [h("p.dim", {}, "Looking…"), h("p.partial"), errorLine()];
  function show({ headline, cost, tasks, gap, silent }) {
    [summary.textContent, error.textContent] = [facts(capital(headline), cost), ""];
    partial.textContent = facts(gap, silenceNotice(silent));
    draw(tasks);
  }
  watchReport(since, signal, show, ({ message }) => (error.textContent = message));
  return [h("header", {}, h("h1", {}, title), period, summary), partial, error];
}

export async function showReport(page) {
  const groups = h(".stages");
  const ways = h(".actions.ways-on", {},
    h("a", { href: "#/board" }, "Add tasks"), h("a", { href: "#/" }, "Start a session"), browsersLink());
  fill(page.view, h(".sheet.report", {}, reportFrame(page, "Report", "24h", stageGroups(groups, "h2")), groups, ways));
}
