// What the Changes view and the dialogs both say of a session's files and turns.

import { get, sessionPath } from "./api.js";
import { h, withCode } from "./dom.js";
import { exact, facts, plural } from "./format.js";

export const GIT_SECONDS = 320; // The daemon gives up on one run of git after 5 minutes.

export const totalsText = ({ files, added, removed }) =>
  `${plural(files, "file")}, +${added.toLocaleString()} −${removed.toLocaleString()}`;

// The daemon words its notes and errors for a terminal.
export const sentence = (text) =>
  text.replace(/^(?!git\b|gh\b)./, (first) => first.toUpperCase()) + (/[.?]$|\n/.test(text) ? "" : ".");

export const worded = (text) => withCode(sentence(text));

export const lineCounts = ({ added, removed }) =>
  h("span.line-counts", {},
    added > 0 && h("span.more-lines", {}, `+${added.toLocaleString()}`),
    removed > 0 && h("span.fewer-lines", {}, `−${removed.toLocaleString()}`));

export const turnLabel = ({ number, prompt }) => facts(`Turn ${number}`, exact(prompt));

export const readChanges = (id, query, signal) =>
  get(sessionPath(id, "changes"), query, { signal, seconds: GIT_SECONDS });

// Every finished turn, oldest first.
export async function readTurns(id, signal) {
  const turns = [];
  let after = null;
  do {
    const options = { signal, seconds: GIT_SECONDS };
    const page = await get(sessionPath(id, "changes", "turns"), { limit: 1000, after }, options);
    turns.push(...page.turns);
    after = page.next;
  } while (after);
  return turns;
}
