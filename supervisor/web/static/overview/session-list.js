// The sessions in groups, with those that need a person first. No row moves while someone is about to use it.

import { actionButton, button } from "../shared/actions.js";
import { breathe, empty, errorLine, fill, h, keyedList } from "../shared/dom.js";
import { folderOf, noteFolders } from "../shared/format.js";
import { silenceNotice } from "../shared/hosts.js";
import { watchUse } from "./in-use.js";
import { markSeen } from "../shared/seen.js";
import { sessionRow } from "./session-row.js";
import { sessionSource } from "./session-source.js";

const [FIRST_PAGE, FIRST_MATCHES, FIRST_NEW, PAGE] = [50, 8, 20, 200];
const ROWS_AT_ONCE = 50; // To make more in one go would keep the page from answering.
const GROUPS = {
  waiting: "Waiting for you", stuck: "Stuck", unseen: "New since you looked", running: "Running", rest: "Earlier",
};

function groupOf(session) {
  if (session.state === "waiting") return "waiting"; // The top bar counts just these.
  if (session.stage === "needs you" || session.error) return "stuck";
  if (session.state !== "idle") return "running";
  if (session.unseen) return "unseen";
  return session.background.length || session.handed_off ? "running" : "rest";
}

// Within a group, a new failure comes first, and what has yet to start comes last.
function rank({ unseen, state, last_status: status, place }) {
  if (state === "queued") return place ?? 1;
  return unseen && state === "idle" && status !== "answered" ? -1 : 0;
}

function inGroups(sessions) {
  const keyed = sessions.map((session) => [rank(session), Date.parse(session.last_active) || 0, session]);
  keyed.sort((a, b) => a[0] - b[0] || b[1] - a[1] || (a[2].id < b[2].id ? -1 : 1));
  const groups = Object.fromEntries(Object.keys(GROUPS).map((name) => [name, []]));
  for (const [, , session] of keyed) groups[groupOf(session)].push(session);
  return groups;
}

// Nothing moves while `area` is in use. `show(query, signal)` lists what the query finds, until `signal` is aborted.
export function sessionList(area, home, pageSignal) {
  const rows = new Map();
  let [source, found, query, newShown, order] = [null, { sessions: [] }, {}, FIRST_NEW, ""];
  let [mayMove, drawing, shownAsNew] = [true, Promise.resolve(), []];

  const error = errorLine();
  const asked = async (request) => (await request, (mayMove = true), draw());
  const reread = (...ids) => asked(source.reread(ids));
  const seeAll = actionButton("button.link", "Mark all as seen", error, async () => {
    const sessions = shownAsNew.slice(0, 1000);
    await markSeen(sessions);
    await reread(...sessions.map(({ id }) => id));
  });
  const moreNew = button("button.more", "Show more new ones", () => asked((newShown += PAGE)));
  const more = actionButton("button.more", "Show more", error, () => asked(source.more(PAGE)));
  const catchUp = button("button.card.catch-up", "The list has changed. Update it", () => asked(), { hidden: true });
  const note = h("div");
  const groups = Object.entries(GROUPS).map(([name, title]) => {
    const [list, tally] = [h("ul.card.list"), h("span.dim")];
    const header = h("header", {}, h("h2", {}, title), tally, name === "unseen" && seeAll);
    const footer = name === "unseen" && moreNew;
    const element = h("section.group", { "aria-label": title, hidden: true }, header, list, footer);
    const drawRows = keyedList(list, ({ id }) => id, ({ id }) => ({ element: rows.get(id).element }));
    return { name, element, tally, drawRows };
  });
  const element = h(".sessions", { tabindex: -1 }, error, groups.map((group) => group.element), note, more, catchUp);
  const isHeld = watchUse(area, () => catchUp.hidden || draw(), pageSignal);
  more.hidden = true;

  const draw = () => (drawing = drawing.then(drawNow));

  async function drawNow() {
    const latest = new Map(found.sessions.map((session) => [session.id, session]));
    noteFolders(found.sessions.map(folderOf));
    const all = inGroups(found.sessions);
    const shown = { ...all, unseen: all.unseen.slice(0, newShown) };
    const wanted = JSON.stringify([Object.values(shown).map((group) => group.map(({ id }) => id)), all.unseen.length]);
    if (isHeld() && !mayMove) {
      for (const [id, row] of rows) row.update(latest.get(id));
      catchUp.hidden = wanted === order;
      return;
    }
    [order, mayMove, shownAsNew, catchUp.hidden] = [wanted, false, all.unseen, true];
    await arrange(shown);
    for (const { name, tally } of groups) tally.textContent = name === "rest" ? "" : all[name].length;
    moreNew.hidden = all.unseen.length <= newShown;
    more.hidden = !found.hasMore || found.isLooking;
    const isEmpty = !latest.size && !error.textContent; // A host that is away may have some.
    fill(note, found.isLooking ? h("p.dim", {}, "Looking for more…") : isEmpty && nothing(query));
    element.ariaBusy = null;
    element.classList.toggle("is-blank", isEmpty && !note.firstChild);
  }

  async function arrange(shown) {
    const [focused, sessions] = [document.activeElement, Object.values(shown).flat()];
    const hadFocus = element.contains(focused);
    const place = [...element.querySelectorAll(".session-row")].findIndex((row) => row.contains(focused));
    const kept = new Set(sessions.map(({ id }) => id));
    for (const [id, row] of rows) if (!kept.has(id)) row.element.remove(), rows.delete(id);
    let made = 0;
    for (const session of sessions) {
      if (!rows.has(session.id)) {
        rows.set(session.id, sessionRow(session, home, reread));
        if (++made % ROWS_AT_ONCE === 0) placeRows(shown), await breathe();
      }
      rows.get(session.id).settle(session);
    }
    placeRows(shown);
    if (!hadFocus || (document.activeElement !== document.body && focused.checkVisibility())) return;
    // The keyboard stays with its row, or else goes to the one that took its place.
    const links = element.querySelectorAll(".row");
    const next = focused.checkVisibility() ? focused : links[Math.max(0, Math.min(place, links.length - 1))];
    (next ?? element).focus({ preventScroll: true });
  }

  function placeRows(shown) {
    // A row that changes its group leaves the old one first.
    for (const { name, drawRows } of groups) drawRows(shown[name].filter(({ id }) => rows.get(id)?.group === name));
    for (const { name, element: section, drawRows } of groups) {
      const ready = shown[name].filter(({ id }) => rows.has(id));
      for (const { id } of ready) rows.get(id).group = name;
      drawRows(ready);
      section.hidden = !ready.length;
    }
  }

  const ticking = setInterval(draw, 60_000); // The ages go on.
  pageSignal.addEventListener("abort", () => clearInterval(ticking));

  // It resolves once the first sessions are drawn, or have failed to load.
  const show = (newQuery, signal) => new Promise((resolve) => {
    let isFirst = true;
    element.ariaBusy = "true";
    function onChange(now) {
      if (signal.aborted) return;
      if (isFirst) [query, newShown, mayMove, isFirst] = [newQuery, FIRST_NEW, true, false];
      [found, error.textContent] = [now, silenceNotice(now.silent)];
      resolve(draw());
    }
    function onError(failure) {
      error.textContent = `The list is not up to date: ${failure.message}`;
      element.classList.remove("is-blank");
      resolve();
    }
    const wanted = newQuery.q ? FIRST_MATCHES : FIRST_PAGE;
    source = sessionSource({ query: newQuery, wanted, signal, onChange, onError });
  });
  return { element, show };
}

function nothing(query) {
  if (query.q) return null; // The search says what it found.
  const words = Object.values(query).some(Boolean)
    ? ["No session fits these filters", "Clear them to see the rest."]
    : ["No sessions yet", "Start one here, a whole list on the Board, or with longwatch ask."];
  return h(".card", {}, empty(...words));
}
