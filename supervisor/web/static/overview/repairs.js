// The repairs that nobody has seen yet. Routine adoptions are one line, so that a real repair stands out.

import { actionButton, button } from "../shared/actions.js";
import { call } from "../shared/api.js";
import { errorLine, h, redrawer, withCode } from "../shared/dom.js";
import { exact, plural, titleOf } from "../shared/format.js";
import { sessionLink } from "../shared/routes.js";
import { sessionsNamed } from "./session-source.js";

// `badge` leads to `element`, from the top of the page.
export function repairsCard(signal) {
  const element = h("section.card.padded.repairs", { tabindex: -1, "aria-label": "Repairs" });
  const badge = button("button.badge.waiting", "", () => element.focus(), { hidden: true });
  const draw = redrawer(element, card);
  let last;

  async function update(repairs, adoptions) {
    const key = JSON.stringify([repairs, adoptions]);
    if (key === last) return;
    const ids = [...new Set(repairs.map(({ session }) => session).filter(Boolean))];
    const sessions = await sessionsNamed(ids, { include_archived: true }, signal);
    const titles = new Map(sessions.map((session) => [session.id, session.title ? titleOf(session) : session.id]));
    draw([repairs.toReversed().map((repair) => ({ ...repair, title: titles.get(repair.session) })), adoptions]);
    Object.assign(badge, { hidden: !repairs.length, textContent: plural(repairs.length, "repair") });
    last = key;
  }

  function card([repairs, adoptions]) {
    if (!repairs.length && !adoptions) return null;
    const error = errorLine();
    const dismiss = () => call("POST", "/v1/repairs/seen", { until: repairs[0].at }).then(() => update([], adoptions));
    return [
      h("h2", {}, "Repairs"),
      repairs.length && [
        h("ul", { tabindex: 0, "aria-label": "Repairs, the latest first" }, repairs.map(item)),
        actionButton("button", "Mark as seen", error, dismiss),
        error,
      ],
      adoptions && h("p.dim", {}, `Adopted ${plural(adoptions, "agent")} that worked on through the restart.`),
    ];
  }
  return { element, badge, update };
}

function item({ session, title, fault, action }) {
  const name = title ? h("a", { href: sessionLink(session) }, title) : session && `The removed session ${session}`;
  return h("li", {}, name && [name, ": "], withCode(exact(`${fault}; ${action}.`)));
}
