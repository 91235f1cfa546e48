// A folded step: a tool call, with what came of it and how long it took.

import { h } from "../shared/dom.js";
import { duration, exact } from "../shared/format.js";
import { hasTerm } from "./found-words.js";
import { code, onRequest, section, visible } from "../shared/sections.js";

const EXCERPT = "This is only an excerpt. Its line numbers are not those of the file.";

// These take a call or an approval.
export const toolName = (step) => visible(step.description?.label ?? step.tool_name ?? "Tool");
export const subjectOf = (step) => visible((step.description?.subject ?? step.tool_input ?? "").slice(0, 300));

// Its body is built when it is first opened, since most never are.
export function folded(kind, summary, build) {
  const body = h(".step-body");
  const element = h(`details.step.${kind}`, { ontoggle: draw }, h("summary", {}, summary), body);
  let isStale = true;
  function draw() {
    if (!element.open || !isStale) return;
    isStale = false;
    body.replaceChildren(...build().filter(Boolean));
  }
  return { element, body, refresh: () => ((isStale = true), draw()) };
}

export class ToolCall {
  #timing = h("span.timing", {}, "running");
  #fold;
  #call;
  #description;
  #result;
  #refusal = ""; // It says why the call never ran.
  #start; // It is moved on by each wait for a person, so that only the work is timed.
  #waitedUntil;

  constructor(call) {
    [this.#call, this.#description] = [call, call.description];
    this.#start = this.#waitedUntil = Date.parse(call.at);
    this.#fold = folded("tool", [h("b", {}, toolName(call)), h("code", {}, subjectOf(call)), this.#timing], () => [
      ...whatItDoes(this.#description, call.tool_input ?? ""),
      this.#result && h("pre", { tabindex: 0 }, exact(this.#result.text || "(no output)")),
    ]);
    this.element = this.#fold.element;
  }

  // A request knows more than its call: what the file held, and all the risks.
  ask(request) {
    if (request.description.kind === this.#description.kind) this.#description = request.description;
    this.#timing.textContent = request.questions ? "waiting for an answer" : "waiting for approval";
    this.#fold.refresh();
  }

  // `ending` is the decision, or the event with which the agent stopped waiting for one.
  decide(ending) {
    this.#refusal = ending.decision ? (ending.decision === "deny" ? "denied" : "") : "not decided";
    this.#timing.textContent = this.#refusal || "running";
    this.element.classList.toggle("is-refused", Boolean(this.#refusal));
    if (ending.decision) this.#start = this.#waitedUntil = Date.parse(ending.at);
  }

  // A call that is open all through another's wait is held up by it, as a sub-agent's call is.
  leaveOut(from, to) {
    const [start, end] = [Math.max(Date.parse(from), this.#waitedUntil), Date.parse(to)];
    if (end > start) [this.#start, this.#waitedUntil] = [this.#start + end - start, end];
  }

  finish(result) {
    this.#result = result;
    // The agent may have gone on without a decision, because it was given one in some other way.
    if (result && !result.is_error && this.#refusal !== "denied") this.#refusal = "";
    const took = result ? duration(this.#start, result.at) : "no result";
    const hasFailed = Boolean(result?.is_error) && !this.#refusal;
    this.#timing.textContent = this.#refusal || (hasFailed ? `failed · ${took}` : took);
    this.element.classList.toggle("is-error", hasFailed);
    this.element.classList.toggle("is-refused", Boolean(this.#refusal));
    this.#fold.refresh();
  }

  // If its input has the term of a search, it unfolds so that the term shows, and returns true.
  unfoldAt(term) {
    const input = indented(this.#call.tool_input ?? "");
    if (!hasTerm(input, term)) return false;
    this.element.open = true;
    this.#fold.refresh();
    const { body } = this.#fold;
    if (!hasTerm(body.textContent, term)) body.querySelector(":scope > button")?.replaceWith(code(input));
    return true;
  }
}

function whatItDoes(description, input) {
  const { kind, subject, diff, directory, risks = [], is_excerpt: isExcerpt, is_cut: isCut } = description;
  const form = { run: "code", plan: "markdown" }[kind];
  const inWords = form && subject && !isCut && { kind: form, text: subject };
  const body = diff ? { kind: "diff", text: diff.replace(/\n$/, "") } : inWords;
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
