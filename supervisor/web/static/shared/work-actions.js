// What can be done with a session's work. Each opens a dialog that shows its target, and then its result.

import { button, toast } from "./actions.js";
import { call, sessionPath } from "./api.js";
import { compareWith } from "./work-compare.js";
import { sentence } from "./work-facts.js";
import { fork } from "./work-fork.js";
import { land } from "./work-land.js";
import { retry } from "./work-retry.js";
import { undo } from "./work-undo.js";

export { fork, land, retry, undo };

const isFailure = (status) => status === "failed" || status === "interrupted";
export const canRetry = (session) => session.state === "idle" && isFailure(session.last_status);

// It has paused work try at once.
export async function resume(id) {
  const { remains } = await call("POST", sessionPath(id, "resume"), { by: "web" });
  toast(remains ? sentence(remains) : "It is trying now.");
}

// These are `[label, action]` pairs for a session's menu.
export const workMenu = (session) => [
  canRetry(session) && ["Retry…", () => retry(session)],
  session.branch && ["Undo…", () => undo(session)],
  ["Fork…", () => fork(session)],
  session.branch && ["Compare…", () => compareWith(session)],
  session.branch && ["Land…", () => land(session)],
].filter(Boolean);

// These stand beside a stored turn. `latest` gives the session as it is by then.
export function turnActions(latest, turn) {
  if (turn.role !== "assistant") return null;
  const messageId = turn.until?.first_message_id ?? turn.recovery?.of[0] ?? turn.message_ids?.[0];
  const hasFailed = isFailure(turn.status) && !turn.next_try;
  return [
    hasFailed && messageId && button("button.link", "Retry…", () => retry(latest(), messageId)),
    button("button.link", "Fork…", () => fork(latest(), turn.id)),
  ];
}
