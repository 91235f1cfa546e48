// Drafts, and messages on their way. Both outlast a refresh.

import { call, newId, patiently, sessionPath } from "./api.js";
import { keep, recall } from "./kept.js";

export const draftOf = (session) => recall(`draft ${session}`) ?? "";
export const keepDraft = (session, text) => keep(`draft ${session}`, text);
export const unsent = (session) => recall(`unsent ${session}`);

// Its id is kept with it, so that sending it again after a refresh cannot run it twice.
export function post(session, fields) {
  keep(`unsent ${session}`, { id: newId(), source: "web", attachments: [], ...fields });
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
