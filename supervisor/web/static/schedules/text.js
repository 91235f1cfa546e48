// How schedules and their runs read.

import { exact, OUTCOMES as ENDINGS, viewerZone } from "../shared/format.js";

export const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60], ["second", 1]];
const OUTCOMES = {
  starting: ["running", "Starting"],
  running: ["running", "Running"],
  waiting: ["waiting", "Needs you"],
  held: ["failed", "Held"],
  ...ENDINGS,
  skipped: ["idle", "Skipped"],
  missed: ["waiting", "Missed"],
};

export const schedulePath = (name, ...parts) => ["/v1/schedules", encodeURIComponent(name), ...parts].join("/");

// The kind of badge that a run gets, and its words.
export function outcomeOf({ status, count, cause }) {
  if (status === "running" && cause) return ["queued", "Waits for its host"];
  const [kind, label] = OUTCOMES[status] ?? ["idle", status];
  return [kind, count > 1 ? `${label} ${count.toLocaleString()} times` : label];
}

// It is in the viewer's zone, unless another is given. The year is there only if it is not this one.
export function moment(ts, timeZone) {
  const date = new Date(ts);
  return date.toLocaleString([], {
    weekday: "short", month: "short", day: "numeric", hour: "numeric", minute: "2-digit",
    year: date.getFullYear() === new Date().getFullYear() ? undefined : "numeric",
    timeZone,
    timeZoneName: timeZone && "short",
  });
}

export function interval(seconds) {
  const [unit, length] = UNITS.find(([, size]) => seconds % size === 0) ?? UNITS.at(-1);
  return `${seconds / length} ${unit}${seconds === length ? "" : "s"}`;
}

export function whenOf({ cron, every, at, tz }) {
  if (every) return `Every ${interval(every).replace(/^1 /, "")}`;
  if (at) return `Once, ${moment(at)}`;
  return cron ? `Cron ${exact(cron)}${tz === viewerZone ? "" : ` in ${tz}`}` : "";
}

export const APPROVALS = [
  ["", "As configured"], ["ask", "Wait for me"], ["allow", "Allow all"], ["deny", "Deny all"],
];
