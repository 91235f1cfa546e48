// What can be done with a session's work. Each opens a dialog that shows its target, and then its result.

import { fork } from "./work-fork.js";
import { land } from "./work-land.js";
import { retry } from "./work-retry.js";
import { undo } from "./work-undo.js";

export { fork, land, retry, undo };

export const canRetry = ({ state, last_status: status }) =>
  state === "idle" && (status === "failed" || status === "interrupted");

// These are `[label, action]` pairs for a session's menu.
export const workMenu = (session) => [
  canRetry(session) && ["Retry…", () => retry(session)],
  session.branch && ["Undo…", () => undo(session)],
  ["Fork…", () => fork(session)],
  session.branch && ["Land…", () => land(session)],
].filter(Boolean);
