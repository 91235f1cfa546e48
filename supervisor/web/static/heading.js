// The top of a session's pages: what it is, how it stands, and the tabs.

import { h, redrawer } from "./dom.js";
import { cost, exact, facts, providerName, startedBy, state } from "./format.js";
import { link } from "./routes.js";

// `tab` is "conversation" or "changes". `update` takes the session's snapshot.
export function sessionHeading(id, tab, signal) {
  const about = h(".about");
  const draw = redrawer(about, ({ title, badge, detail }) => [
    h("h1", {}, title), h(`span.badge.${badge[0]}`, {}, badge[1]), h("p.dim", {}, detail),
  ]);
  const tabLink = (name, label, ...parts) =>
    h("a", { href: link(["s", id, ...parts]), "aria-current": name === tab && "page" }, label);
  const tabs = [tabLink("conversation", "Conversation"), tabLink("changes", "Changes", "changes")];

  function update(session) {
    if (signal.aborted) return;
    const where = session.project || session.cwd;
    const { model, permission_mode: mode } = session.settings;
    const chosen = exact(facts(model ?? "default model", `${mode ?? "default"} mode`));
    const detail = facts(providerName(session.provider), chosen, cost(session), where, startedBy(session));
    draw({ title: session.title || id, badge: state(session), detail: facts(session.error, session.blocked, detail) });
  }
  const element = h("header.column.session-heading", {}, about, h("nav.tabs", { "aria-label": "Session" }, tabs));
  return { element, update };
}
