// What has happened while a person was away.

import { errorLine, fill, h, options } from "../shared/dom.js";
import { capital, facts } from "../shared/format.js";
import { silenceNotice } from "../shared/hosts.js";
import { noteInAddress, redrawPage } from "../shared/routes.js";
import { watchReport } from "./source.js";
import { stageGroups } from "./tasks.js";

const PERIODS = [["12h", "Last 12 hours"], ["24h", "Last 24 hours"], ["72h", "Last 3 days"], ["168h", "Last 7 days"]];
const PARTIAL = "This is partial: there are more sessions, or their cost is still being counted.";

// The top of the report and of the board. `draw` is given the tasks.
export function reportFrame({ query, signal, setTitle }, title, usual, draw) {
  setTitle(title);
  const since = query.since ?? usual;
  const choices = PERIODS.some(([value]) => value === since) ? PERIODS : [...PERIODS, [since, `Since ${since}`]];
  const onchange = () => (noteInAddress({ since: period.value }), redrawPage());
  const period = h("select", { "aria-label": "Period", onchange }, options(choices));
  period.value = since;
  const [summary, partial, error] = [h("p.dim", {}, "Looking…"), h("p.partial"), errorLine()];
  function show({ headline, cost, tasks, is_partial: isPartial, silent }) {
    [summary.textContent, error.textContent] = [facts(capital(headline), cost), ""];
    partial.textContent = facts(isPartial && PARTIAL, silenceNotice(silent));
    draw(tasks);
  }
  watchReport(since, signal, show, ({ message }) => (error.textContent = message));
  return [h("header", {}, h("h1", {}, title), period, summary), partial, error];
}

export async function showReport(page) {
  const groups = h(".stages");
  fill(page.view, h(".sheet.report", {}, reportFrame(page, "Report", "24h", stageGroups(groups, "h2")), groups));
}

// One line for the first page. Its height is fixed, so that no row moves when it fills.
export function reportLine(signal) {
  const element = h("a.report-line", { href: "#/report" }, "Last 24 hours");
  const show = ({ headline }) => (element.textContent = `Last 24 hours: ${headline}`);
  watchReport("24h", signal, show, () => (element.textContent = "Last 24 hours"));
  return element;
}
