// The card that asks for an approval or an answer. What is typed or ticked in it outlasts a reload.

import { button, perform } from "../shared/actions.js";
import { call, sessionPath } from "../shared/api.js";
import { errorLine, h } from "../shared/dom.js";
import { keep, recall } from "../shared/kept.js";
import { section, visible } from "../shared/sections.js";
import { toolName } from "./steps.js";

const MOST_CHARS = 10_000; // The daemon takes no longer reason or answer.

// It returns the card as `element`, and its buttons' row as `actions`.
export function approvalCard(sessionId, approval, onDecided) {
  const key = `request ${sessionId} ${approval.id}`;
  const typed = recall(key) ?? { reason: "", answers: approval.questions.map(() => ({ ticks: [], words: "" })) };
  const error = errorLine();
  let isDeciding = false;

  async function decide(control, decision, more) {
    if (isDeciding) return;
    isDeciding = true;
    await perform(control, error, async () => {
      await call("POST", sessionPath(sessionId, "approvals", approval.id), { decision, by: "web", ...more });
      keep(key, null);
      await onDecided();
    });
    isDeciding = false;
  }

  const { title, fields, actions, submit } = (approval.questions.length ? asking : approving)(approval, typed, decide);
  function onsubmit(event) {
    event.preventDefault();
    error.textContent = submit() ?? "";
  }
  const attributes = { "aria-label": "Waiting for you", tabindex: -1, onsubmit, oninput: () => keep(key, typed) };
  const element = h("form.approval", attributes, title, fields, approval.sections.map(section), actions, error);
  return { element, actions };
}

// Deny submits the form, so Enter in the reason denies.
function approving(approval, typed, decide) {
  const allow = (selector, label, ...decision) => button(selector, label, ({ target }) => decide(target, ...decision));
  const { pattern } = approval;
  const reason = textField("Reason", "Reason, if you deny it", typed.reason, (value) => (typed.reason = value));
  const deny = h("button.danger", {}, "Deny");
  const allows = [
    allow("button.primary", "Allow", "allow"),
    allow("button", "Allow for this session", "allow_session"),
    pattern && allow("button.rule", `Keep allowing “${visible(pattern)}”`, "allow", { pattern }),
  ];
  return {
    title: h("h2", {}, `${toolName(approval)} needs your approval`),
    actions: h(".actions", {}, allows, reason, deny),
    submit: () => void decide(deny, "deny", { reason: typed.reason.trim() || null }),
  };
}

function asking({ id, questions }, typed, decide) {
  const answer = h("button.primary", {}, "Answer");
  function submit() {
    const answers = questions.map((question, index) => [question.text, wording(question, typed.answers[index])]);
    if (!answers.every(([, words]) => words)) return "Answer each question first.";
    decide(answer, "allow", { answers: Object.fromEntries(answers) });
  }
  return {
    fields: questions.map((question, index) => questionField(question, `${id}-${index}`, typed.answers[index])),
    actions: h(".actions", {}, answer, button("button", "Don't answer", ({ target }) => decide(target, "deny"))),
    submit,
  };
}

// All that the card shows is sent: the ticks, and then the person's own words.
const wording = ({ options }, { ticks, words }) =>
  [...options.filter((_, index) => ticks.includes(index)), words.trim()].filter(Boolean).join(", ");

function questionField({ text, options, descriptions, multiple }, name, answer) {
  const readTicks = () => (answer.ticks = inputs.flatMap((input, index) => (input.checked ? [index] : [])));
  const type = multiple ? "checkbox" : "radio";
  const inputs = options.map((_, index) =>
    h("input", { type, name, checked: answer.ticks.includes(index), oninput: readTicks }));
  const hint = !options.length ? "Your answer" : multiple ? "Anything else" : "Or in your own words";
  const own = textField("Your own answer", hint, answer.words, (words) => {
    // A radio button cannot be unticked by hand, so beginning to type does that.
    if (!multiple && !answer.words) inputs.forEach((input) => (input.checked = false));
    answer.words = words;
    readTicks();
  });
  const about = (index) => descriptions?.[index] && h("span.dim.plain", {}, visible(descriptions[index]));
  const choices = options.map((option, index) =>
    h("label.choice", {}, inputs[index], h("span", {}, visible(option)), about(index)));
  return h("fieldset", {}, h("legend.plain", {}, visible(text)), choices, own);
}

function textField(label, placeholder, value, onEdit) {
  const oninput = ({ target }) => onEdit(target.value);
  return h("input", { "aria-label": label, placeholder, value, maxlength: MOST_CHARS, oninput });
}
