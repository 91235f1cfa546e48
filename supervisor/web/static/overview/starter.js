// Starts a session with its first message. It goes on when the page is left, and again after a reload.

import { toast } from "../shared/actions.js";
import { call, newId, patiently } from "../shared/api.js";
import { h } from "../shared/dom.js";
import { titleOf } from "../shared/format.js";
import { keep, recall } from "../shared/kept.js";
import { sessionLink } from "../shared/routes.js";
import { trayOf } from "../shared/tray.js";

const ATTEMPT = "new attempt";
const SECONDS = 300; // A large worktree takes a while to check out.
const HOST_SECONDS = 4;

// It looks like the ids that the daemon gives, which are never all digits.
export function newSessionId() {
  const id = Array.from(crypto.getRandomValues(new Uint8Array(6)), (n) => n.toString(16).padStart(2, "0")).join("");
  return /^\d+$/.test(id) ? newSessionId() : id;
}

// It gives the session, or null if the message is still kept for a host.
async function startOn(host, body, ask) {
  if (!body.session.project && !body.session.cwd) throw new Error("Choose a project or a directory of that host.");
  const posted = await ask("POST", "/v1/outbox", { host, ...body });
  const path = `/v1/outbox/${posted.id}`;
  const seconds = posted.is_silent ? 0 : HOST_SECONDS;
  const { status, session, detail, text } = await ask("GET", `${path}?wait=${seconds}`, null);
  if (status === "kept" || status === "taken") return null;
  if (status === "accepted") return { id: session, title: text };
  await ask("DELETE", path, null); // The form shows why, and still has the message.
  throw Object.assign(new Error(detail || `The message was ${status}.`), { isFinal: true });
}

// It tells of a "change" to `isUnderWay` or `error`. A form that is shown cancels "started", to show the session.
class Starter extends EventTarget {
  tray = trayOf("of a new session");
  error = "";
  #sending = null;

  get isUnderWay() {
    return Boolean(this.#sending);
  }

  // The ids are kept, so that the same start cannot make two sessions. `spent` are the keys to forget afterwards.
  start(session, message, spent) {
    const wish = { session, message, spent, files: this.tray.files.map(({ key }) => key) };
    const earlier = recall(ATTEMPT);
    const isRepeat = JSON.stringify(earlier?.wish) === JSON.stringify(wish);
    if (!this.isUnderWay) this.send({ wish, ids: isRepeat ? earlier.ids : [newSessionId(), newId()] });
  }

  stop() {
    this.#sending?.abort();
  }

  async send({ wish, ids }) {
    const { signal } = (this.#sending = new AbortController());
    keep(ATTEMPT, { wish, ids, isUnderWay: true });
    this.#tell("");
    let mayHaveArrived = false;
    try {
      const attachments = (await this.tray.stored(wish.files, signal)).map((file) => file.stored_name);
      const message = { ...wish.message, id: ids[1], source: "web", attended: true, attachments };
      const { host, ...session } = { ...wish.session, id: ids[0] };
      const ask = (...request) => patiently(() => call(...request, { signal, seconds: SECONDS }), signal);
      mayHaveArrived = true;
      const body = { session, message };
      this.#finish(wish, await (host ? startOn(host, body, ask) : ask("POST", "/v1/start", body)));
    } catch (failure) {
      keep(ATTEMPT, failure.isFinal ? null : { wish, ids });
      this.#sending = null;
      const listed = wish.session.host ? "it is listed, or on the way to a host" : "the session will be in the list";
      const doubt = mayHaveArrived ? `If the daemon had the request already, ${listed}.` : "";
      const isShown = this.#tell(signal.aborted ? doubt : failure.message);
      if (!isShown) toast(h("a", { href: "#/" }, "Your new session"), ` did not start: ${failure.message}`);
    }
  }

  #finish({ spent, files }, session) {
    for (const key of [ATTEMPT, ...spent]) keep(key, null);
    this.tray.remove(this.tray.files.filter(({ key }) => files.includes(key)));
    this.#sending = null;
    const isUnseen = this.dispatchEvent(new CustomEvent("started", { detail: session, cancelable: true }));
    if (!session) toast("No host has taken it yet, so it is ", h("a", { href: "#/" }, "kept"), ".");
    else if (isUnseen) toast("Started ", h("a", { href: sessionLink(session.id) }, titleOf(session)));
  }

  // It says whether a form has shown it.
  #tell(error) {
    this.error = error;
    return !this.dispatchEvent(new Event("change", { cancelable: true }));
  }
}

export const starter = new Starter();

if (recall(ATTEMPT)?.isUnderWay) starter.send(recall(ATTEMPT));
