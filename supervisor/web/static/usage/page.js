// Tokens and cost, by project, by model and by day.

import { dayChart, partialNotice } from "../shared/chart.js";
import { errorLine, fill, h, redrawer } from "../shared/dom.js";
import { exact, viewerZone } from "../shared/format.js";
import { limitsCard } from "./limits.js";
import { noteInAddress } from "../shared/routes.js";
import { costOf, dayName, inBrief, watchSpending } from "../shared/spending.js";

const PERIODS = [1, 7, 14, 30, 90];
const USUAL_PERIOD = 30;
// A narrow screen leaves out the kinds of token, and keeps their sum.
const COLUMNS = [
  ["Turns", "turns", ""],
  ["Input", "input_tokens", "kind"],
  ["Output", "output_tokens", "kind"],
  ["Cache read", "cache_read_tokens", "kind"],
  ["Cache write", "cache_write_tokens", "kind"],
  ["Tokens", "total_tokens", ""],
];
const whole = new Intl.NumberFormat();

export async function showUsage({ view, query, signal, setTitle }) {
  setTitle("Usage");
  const options = PERIODS.map((value) => h("option", { value }, value === 1 ? "Today" : `Last ${value} days`));
  const period = h("select", { "aria-label": "Period", onchange: changePeriod }, options);
  period.value = PERIODS.includes(Number(query.days)) ? Number(query.days) : USUAL_PERIOD;
  const [chart, summary, partial, error] = [dayChart(), h("p.dim", {}, "Counting…"), partialNotice(), errorLine()];
  const [chartCard, tables, footnote] = [h(".card.padded", {}, chart.element), h(".tables"), h("p.dim")];
  const figures = h(".figures", { hidden: true }, chartCard, tables, footnote);
  const heading = h("header", {}, h("h1", {}, "Usage"), period, summary);
  fill(view, h(".sheet.usage", {}, heading, limitsCard(signal), partial, error, figures));

  const drawTables = redrawer(tables, ({ days, rows }) => [
    table("Project", largestFirst(rows.project), (key) => exact(key) || "No project"),
    table("Model", largestFirst(rows.model), (key) => exact(key) || "Not reported"),
    table("Day", days.filter((day) => day.turns).reverse(), dayName),
  ]);
  const drawFootnote = redrawer(footnote, ([since, isOfFleet]) => [
    `Days are those of ${viewerZone}, and removed sessions count. In a terminal, the same figures come from `,
    h("code", {}, `longwatch usage --since ${since} --tz ${viewerZone}${isOfFleet ? " --all-hosts" : ""}`),
  ]);

  function show({ since, days, rows, total, isOfFleet, notice }) {
    [summary.textContent, partial.textContent, error.textContent] = [inBrief(total), notice, ""];
    [figures.ariaBusy, figures.hidden, chartCard.hidden] = [null, !total.turns, days.length === 1];
    chart.update(days);
    drawTables({ days, rows });
    drawFootnote([since, isOfFleet]);
  }

  let reading = null;
  function read() {
    reading?.abort();
    reading = new AbortController();
    watchSpending({
      length: Number(period.value),
      groupings: ["project", "model"],
      signal: AbortSignal.any([signal, reading.signal]),
      show,
      onError: ({ message }) => ([summary.textContent, error.textContent, figures.hidden] = ["", message, true]),
    });
  }

  function changePeriod() {
    noteInAddress({ days: period.value });
    [summary.textContent, figures.ariaBusy] = ["Counting…", "true"];
    read();
  }

  read();
}

const largestFirst = (rows) => rows.toSorted((one, other) => other.total_tokens - one.total_tokens);

function table(grouping, rows, nameOf) {
  const head = [[grouping], ...COLUMNS, ["Cost"]]
    .map(([label, , kind = ""]) => h(`th.${kind}`, { scope: "col" }, label));
  const body = rows.map((row) => h("tr", {},
    h("th", { scope: "row" }, nameOf(row.key)),
    COLUMNS.map(([, field, kind]) => h(`td.${kind}`, {}, whole.format(row[field]))),
    h("td", {}, costOf(row))));
  const label = `By ${grouping.toLowerCase()}`;
  return h(".card", {}, h("table", { "aria-label": label }, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)));
}
