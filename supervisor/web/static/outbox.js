// Drafts, and messages on their way. Both outlast a refresh.

import { call, patiently, sessionPath } from "./api.js";

const memory = new Map(); // for what is too large for the browser to keep

function keep(key, value) {
  memory.set(key, value);
  sessionStorage.removeItem(key);
  try {
    if (value) sessionStorage.setItem(key, JSON.stringify(value));
  } catch {}
}

const recall = (key) => (memory.has(key) ? memory.get(key) : JSON.parse(sessionStorage.getItem(key)));

export const draftOf = (session) => recall(`draft ${session}`) ?? "";
export const keepDraft = (session, text) => keep(`draft ${session}`, text);
export const unsent = (session) => recall(`unsent ${session}`);

// Its id is kept with it, so that sending it again after a refresh cannot run it twice.
export function post(session, fields) {
  const id = Array.from(crypto.getRandomValues(new Uint32Array(2)), (n) => n.toString(36)).join("");
  keep(`unsent ${session}`, { id, source: "web", attachments: [], ...fields });
}

// A message that is refused becomes the draft again.
export async function deliver(session, message) {
  let draft = message.text;
  try {
    await patiently(() => call("POST", sessionPath(session, "messages"), message));
    draft = "";
  } finally {
    if (unsent(session)?.id === message.id) {
      keep(`unsent ${session}`, null);
      keepDraft(session, draft);
    }
  }
}
