// The card that asks for an approval or an answer.

import { perform } from "./actions.js";
import { call, sessionPath } from "./api.js";
import { errorLine, fill, h } from "./dom.js";
import { section, visible } from "./sections.js";
import { toolName } from "./steps.js";

export function approvalCard(sessionId, approval, onDecided) {
  const [error, actions] = [errorLine(), h(".actions")];
  const decide = (decision, more) =>
    perform(actions, error, async () => {
      await call("POST", sessionPath(sessionId, "approvals", approval.id), { decision, by: "web", ...more });
      onDecided();
    });
  const button = (selector, label, action) => h(selector, { type: "button", onclick: action }, label);
  const card = (...children) => h("section.approval", { "aria-label": "Waiting for you" }, children, error);

  const sections = approval.sections.map(section);

  if (approval.questions.length) {
    const fields = approval.questions.map((question, index) => questionField(question, `${approval.id}-${index}`));
    function submit() {
      const answers = fields.map((field) => field.answer());
      if (!answers.every(([, answer]) => answer)) error.textContent = "Answer each question first.";
      else decide("allow", { answers: Object.fromEntries(answers) });
    }
    const buttons = [button("button.primary", "Answer", submit), button("button", "Don't answer", () => decide("deny"))];
    return card(fields.map((field) => field.element), sections, fill(actions, buttons));
  }
  const reason = h("input", { placeholder: "Reason, if you deny it", "aria-label": "Reason" });
  return card(
    h("h2", {}, `${toolName(approval)} needs your approval`),
    sections,
    fill(
      actions,
      button("button.primary", "Allow", () => decide("allow")),
      button("button", "Allow for this session", () => decide("allow_session")),
      reason,
      button("button.danger", "Deny", () => decide("deny", { reason: reason.value || null })),
    ),
  );
}

function questionField(question, name) {
  const inputs = question.options.map((value) => h("input", { type: question.multiple ? "checkbox" : "radio", name, value }));
  const other = h("input", { placeholder: "Or in your own words", "aria-label": "Your own answer" });
  const about = (index) => question.descriptions?.[index] && h("span.dim", {}, visible(question.descriptions[index]));
  const choices = inputs.map((input, index) => h("label.choice", {}, input, h("span", {}, visible(input.value)), about(index)));
  const chosen = () => inputs.filter((input) => input.checked).map((input) => input.value).join(", ");
  return {
    element: h("fieldset", {}, h("legend.plain", {}, visible(question.text)), choices, other),
    answer: () => [question.text, other.value.trim() || chosen()],
  };
}
