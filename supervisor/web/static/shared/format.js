// Numbers, times and commands, as people read them.

import { hostOf, onHost } from "./hosts.js";

const STATES = { waiting: "Needs you", running: "Running", queued: "Queued" };
export const OUTCOMES = {
  answered: ["idle", "Finished"],
  failed: ["failed", "Failed"],
  interrupted: ["failed", "Interrupted"],
  cancelled: ["idle", "Cancelled"],
};
// The other stages are told by the state or the outcome, which say more.
const STAGES = {
  blocked: ["queued", "Blocked"],
  "needs you": ["waiting", "Needs you"],
  ready: ["idle", "Ready"],
  "queued to land": ["queued", "Queued to land"],
  "in review": ["idle", "In review"],
  landed: ["idle", "Landed"],
  "no changes": ["idle", "No changes"],
};
const PATH_CHARS = 20;
const compact = new Intl.NumberFormat(undefined, { notation: "compact" });

export const viewerZone = Intl.DateTimeFormat().resolvedOptions().timeZone;
export const facts = (...parts) => parts.filter(Boolean).join(" · ");
export const count = (number) => compact.format(number);
export const plural = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
export const dollars = (amount) => `$${amount.toFixed(amount && amount < 0.1 ? 4 : 2)}`;
export const providerName = (provider) => provider?.split("/").at(-1); // from "type/name"
export const clock = (ts) => new Date(ts).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

// The kind of badge that a session gets, and its words.
export function state(session) {
  const { checking, place } = session;
  if (session.error) return ["failed", "Faulty"];
  if (session.paused) return ["queued", "Paused"];
  if (session.held && session.state === "idle") return ["failed", "Held"];
  if (session.handed_off) return ["queued", "Handed off"];
  if (session.state === "running" && checking) return ["running", `Check ${checking.round} of ${checking.rounds}`];
  const stage = (session.branch || session.stage === "blocked") && STAGES[session.stage];
  if (stage && (stage[0] !== "idle" || !session.background.length)) return stage;
  if (session.state !== "idle") return [session.state, STATES[session.state] + (place ? ` #${place}` : "")];
  if (session.background.length) return ["running", "Background work"];
  return OUTCOMES[session.last_status] ?? ["idle", "Idle"];
}

// It says why the work waits, or why its landing or its pull request has stopped.
export function hindrance({ blocked, landing, pull_request: pull }) {
  const hasFailed = landing && !landing.is_under_way && ["needs you", "failed", "blocked"].includes(landing.stage);
  return blocked || (hasFailed && `not landed: ${landing.detail}`) || (pull?.state !== "merged" && pull?.detail);
}

// An id that a person chose can stand for a title, but a generated one says nothing.
export const titleOf = ({ title, id }) => exact(title || (/^[0-9a-f]{12}$/.test(id) ? "Empty session" : id));

// A worktree's own path is in the state directory, and tells a person nothing.
export const folderOf = (session) => session.repository || session.cwd;
export const fromHome = (path, home) =>
  (home && `${path}/`.startsWith(`${home}/`) ? `~${path.slice(home.length)}` : path);
export function placeOf(session, home) {
  const host = session.host ?? hostOf(session.id ?? "");
  return onHost(host, session.project || shortPath(folderOf(session), home));
}

const foldersByName = new Map(); // These are all the folders that have been shown, by their last part.

// Call it with the folders of a list before any is shortened, so that no two of them read alike.
export function noteFolders(paths) {
  for (const path of paths.filter(Boolean)) {
    const name = path.split("/").at(-1);
    foldersByName.set(name, (foldersByName.get(name) ?? new Set()).add(path));
  }
}

// The end of a path is kept, and so is each part that first tells it from another with that end.
export function shortPath(path, home) {
  const partsOf = (whole) => exact(fromHome(whole, home)).split("/").reverse();
  const parts = partsOf(path);
  let end = parts.length;
  while (end > 1 && parts.slice(0, end).join("/").length > PATH_CHARS) end--;
  const namesakes = [...(foldersByName.get(path.split("/").at(-1)) ?? [])].map(partsOf);
  const telling = new Set(namesakes.map((other) => parts.findIndex((part, at) => part !== other[at])));
  const shown = parts.map((part, at) => (at < end || telling.has(at) ? part : "…"));
  return shown.filter((part, at) => part !== "…" || shown[at + 1] !== "…").reverse().join("/");
}

export const work = ({ kind, subject }) => exact(subject ? `${kind}: ${subject}` : kind);

// Of a turn or a session.
export function cost({ usage, total_tokens: tokens }) {
  if (!usage) return "";
  return usage.cost_usd == null ? `${count(tokens)} tokens` : dollars(usage.cost_usd);
}

export function age(ts) {
  const seconds = ts ? (Date.now() - new Date(ts)) / 1000 : NaN;
  for (const [unit, length] of [["d", 86400], ["h", 3600], ["m", 60]]) {
    if (seconds >= length) return `${Math.floor(seconds / length)}${unit} ago`;
  }
  return ts ? "just now" : "";
}

export function duration(from, to) {
  const seconds = (new Date(to) - new Date(from)) / 1000;
  if (!(seconds >= 0)) return "";
  if (seconds < 1) return `${Math.round(1000 * seconds)} ms`;
  return seconds < 90 ? `${seconds.toFixed(1)} s` : `${Math.round(seconds / 60)} min`;
}

// Characters that would hide or reorder part of a command are spelt out.
export function exact(text) {
  const hidden = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
  return text.replace(hidden, (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

export const capital = (text) => text[0].toUpperCase() + text.slice(1);
export const settingLabel = (name) => capital(name.replaceAll("_", " "));
export function settingValue(value) {
  if (Array.isArray(value)) return value.join(", ");
  return typeof value === "boolean" ? (value ? "on" : "off") : value;
}
