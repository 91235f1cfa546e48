// What was used in the last so many days, as the viewer's calendar counts them.

import { get, pause } from "./api.js";
import { count, dollars, facts, plural, viewerZone } from "./format.js";
import { silenceNotice } from "./hosts.js";
import { news, watch } from "./streams.js";

const REST_SECONDS = 1; // However many turns end, the figures are read at most this often.
const SUMMED = [
  "turns", "unpriced_turns", "total_tokens", "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens",
];

// Calls `show` now, whenever a turn has ended, and at midnight.
// It is given `{ since, days, rows, total, isOfFleet, notice }`.
// `days` has a row for each day, and `rows` those of each further grouping. `notice` says that they are partial.
export function watchSpending({ length, groupings = [], signal, show, onError }) {
  let midnight;
  async function refresh() {
    const dates = lastDates(length);
    const period = { since: dates[0], until: dates.at(-1), tz: viewerZone };
    const ask = (by) => get("/v1/usage", { by, ...period, all_hosts: true }, { signal });
    const reports = await Promise.all(["day", ...groupings].map(ask));
    const [byDay, ...others] = reports.map((report) => report.rows);
    const indexing = reports.find((report) => report.indexing)?.indexing;
    const partial =
      indexing && `These figures are partial: ${indexing.done} of ${indexing.total} sessions are counted.`;
    show({
      since: period.since,
      days: dates.map((key) => byDay.find((row) => row.key === key) ?? { ...sum([]), key }),
      rows: Object.fromEntries(groupings.map((by, index) => [by, others[index]])),
      total: sum(byDay),
      isOfFleet: "silent" in reports[0],
      notice: facts(partial, silenceNotice(reports[0].silent)),
    });
    clearTimeout(midnight);
    midnight = setTimeout(again, new Date().setHours(24, 0, 0, 0) - Date.now());
    if (indexing) again(); // Each request waits while the daemon counts some more.
    else await pause(1000 * REST_SECONDS);
  }
  const again = watch(signal, () => false, refresh, onError);
  news.addEventListener("turn_ended", again, { signal });
}

function lastDates(length) {
  const now = new Date();
  const daysAgo = (days) => new Date(Date.UTC(now.getFullYear(), now.getMonth(), now.getDate() - days));
  return Array.from({ length }, (_, index) => daysAgo(length - 1 - index).toISOString().slice(0, 10));
}

function sum(rows) {
  const of = (field) => rows.reduce((so, row) => so + (row[field] ?? 0), 0);
  const cost = rows.some((row) => row.cost_usd != null) ? of("cost_usd") : null;
  return { ...Object.fromEntries(SUMMED.map((field) => [field, of(field)])), cost_usd: cost };
}

const dayFormat = new Intl.DateTimeFormat([], { weekday: "short", month: "short", day: "numeric", timeZone: "UTC" });
export const dayName = (key) => dayFormat.format(new Date(key));

// A cost that a CLI did not report is never taken for zero.
export function costOf({ cost_usd: cost, unpriced_turns: unpriced }) {
  return cost == null ? "unknown" : `${unpriced ? "at least " : ""}${dollars(cost)}`;
}

export function inBrief(row) {
  if (!row.turns) return "No turns";
  const cost = row.cost_usd == null ? "cost unknown" : costOf(row);
  return facts(plural(row.turns, "turn"), `${count(row.total_tokens)} tokens`, cost);
}
