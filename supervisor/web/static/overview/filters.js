// The search box and the filters. The address holds them, and the daemon applies them.

import { button } from "../shared/actions.js";
import { h } from "../shared/dom.js";
import { exact, fromHome } from "../shared/format.js";
import { currentPlace, noteInAddress } from "../shared/routes.js";

const TYPING_SECONDS = 0.2;
const NAMES = ["q", "project", "folder", "agent", "outcome"];
// Each has its label, and the daemon's filters for it.
const OUTCOMES = {
  waiting: ["Needs you", { state: "waiting" }],
  new: ["New", { unseen: true }],
  running: ["Running", { state: "running" }],
  queued: ["Queued", { state: "queued" }],
  finished: ["Finished", { outcome: "answered" }],
  failed: ["Failed or interrupted", { failed: true, state: "idle" }],
  archived: ["Archived", { archived: true }],
};

// What the address asks for, as `GET /v1/sessions` takes it. A search looks among the archived sessions too.
export function chosenQuery() {
  const { q, project, folder, agent, outcome } = currentPlace().query;
  const words = q?.trim() && { q: q.trim(), include_archived: true };
  return { project, folder, provider: agent, ...OUTCOMES[outcome]?.[1], ...words };
}

export function filterBar({ providers }, { projects, recent, home }, hosts, onChange, signal) {
  const withOthers = (own, ofHost) => [...new Set([...own, ...hosts.flatMap(ofHost)])].map((name) => [name, name]);
  const { query } = currentPlace();
  let timer;
  function choose(changes, seconds = 0) {
    noteInAddress(changes);
    clear.hidden = !NAMES.some((name) => currentPlace().query[name]);
    clearTimeout(timer);
    timer = setTimeout(() => signal.aborted || onChange(), 1000 * seconds);
  }

  const label = "Search titles, folders and conversations";
  const search = h("input", {
    type: "search", placeholder: "Search", "aria-label": label, maxlength: 1000, value: query.q,
    oninput: () => choose({ q: search.value }, TYPING_SECONDS),
  });
  // Only a folder's name begins with a slash, or is shortened.
  const named = withOthers(projects.map(({ name }) => name), (host) => Object.keys(host.projects));
  const places = [...named, ...recent.map((path) => [path, fromHome(path, home)])];
  const isFolder = (value) => value.startsWith("/");
  const agents = withOthers(providers, (host) => host.agents);
  const selects = [
    select("project or folder", "Project", places, query.project ?? query.folder, (value) =>
      choose({ project: !isFolder(value) && value, folder: isFolder(value) && value })),
    select("agent", "Agent", agents, query.agent, (agent) => choose({ agent })),
    select("outcome", "Outcome", Object.entries(OUTCOMES).map(([name, [words]]) => [name, words]),
      query.outcome in OUTCOMES && query.outcome, (outcome) => choose({ outcome })),
  ];
  const clear = button("button.link", "Clear", () => {
    for (const control of [search, ...selects]) control.value = "";
    selects[0].focus();
    choose(Object.fromEntries(NAMES.map((name) => [name, ""])));
  }, { hidden: !NAMES.some((name) => query[name]) });
  return h(".filters", { role: "search" }, h("div", {}, search, clear), h("div", {}, selects));
}

// What the address names is always among the options, so that no filter applies unseen.
function select(what, name, options, chosen, onChoice) {
  const known = !chosen || options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]];
  const element = h("select", { "aria-label": `Filter by ${what}`, onchange: () => onChoice(element.value) },
    [["", name], ...known].map(([value, label]) => h("option", { value }, exact(label))));
  element.value = chosen || "";
  return element;
}
