// The folded steps of a turn: thinking and tool calls.

import { h } from "./dom.js";
import { duration, exact } from "./format.js";
import { code, onRequest, section, visible } from "./sections.js";

const EXCERPT = "This is only an excerpt. Its line numbers are not those of the file.";

// It takes a call or an approval.
export const toolName = (step) => visible(step.description?.label ?? step.tool_name ?? "Tool");

const output = (text) => h("pre", { tabindex: 0 }, exact(text));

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
  let { description } = call;
  const summary = [h("b", {}, toolName(call)), h("code", {}, visible(subject.slice(0, 300))), timing];
  const { element, refresh } = folded("tool", summary, () => [
    ...whatItDoes(description, call.tool_input ?? ""),
    result && output(result.text || "(no output)"),
  ]);

  function finish(event) {
    result = event;
    const took = event ? duration(call.at, event.at) : "no result";
    timing.textContent = event?.is_error ? `failed · ${took}` : took;
    element.classList.toggle("is-error", Boolean(event?.is_error));
    refresh();
  }

  // A request knows more than its call: what the file held, and all the risks.
  function learnFrom(request) {
    if (request.description.kind === description.kind) description = request.description;
    refresh();
  }
  return { element, finish, learnFrom };
}

function whatItDoes(description, input) {
  const { kind, subject, diff, directory, risks = [], is_excerpt: isExcerpt, is_cut: isCut } = description;
  const form = { run: "code", plan: "markdown" }[kind];
  const body = diff ? { kind: "diff", text: diff.replace(/\n$/, "") } : form && subject && !isCut && { kind: form, text: subject };
  const whole = () => code(indented(input));
  return [
    diff && isExcerpt && section({ kind: "note", text: EXCERPT }),
    body ? section(body) : whole(),
    directory && section({ kind: "directory", text: directory }),
    ...risks.map((text) => section({ kind: "risk", text })),
    body && onRequest("Show the whole input", whole),
  ];
}

function indented(json) {
  try {
    return JSON.stringify(JSON.parse(json), null, 2);
  } catch {
    return json;
  }
}
