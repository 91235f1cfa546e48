// The folded steps of a turn: thinking and tool calls.

import { h } from "./dom.js";
import { duration, exact } from "./format.js";

const FILE_HEADER = /(?<=^|\n)--- ([^\n]*)\n\+\+\+ ([^\n]*)\n/g;
const WHOLE_FILE_HUNK = /^@@ (-0,0 \S+|\S+ \+0,0) @@$/;

// It takes a call or an approval.
export const toolName = (step) => step.description?.label ?? step.tool_name ?? "Tool";

export function code(text, isDiff) {
  if (!isDiff) return h("pre", { tabindex: 0 }, exact(text));
  const kind = (line) => (/^(\+\+\+|---|@@)/.test(line) ? "dim" : { "+": "added", "-": "removed" }[line[0]]);
  const lines = exact(text).split("\n").map((line) => h(`span.${kind(line) ?? ""}`, {}, `${line}\n`));
  return h("pre.diff", { tabindex: 0 }, lines);
}

// Its body is built when it is first opened, since most never are.
function folded(kind, summary, build) {
  const body = h(".step-body");
  const refresh = () => element.open && body.replaceChildren(...build().filter(Boolean));
  const element = h(`details.step.${kind}`, { ontoggle: refresh }, h("summary", {}, summary), body);
  return { element, refresh };
}

export function thinking(event) {
  return folded("thinking", h("b", {}, "Thinking"), () => [h("p.plain", {}, event.text)]).element;
}

export function toolCall(call) {
  const subject = call.description.subject ?? call.tool_input ?? "";
  const timing = h("span.timing", {}, "pending");
  let result;
  const summary = [h("b", {}, toolName(call)), h("code", {}, exact(subject.slice(0, 300))), timing];
  const { element, refresh } = folded("tool", summary, () => [
    whatItDoes(call),
    result && code(result.text || "(no output)"),
  ]);

  function finish(event) {
    result = event;
    const took = event ? duration(call.at, event.at) : "no result";
    timing.textContent = event?.is_error ? `failed · ${took}` : took;
    element.classList.toggle("is-error", Boolean(event?.is_error));
    refresh();
  }
  return { element, finish };
}

function whatItDoes({ description, tool_input: input = "" }) {
  const { kind, subject, diff, is_excerpt: isExcerpt, is_cut: isCut } = description;
  if (diff) return code((isExcerpt ? oldThenNew : byFile)(diff).join("\n"), true);
  return code(kind === "run" && subject && !isCut ? subject : indented(input));
}

// An excerpt's line numbers are not those of its file, so only its two passages are shown.
function oldThenNew(diff) {
  const lines = diff.split("\n").slice(3);
  const passage = (mark) => lines.filter((line) => [mark, " "].includes(line[0])).map((line) => mark + line.slice(1));
  return [...passage("-"), ...passage("+")];
}

function byFile(diff) {
  const named = diff.replace(FILE_HEADER, (_, from, to) => `+++ ${from === "/dev/null" ? to : from}\n`);
  return named.split("\n").slice(0, -1).filter((line) => line[0] !== "\\" && !WHOLE_FILE_HUNK.test(line));
}

function indented(json) {
  try {
    return JSON.stringify(JSON.parse(json), null, 2);
  } catch {
    return json;
  }
}
