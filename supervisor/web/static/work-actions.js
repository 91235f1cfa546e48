// What can be done with a session's work. Each opens a dialog that shows its target, and then its result.

export { fork } from "./work-fork.js";
export { land } from "./work-land.js";
export { retry } from "./work-retry.js";
export { undo } from "./work-undo.js";
