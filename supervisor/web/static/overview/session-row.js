// One session in the overview.

import { h, redrawer } from "../shared/dom.js";
import {
  age, cost, exact, facts, hindrance, placeOf, plural, providerName, state, titleOf, work,
} from "../shared/format.js";
import { sessionLink } from "../shared/routes.js";
import { sessionMenu } from "../shared/session-menu.js";
import { lineCounts } from "../shared/work-facts.js";

// `update` keeps the row's height. Only `settle` may add or take away its line of remarks.
export function sessionRow(session, home, onDone) {
  const link = h("a.row", { href: sessionLink(session.id) });
  const menu = sessionMenu(session, { onDone: () => onDone(session.id) });
  const element = h("li.session-row", {}, link, menu);
  const draw = redrawer(link, (row) => (([element.dataset.kind] = row.badge), lines(row)));
  let hasRemarks = false;

  function update(latest) {
    element.classList.toggle("is-gone", !latest);
    if (!latest) return;
    if (latest !== session) menu.update((session = latest));
    draw({
      title: titleOf(session),
      badge: state(session),
      isNew: Boolean(session.unseen),
      where: placeOf(session, home),
      agent: facts(providerName(session.provider), session.confined && "confined", session.archived && "archived"),
      origin: origin(session),
      changes: session.changes,
      cost: cost(session),
      age: age(session.last_active),
      remarks: hasRemarks ? remarks(session) || "\u00a0" : "",
    });
  }
  return { element, update, settle: (latest) => ((hasRemarks = Boolean(remarks(latest))), update(latest)) };
}

const origin = ({ parent, source }) => (parent ? "started by an agent" : ["web", "cli"].includes(source) ? "" : source);

function remarks(session) {
  const failure = session.state === "idle" && session.last_error;
  const problem = session.error || hindrance(session) || failure;
  return problem ? exact(problem.slice(0, 300)) : facts(...session.background.slice(0, 3).map(work));
}

function lines(row) {
  const [kind, label] = row.badge;
  return [
    h("span.line", {},
      h("span.title", {}, row.isNew && h("span.new", { role: "img", "aria-label": "New:" }), row.title),
      h(`span.badge.${kind}`, {}, label)),
    h("span.line.dim", {},
      h("span.where", {}, h("span", {}, row.where), h("span", {}, row.agent), h("span.extra", {}, row.origin)),
      linesChanged(row.changes),
      h("span.extra", {}, row.cost),
      h("span.age", {}, row.age)),
    row.remarks && h("span.dim.remarks", {}, row.remarks),
  ];
}

function linesChanged(changes) {
  if (!changes?.files) return null;
  return h("span.changed", {}, changes.added || changes.removed ? lineCounts(changes) : plural(changes.files, "file"));
}
