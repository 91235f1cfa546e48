// One session: a snapshot, and then the event stream from that snapshot's cursor.

import { get, patiently, sessionPath } from "../shared/api.js";
import { goingOn } from "./background.js";
import { composer } from "./composer.js";
import { errorLine, fill, h } from "../shared/dom.js";
import { lettersCard } from "../shared/fleet-card.js";
import { titleOf } from "../shared/format.js";
import { sessionGone, sessionHeading } from "../shared/heading.js";
import { hostOf } from "../shared/hosts.js";
import { messageQueue } from "./queue.js";
import { Requests } from "./requests.js";
import { currentPlace, redrawPage } from "../shared/routes.js";
import { seenWhileShown } from "../shared/seen.js";
import { follow, watch } from "../shared/streams.js";
import { Transcript } from "./transcript.js";
import { turnActions } from "../shared/work-actions.js";

let left = null; // This is where the reader was, for as long as they stay among that session's tabs.
addEventListener("hashchange", () => currentPlace().parts[1] !== left?.id && (left = null));

export async function showSession({ view, parts: [, id, at], query, signal: leaving, setTitle }) {
  const gone = new AbortController();
  const signal = AbortSignal.any([leaving, gone.signal]);
  const read = () => get(sessionPath(id), {}, { signal });
  const snapshot = await patiently(read, signal);
  const refresh = watch(signal, ({ sessions }) => sessions.includes(id), async () => update(await read()), fail);

  const heading = sessionHeading(id, "conversation", signal);
  const activity = goingOn(id, signal, refresh);
  let latest = snapshot;
  const transcript = new Transcript(snapshot, signal, { actionsFor: (turn) => turnActions(() => latest, turn) });
  const requests = new Requests(id, transcript, signal, refresh);
  const queue = messageQueue(id, refresh);
  const trouble = errorLine();
  const seen = seenAtTheEnd(transcript, signal);
  const writing = composer(id, view, signal, { onSent: () => (transcript.toBottom(), refresh()), onStopped: refresh });
  fill(transcript.below, requests.element, queue.element, hostOf(id) && lettersCard(signal, id), trouble);
  fill(view, h(".session", {},
    heading.element,
    activity.element,
    h(".to-request-place", {}, requests.jump),
    transcript.element,
    h(".column", {}, writing.element)));

  function update(session) {
    latest = session;
    setTitle(titleOf(session));
    for (const part of [heading, activity, queue, writing, seen]) part.update(session);
    requests.update(session.approvals);
    trouble.textContent = "";
  }

  function fail(failure) {
    if (failure.isHostAway) heading.noteHostAway(), requests.update([]);
    if (failure.status !== 404) return void (trouble.textContent = failure.message);
    gone.abort();
    fill(view, sessionGone(failure));
  }

  function onEvent(event) {
    transcript.take(event);
    activity.take(event);
    if (event.turn) seen.drawn(event.turn.id);
    if (event.turn || event.approval_id) refresh();
  }

  update(snapshot);
  if (!navigator.maxTouchPoints && !query.request) writing.focus();
  follow(id, snapshot.cursor, signal, onEvent, redrawPage);
  const back = left?.id === id && !query.request && left.place;
  left = null;
  leaving.addEventListener("abort", () => {
    const [, session, tab] = currentPlace().parts;
    if (session === id && tab) left = { id, place: transcript.place() };
  });
  await transcript.open(back || { at, ...query });
  seen.drawn(snapshot.unseen);
  if (query.request && !signal.aborted) requests.leadTo(query.request);
}

// A turn is seen once it is drawn and the conversation's end is in view. A snapshot may name it before that.
function seenAtTheEnd(transcript, signal) {
  const [tell, drawn] = [seenWhileShown(signal), new Set()];
  let [session, isAtEnd] = [null, false];
  const look = () => tell(isAtEnd && drawn.has(session.unseen) ? session : null);
  const sight = new IntersectionObserver((entries) => {
    isAtEnd = entries.at(-1).isIntersecting;
    look();
  }, { root: transcript.element, rootMargin: "60px" });
  signal.addEventListener("abort", () => sight.disconnect());
  return {
    update: (changed) => ((session = changed), look()),
    // Looking afresh takes the new turn's height into account.
    drawn(turnId) {
      drawn.add(turnId);
      isAtEnd = false;
      sight.disconnect();
      if (!signal.aborted) sight.observe(transcript.below);
    },
  };
}
