// Every session at a glance, with those that need a person first.

import { get, patiently } from "./api.js";
import { usageChart } from "./chart.js";
import { empty, fill, h, redrawer } from "./dom.js";
import { age, cost, facts, providerName, startedBy, state, work } from "./format.js";
import { newSessionForm } from "./new-session.js";
import { searchBox } from "./search.js";
import { watch } from "./streams.js";

const PAGE = 50;
const MOST = 1000;

export async function showOverview({ view, signal }) {
  const status = await patiently(() => get("/v1/status"), signal);
  const [list, results, summary, repairs] = [h(".card.list"), h(".results"), h("p.dim"), h("section")];
  const chart = h("section.card.padded");
  const more = h("button", { hidden: true, onclick: () => ((limit += PAGE), refresh()) }, "Show more");
  const sessions = h(".sessions", {}, list, more);
  const search = searchBox(results, (isActive) => (sessions.hidden = isActive));
  const side = h("aside", {}, newSessionForm(status), chart, repairs);
  const toForm = h("button.to-form", { onclick: () => side.querySelector("textarea").focus() }, "New");
  const heading = h(".heading", {}, h("div", {}, h("h1", {}, "Sessions"), summary), toForm, search);
  fill(view, h(".overview", {}, h("section", {}, heading, results, sessions), side));

  const drawList = redrawer(list, (rows) =>
    rows.length ? rows.map(row) : empty("No sessions yet", "Start one here, or with longwatch ask."));
  const drawRepairs = redrawer(repairs, repairsCard);
  let limit = PAGE;

  async function refresh() {
    const [now, recent, ...busy] = await Promise.all([
      get("/v1/status"),
      get("/v1/sessions", { order: "recent", limit }),
      ...["waiting", "running", "queued"].map((wanted) => get("/v1/sessions", { state: wanted })),
    ]);
    const ordered = new Map([...busy, recent].flatMap((page) => page.sessions).map((s) => [s.id, s]));
    drawList([...ordered.values()].map(describe));
    more.hidden = !recent.next || limit >= MOST;
    const { counts } = now;
    const agents = `${counts.agents} of ${now.max_agents} agents`;
    summary.textContent = facts(`${counts.sessions} in all`, agents, counts.queued && `${counts.queued} queued`);
    drawRepairs(now.repairs);
  }

  const showFailure = (failure) => (summary.textContent = failure.message);
  watch(signal, (changed) => changed.sessions.length, refresh, showFailure);
  watch(signal, (changed) => changed.sessions.length, async () => fill(chart, await usageChart()), showFailure);
}

function describe(session) {
  const about = facts(session.project, providerName(session.provider), session.source, startedBy(session), ...session.background.slice(0, 3).map(work));
  return {
    id: session.id,
    title: session.title || session.id,
    state: state(session),
    detail: session.error || session.blocked || about,
    cost: cost(session),
    age: age(session.last_active),
  };
}

function row(item) {
  const [kind, label] = item.state;
  return h(
    `a.row.is-${kind}`,
    { href: `#/s/${item.id}`, "data-key": item.id },
    h("span.line", {}, h("span.title", {}, item.title), h(`span.badge.${kind}`, {}, label)),
    h("span.line.dim", {}, h("span", {}, item.detail), h("span", {}, facts(item.cost, item.age))),
  );
}

function repairsCard(repairs) {
  const items = repairs.slice(-50).reverse().map(({ session, fault, action }) =>
    h("li", {}, session && [h("a", { href: `#/s/${session}` }, session), ": "], `${fault}; ${action}.`));
  const body = items.length ? h("ul.repairs", {}, items) : h("p.dim", {}, "Nothing has needed repair.");
  return h(".card.padded", {}, h("h2", {}, "Repairs since start-up"), body);
}
