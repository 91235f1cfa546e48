// The browser's notifications of waiting requests, and of work that ended.

import { connection, get, patiently, sessionPath } from "../shared/api.js";
import { currentPlace, redrawPage, sessionLink } from "../shared/routes.js";
import { isInFront } from "../shared/seen.js";
import { news } from "../shared/streams.js";

const HEADINGS = { waiting: "Waiting for you", answered: "Answered", failed: "Failed" };

const isLookedAt = (id) => isInFront() && currentPlace().parts[1] === id;
const requestIn = (session, id) => session?.approvals.find((request) => request.id === id);
// A request is over once it is decided, and a turn once it is seen, on any device.
const isCurrent = (session, { request, turn }) => (request ? requestIn(session, request) : session?.unseen === turn);

// `isSpeaking` says whether it is for this tab to raise them.
export function raiseNotifications(isSpeaking) {
  let work = Promise.resolve(); // One job runs at a time, or a closing could overtake its showing.
  const inTurn = (job) => isSpeaking() && (work = work.then(job).catch(console.warn));
  const on = (type, job) => news.addEventListener(type, ({ detail }) => inTurn(() => job(detail)));
  const onEnded = (event) => event.final && event.source !== "longwatch" && show(event, { turn: event.turn_id });
  on("waiting", (event) => show(event, { request: event.approval_id }));
  on("turn_ended", onEnded);
  on("check_ended", onEnded);
  on("changed", ({ sessions }) => closeOutdated((id) => sessions.includes(id)));
  on("resumed", () => closeOutdated(() => true));
  connection.addEventListener("change", ({ detail }) => detail === "signed out" && closeNotifications());
  navigator.serviceWorker.onmessage = ({ data }) => {
    if (location.hash === data.place) redrawPage();
    else location.hash = data.place;
  };
}

export async function closeNotifications() {
  for (const notification of await shown()) notification.close();
}

async function show(event, target) {
  if (isLookedAt(event.session)) return;
  const session = await read(event.session);
  if (!isCurrent(session, target)) return;
  const heading = HEADINGS[event.status ?? "waiting"] ?? "Interrupted";
  const detail = target.request ? requestIn(session, target.request).summary : session.last_error;
  const worker = await navigator.serviceWorker.ready;
  await worker.showNotification(`${heading}: ${session.title || session.id}`, {
    body: [detail, session.project || session.repository || session.cwd].filter(Boolean).join("\n"),
    tag: event.key, // If two tabs tell one event while the lead changes hands, it still shows once.
    icon: "/static/icon-192.png",
    data: { session: session.id, target, place: sessionLink(session.id, target) },
  });
}

async function closeOutdated(hasChanged) {
  const notifications = await shown();
  for (const id of new Set(notifications.map(({ data }) => data.session).filter(hasChanged))) {
    const session = await read(id);
    const isOutdated = ({ data }) => data.session === id && !isCurrent(session, data.target);
    for (const notification of notifications.filter(isOutdated)) notification.close();
  }
}

async function shown() {
  return (await (await navigator.serviceWorker.getRegistration())?.getNotifications()) ?? [];
}

// It gives null for a session that was removed.
async function read(id) {
  try {
    return await patiently(() => get(sessionPath(id)));
  } catch (error) {
    if (error.status === 404) return null;
    throw error;
  }
}
