// The turns that a search finds.

import { actionButton, perform } from "../shared/actions.js";
import { get } from "../shared/api.js";
import { empty, errorLine, fill, h } from "../shared/dom.js";
import { age, facts, placeOf, titleOf } from "../shared/format.js";
import { sessionLink } from "../shared/routes.js";
import { sessionsNamed } from "./session-source.js";
import { watch } from "../shared/streams.js";

const SPEAKERS = { user: "message", assistant: "answer", system: "notice" };

// `query` is as for the list of sessions.
export function searchResults({ q, ...filters }, home, signal) {
  const [list, note, error] = [h(".card.list", { hidden: true }), h("div", { role: "status" }), errorLine()];
  const more = actionButton("button.more", "Show more", error, load, { hidden: true });
  let after = null;

  async function load() {
    if (list.hidden) fill(note, h("p.dim", {}, "Searching…"));
    try {
      await loadPage();
      more.textContent = "Show more";
    } catch (failure) {
      fill(note);
      Object.assign(more, { hidden: failure.status === 400, textContent: "Try again" });
      throw signal.aborted ? failure : new Error(`The search failed: ${failure.message}`);
    }
  }

  async function loadPage() {
    const { project, provider } = filters;
    const page = await get("/v1/search", { q, project, provider, after, all_hosts: true }, { signal });
    // This gives the titles, and also applies the filters that the index lacks.
    const ids = [...new Set(page.hits.map((found) => found.session))];
    const named = await sessionsNamed(ids, { ...filters, provider: null }, signal);
    const sessions = new Map(named.map((session) => [session.id, session]));
    const hits = page.hits.filter((found) => sessions.has(found.session));
    list.append(...hits.map((found) => hit(found, sessions.get(found.session), q, home)));
    after = page.next;
    if (after && !hits.length) return loadPage();
    [list.hidden, more.hidden] = [!list.children.length, !after];
    const advice = page.indexing ? "The index is still being built, so there may be more." : "Only whole words match.";
    fill(note, list.hidden ? h(".card", {}, empty("Nothing found", advice)) : page.indexing && h("p.dim", {}, advice));
  }

  // A session that is deleted takes its hits along.
  const doubted = new Set();
  const hitsOf = (id) => [...list.children].filter(({ dataset }) => dataset.session === id);
  const doubt = ({ sessions }) => sessions.filter((id) => hitsOf(id).length).map((id) => doubted.add(id)).length;
  watch(signal, doubt, async () => {
    const ids = [...doubted];
    const left = await sessionsNamed(ids, { include_archived: true }, signal);
    for (const id of ids) if (doubted.delete(id) && !left.some((session) => session.id === id)) drop(id);
  }, () => {});

  function drop(id) {
    hitsOf(id).forEach((element) => element.remove());
    if (!list.children.length) (list.hidden = true), fill(note, h(".card", {}, empty("Nothing found")));
  }

  perform(more, error, load);
  const title = "In conversations";
  return h("section.group", { "aria-label": title }, h("header", {}, h("h2", {}, title)), list, note, error, more);
}

function hit(found, session, q, home) {
  const chars = Array.from(found.snippet);
  const edges = [0, ...found.marks.flat(), chars.length];
  const pieces = edges.slice(1).map((end, index) => {
    const text = chars.slice(edges[index], end).join("");
    return index % 2 ? h("mark", {}, text) : text;
  });
  return h("a.hit", { href: sessionLink(found.session, { at: found.cursor, q }), "data-session": found.session },
    h("span.line", {}, h("span.title", {}, titleOf(session))),
    h("span", {}, pieces),
    h("span.dim", {}, facts(placeOf(session, home), SPEAKERS[found.role], age(found.ts))));
}
