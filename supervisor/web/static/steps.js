// The folded steps of a turn: thinking and tool calls.

import { h } from "./dom.js";
import { duration, exact } from "./format.js";

const SUBJECTS = ["command", "file_path", "path", "pattern", "query", "url", "description", "tool"];
const NAMES = { commandExecution: "Shell", fileChange: "Edit", AskUserQuestion: "Question" };

// A tool's input can be any JSON, and String() throws on some of it.
const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value) ?? "");

export const toolName = (name) => NAMES[name] ?? name ?? "Tool";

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
  const input = parse(call.tool_input);
  const paths = Array.isArray(input.changes) && input.changes.map((change) => asText(change?.path)).join(" ");
  const named = SUBJECTS.map((name) => input[name]).find(Boolean) || input.questions?.[0]?.question;
  const subject = asText(named || paths || call.tool_input || "");
  const timing = h("span.timing", {}, "pending");
  let result;
  const summary = [h("b", {}, toolName(call.tool_name)), h("code", {}, exact(subject.slice(0, 300))), timing];
  const { element, refresh } = folded("tool", summary, () => [
    describe(input, call.tool_input),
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

function parse(json) {
  try {
    return Object(JSON.parse(json));
  } catch {
    return {};
  }
}

function describe(input, raw = "") {
  const marked = (mark, text) => (text ? asText(text).replace(/\n$/, "").replace(/^/gm, mark) : "");
  if (input.file_path && (input.new_string ?? input.content) !== undefined) {
    const lines = [marked("-", input.old_string), marked("+", input.new_string ?? input.content)];
    return code(lines.filter(Boolean).join("\n"), true);
  }
  if (Array.isArray(input.changes)) {
    const diff = ({ kind, diff }) => (kind?.type === "update" ? asText(diff) : marked(kind?.type === "add" ? "+" : "-", diff));
    return code(input.changes.map((change) => `+++ ${asText(change?.path)}\n${diff(change ?? {})}`).join("\n"), true);
  }
  if (typeof input.command === "string") return code(input.command);
  return code(Object.keys(input).length ? JSON.stringify(input, null, 2) : raw);
}
