// The form that starts a session.

import { perform } from "./actions.js";
import { call } from "./api.js";
import { errorLine, h } from "./dom.js";
import { post } from "./outbox.js";

export function newSessionForm(status) {
  const options = (first, names) => [h("option", { value: "" }, first), names.map((n) => h("option", {}, n))];
  const labelled = (label, control) => h("label", {}, h("span.dim", {}, label), control);
  const text = h("textarea", { rows: 3, placeholder: "What should the agent do?", "aria-label": "First message" });
  const provider = h("select", {}, options("Default", status.providers));
  const project = h("select", { onchange: () => (cwd.disabled = Boolean(project.value)) }, options("None", status.projects));
  const cwd = h("input", { placeholder: "~/code/app", autocapitalize: "off", spellcheck: "false" });
  const [start, error] = [h("button.primary", {}, "Start"), errorLine()];

  async function onsubmit(event) {
    event.preventDefault();
    await perform(start, error, async () => {
      const where = project.value ? { project: project.value } : { cwd: cwd.value.trim() || null };
      const created = await call("POST", "/v1/sessions", { provider: provider.value || null, ...where });
      if (text.value.trim()) post(created.id, { text: text.value }); // its page delivers it
      location.hash = `#/s/${created.id}`;
    });
  }

  const choices = h(".pair", {}, labelled("Provider", provider), status.projects.length && labelled("Project", project));
  return h("form.card.padded", { onsubmit }, h("h2", {}, "New session"), text, choices, labelled("Directory", cwd), start, error);
}
