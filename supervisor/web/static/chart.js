// Tokens by day, for the last two weeks.

import { get } from "./api.js";
import { h } from "./dom.js";
import { count, dollars, facts } from "./format.js";

const DAYS = 14;
const tokens = (row) => row.total_tokens;

export async function usageChart() {
  const { rows } = await get("/v1/usage", { by: "day", since: `${DAYS - 1}d` });
  const title = h("h2", {}, `Usage in ${DAYS} days`);
  const most = Math.max(0, ...rows.map(tokens));
  if (!most) return [title, h("p.dim", {}, "No tokens have been used.")];

  const days = Array.from({ length: DAYS }, (_, index) => {
    const day = new Date();
    day.setDate(day.getDate() - (DAYS - 1 - index));
    return day;
  });
  const name = (day) => day.toLocaleDateString([], { month: "short", day: "numeric" });
  const bars = days.map((day) => {
    const row = rows.find(({ key }) => key === day.toLocaleDateString("sv")); // Swedish dates are ISO's
    const label = `${name(day)}: ${row ? total([row]) : "nothing"}`;
    const bar = h("span", { role: "img", title: label, "aria-label": label });
    bar.style.height = `${row ? (100 * tokens(row)) / most : 0}%`;
    return bar;
  });
  const axis = h(".axis.dim", {}, h("span", {}, name(days[0])), h("span", {}, "today"));
  return [title, h("p.dim", {}, total(rows)), h(".bars", {}, bars), axis];
}

function total(rows) {
  const sum = (value) => rows.reduce((so, row) => so + value(row), 0);
  const priced = rows.some((row) => row.cost_usd != null);
  const known = priced ? dollars(sum((row) => row.cost_usd ?? 0)) : "cost unknown";
  const isPartial = priced && sum((row) => row.unpriced_turns);
  return facts(`${count(sum(tokens))} tokens`, isPartial ? `at least ${known}` : known);
}
