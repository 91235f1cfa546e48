// All sessions, with those that need a person first, and the form for a new one.

import { button } from "../shared/actions.js";
import { get, patiently, pause } from "../shared/api.js";
import { browsersLink } from "../frame/browsers.js";
import { usageCard } from "../shared/chart.js";
import { fill, h } from "../shared/dom.js";
import { chosenQuery, filterBar } from "./filters.js";
import { hostsCard, lettersCard } from "../shared/fleet-card.js";
import { facts } from "../shared/format.js";
import { otherHosts } from "../shared/hosts.js";
import { lastSeenList } from "./last-seen.js";
import { newSessionForm } from "./new-session.js";
import { repairsCard } from "./repairs.js";
import { searchResults } from "./search.js";
import { sessionList } from "./session-list.js";
import { watch } from "../shared/streams.js";

const STATUS_SECONDS = 1; // However much changes, the daemon is asked for its status at most this often.

export async function showOverview({ view, signal }) {
  const ask = (path) => patiently(() => get(path, {}, { signal }), signal);
  const [status, folders, { isControl, hosts }] =
    await Promise.all([ask("/v1/status"), ask("/v1/folders"), patiently(() => otherHosts(signal), signal)]);
  const [found, results, summary] = [h(".found-sessions"), h("div"), h("p.dim")];
  const list = sessionList(found, folders.home, signal);
  const [form, repairs] = [newSessionForm(folders, hosts, signal), repairsCard(signal)];
  const heading = h(".heading", {},
    h("h1", {}, "Sessions"), repairs.badge, button("button.to-form", "New session", form.open), summary);
  const filters = filterBar(status, folders, hosts, find, signal);
  // The second click of a double click on a button may meet a link that has just taken its place.
  found.addEventListener("click", (event) => event.detail > 1 && event.preventDefault());
  fill(found, isControl && lettersCard(signal), list.element, results, isControl && lastSeenList(signal));
  const side = h("aside", {},
    form.element, isControl && hostsCard(signal), repairs.element, usageCard(signal), browsersLink());
  fill(view, h(".overview", {}, heading, filters, found, side));

  let finding = null;
  async function find() {
    finding?.abort();
    const own = AbortSignal.any([signal, (finding = new AbortController()).signal]);
    const query = chosenQuery();
    fill(results);
    await list.show(query, own); // The hits wait for this, or it would push them down.
    if (query.q && !own.aborted) fill(results, searchResults(query, folders.home, own));
  }

  function describe({ counts, max_agents: most, repairs: made, unseen_repairs: unseen }) {
    const queued = counts.queued && `${counts.queued} queued`;
    const agents = `${counts.agents} of ${most} agents`;
    const total = `${counts.sessions.toLocaleString()} ${isControl ? "on this host" : "in all"}`;
    summary.textContent = facts(total, agents, queued);
    return repairs.update(unseen, made.filter(({ routine }) => routine).length);
  }

  async function refresh() {
    await describe(await get("/v1/status", {}, { signal }));
    await pause(1000 * STATUS_SECONDS);
  }

  find();
  watch(signal, ({ sessions }) => sessions.length, refresh, (failure) => (summary.textContent = failure.message));
}
