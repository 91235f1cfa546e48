// Each session's draft, and the message that is on its way. Sending goes on when the session's page is left,
// and again after a reload.

import { toast } from "../shared/actions.js";
import { call, newId, patiently, sessionPath } from "../shared/api.js";
import { h } from "../shared/dom.js";
import { hostOf } from "../shared/hosts.js";
import { keep, recall } from "../shared/kept.js";
import { sessionLink } from "../shared/routes.js";
import { trayOf } from "../shared/tray.js";

const outboxes = new Map();

export function outboxOf(sessionId) {
  if (!outboxes.has(sessionId)) outboxes.set(sessionId, new Outbox(sessionId));
  return outboxes.get(sessionId);
}

// It tells of a "change" to any of its fields, and that a message was "sent".
class Outbox extends EventTarget {
  error = "";
  isShown = false; // While it is not, a failure is told in a toast.
  #sending = null;
  #takingBack = null;

  constructor(sessionId) {
    super();
    this.sessionId = sessionId;
    this.tray = trayOf(`of ${sessionId}`, sessionId);
    if (this.unsent) this.#deliver(this.unsent);
  }

  get draft() {
    return { text: recall(`draft ${this.sessionId}`) ?? "", until: recall(`until ${this.sessionId}`) };
  }

  get unsent() {
    return recall(`unsent ${this.sessionId}`);
  }

  edit(changes) {
    const { text, until } = { ...this.draft, ...changes };
    keep(`draft ${this.sessionId}`, text);
    keep(`until ${this.sessionId}`, until);
    this.#tell("");
  }

  // Its id is kept with it, so that sending it again cannot run it twice.
  async send(mode) {
    const { text, until } = this.draft;
    const files = this.tray.files.map(({ key }) => key);
    if (this.unsent || !(text.trim() || files.length)) return;
    const message = { id: newId(), text, mode, until: until?.command.trim() ? until : null, files };
    const doubted = this.#takingBack;
    if (doubted && JSON.stringify({ ...message, id: doubted.message.id }) === JSON.stringify(doubted.message)) {
      doubted.abort();
      message.id = doubted.message.id;
    }
    await this.#deliver(message);
  }

  cancel() {
    this.#sending?.abort();
  }

  // A message that is refused or cancelled stays as the draft.
  async #deliver(message) {
    const { files = [], ...fields } = message;
    const { signal } = (this.#sending = new AbortController());
    keep(`unsent ${this.sessionId}`, message);
    this.#tell("");
    let [mayHaveArrived, error] = [false, ""];
    try {
      const body = { source: "web", attended: true, attachments: await this.tray.stored(files, signal), ...fields };
      mayHaveArrived = true;
      const path = sessionPath(this.sessionId, "messages");
      const receipt = await patiently(() => call("POST", path, body, { signal }), signal);
      if (receipt.status === "cancelled") throw new Error("The message was cancelled. You can send it again.");
      if (receipt.status === "kept") toast("Its host is away, so the message is kept.");
      this.tray.remove(this.tray.files.filter(({ key }) => files.includes(key)));
      this.edit({ text: "", until: null });
      this.dispatchEvent(new Event("sent"));
    } catch (failure) {
      if (!signal.aborted) error = failure.message;
      else if (mayHaveArrived) this.#takeBack(message);
    }
    keep(`unsent ${this.sessionId}`, null);
    this.#tell(error);
  }

  // A request that got no answer may have been accepted all the same.
  async #takeBack(message) {
    const attempt = (this.#takingBack = Object.assign(new AbortController(), { message }));
    const path = sessionPath(this.sessionId, "messages", message.id);
    try {
      await patiently(() => call("DELETE", path, null, { signal: attempt.signal }), attempt.signal);
    } catch (failure) {
      if (failure.isHostAway || (failure.status === 409 && hostOf(this.sessionId))) {
        // The attempt is remembered, so the same text goes under the same id if it is sent again.
        return this.#tell(`The message may still run: ${failure.message}`);
      }
      if (failure.status === 409) this.#tell("It was too late to cancel: the agent already had the message.");
    }
    if (this.#takingBack === attempt) this.#takingBack = null;
  }

  #tell(error) {
    this.error = error;
    this.dispatchEvent(new Event("change"));
    if (error && !this.isShown) toast(h("a", { href: sessionLink(this.sessionId) }, "Your message"), `: ${error}`);
  }
}

for (const key of Object.keys(sessionStorage)) if (key.startsWith("unsent ")) outboxOf(key.slice("unsent ".length));
