// One session: a snapshot, and then the event stream from that snapshot's cursor.

import { actionButton } from "./actions.js";
import { call, get, patiently, sessionPath } from "./api.js";
import { approvalCard } from "./approvals.js";
import { backgroundWork } from "./background.js";
import { composer } from "./composer.js";
import { empty, errorLine, fill, h, redrawer } from "./dom.js";
import { sessionHeading } from "./heading.js";
import { redrawPage } from "./routes.js";
import { seenWhileShown } from "./seen.js";
import { follow, watch } from "./streams.js";
import { Transcript } from "./transcript.js";

export async function showSession({ view, parts: [, id, at], query, signal: leaving, setTitle }) {
  const gone = new AbortController();
  const signal = AbortSignal.any([leaving, gone.signal]);
  const snapshot = await patiently(() => get(sessionPath(id)), signal);
  const heading = sessionHeading(id, "conversation", signal);
  const noteSeen = seenWhileShown(signal);
  function describe(session) {
    noteSeen(session);
    heading.update(session);
    setTitle(session.title || id);
  }
  describe(snapshot);

  const transcript = new Transcript(snapshot, signal);
  const [approvals, queue, error, trouble] = [h("div"), h("div"), errorLine(), errorLine()];
  const refresh = watch(signal, ({ sessions }) => sessions.includes(id), async () => update(await get(sessionPath(id))), (failure) => {
    if (failure.status !== 404) return void (trouble.textContent = failure.message);
    gone.abort();
    fill(view, empty("This session cannot be shown", failure.message));
  });
  const writing = composer(id, view, signal, (isOurs) => (isOurs === true && transcript.toBottom(), refresh()));
  fill(transcript.below, approvals, queue, error, trouble);
  const background = h(".column.background");
  const drawBackground = backgroundWork(background, id, error, refresh);
  fill(view, h(".session", {}, heading.element, background, transcript.element, h(".column", {}, writing.element)));

  const cards = new Map();
  const cancel = (key) => call("DELETE", sessionPath(id, "messages", key));
  const waiting = (message, ...footer) =>
    h("article.turn.user.queued", {}, h(".bubble.plain", {}, message.text), h("footer.dim", {}, footer));
  const cancelButton = ({ id: key }) => actionButton("button.link", "Cancel", error, () => cancel(key), { "data-key": key });
  const drawQueue = redrawer(queue, ([sent, queued]) => [
    sent.map((message) => waiting(message, "sent to the agent")),
    queued.map((message) => waiting(message, "queued · ", cancelButton(message))),
  ]);

  function update(session) {
    describe(session);
    writing.setState(session);
    drawBackground(session.background);
    trouble.textContent = "";
    drawQueue([session.sent, session.queue]);
    // Cards are kept as they are, since someone may be typing in one.
    for (const [key, card] of cards) {
      if (!session.approvals.some((approval) => approval.id === key)) card.remove(), cards.delete(key);
    }
    for (const approval of session.approvals.filter((item) => !cards.has(item.id))) {
      cards.set(approval.id, approvals.appendChild(approvalCard(id, approval, refresh)));
    }
  }

  function onEvent(event) {
    transcript.take(event);
    if (event.turn || event.approval_id) refresh();
  }

  update(snapshot);
  if (!navigator.maxTouchPoints) writing.focus();
  follow(id, snapshot.cursor, signal, onEvent, redrawPage);
  await transcript.open({ at, ...query });
}
