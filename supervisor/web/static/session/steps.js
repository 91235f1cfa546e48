// The steps of one answer: its thinking, its tool calls, and what was decided about them.

import { h } from "../shared/dom.js";
import { exact } from "../shared/format.js";
import { folded, subjectOf, ToolCall, toolName } from "./tool-call.js";

export { toolName };

const DECISIONS = { allow: "Allowed", allow_session: "Allowed for the session", deny: "Denied" };

export class Steps {
  #draw;
  #calls = [];
  #running = new Map(); // By the id of the call.
  #undecided = new Map(); // Requests, by the id of the approval.
  #early = new Map(); // What was asked and decided about a call before the agent told of that call.

  // `draw` puts an element at the end of the answer.
  constructor(draw) {
    this.#draw = draw;
  }

  add(event) {
    if (event.type === "thinking") {
      this.#draw(folded("thinking", h("b", {}, "Thinking"), () => [h("p.plain", {}, event.text)]).element);
    } else if (event.type === "tool_use") this.#begin(event);
    else if (event.type === "tool_result") {
      this.#running.get(event.tool_use_id)?.finish(event);
      this.#running.delete(event.tool_use_id);
    } else if (event.type === "approval_request") {
      this.#undecided.set(event.approval_id, event);
      this.#tell(event, (call) => call.ask(event));
    } else if (event.type === "approval_decision" || event.type === "approval_closed") this.#endWait(event);
  }

  finish() {
    for (const id of this.#undecided.keys()) this.#endWait({ approval_id: id });
    this.#running.forEach((call) => call.finish(null));
  }

  unfoldAt(term) {
    return this.#calls.some((call) => call.unfoldAt(term));
  }

  #begin(event) {
    const call = new ToolCall(event);
    this.#calls.push(call);
    this.#running.set(event.tool_use_id, call);
    this.#early.get(event.tool_use_id)?.forEach((tell) => tell(call));
    this.#early.delete(event.tool_use_id);
    this.#draw(call.element);
  }

  #tell({ tool_use_id: id }, tell) {
    if (this.#running.has(id)) tell(this.#running.get(id));
    else if (id) this.#early.set(id, [...(this.#early.get(id) ?? []), tell]);
  }

  #endWait(ending) {
    const request = this.#undecided.get(ending.approval_id);
    if (!this.#undecided.delete(ending.approval_id)) return;
    this.#running.forEach((call) => call.leaveOut(request.at, ending.at));
    this.#tell(request, (call) => call.decide(ending));
    if (ending.by !== "config" || ending.decision === "deny") this.#draw(decision(request, ending));
  }
}

function decision(request, { decision: kind, by, text: reason, answers = {} }) {
  const line = (subject, verdict) => h(`p.aside.decision.${kind ?? ""}`, {}, subject, h("span", {}, exact(verdict)));
  const answered = Object.entries(answers).map(([question, answer]) =>
    line(h("span.asked", {}, exact(question)), `Answered “${answer}” by ${by}`),
  );
  if (answered.length) return h("div", {}, answered);
  const subject = h("span.subject", {}, h("b", {}, toolName(request)), " ", h("code", {}, subjectOf(request)));
  return line(subject, kind ? `${DECISIONS[kind]} by ${by}${reason ? `: ${reason}` : ""}` : "Not decided");
}
