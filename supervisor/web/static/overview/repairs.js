// What the daemon has repaired since it started. Routine adoptions are one line, so that a real repair stands out.

import { button } from "../shared/actions.js";
import { h, redrawer } from "../shared/dom.js";
import { exact, plural, titleOf } from "../shared/format.js";
import { sessionLink } from "../shared/routes.js";
import { sessionsNamed } from "./session-source.js";

const MOST_SHOWN = 50;

// `badge` leads to `element`, from the top of the page.
export function repairsCard(signal) {
  const element = h("section.card.padded.repairs", { tabindex: -1, "aria-label": "Repairs" });
  const badge = button("button.badge.waiting", "", () => element.focus(), { hidden: true });
  const draw = redrawer(element, card);
  let last;

  async function update(repairs) {
    const key = JSON.stringify(repairs);
    if (key === last) return;
    const real = repairs.filter(({ routine }) => !routine);
    const shown = real.slice(-MOST_SHOWN).reverse();
    const ids = [...new Set(shown.map(({ session }) => session).filter(Boolean))];
    const sessions = await sessionsNamed(ids, { include_archived: true }, signal);
    const titles = new Map(sessions.map((session) => [session.id, session.title ? titleOf(session) : session.id]));
    draw([shown.map((repair) => ({ ...repair, title: titles.get(repair.session) })), repairs.length - real.length]);
    Object.assign(badge, { hidden: !real.length, textContent: plural(real.length, "repair") });
    last = key;
  }
  return { element, badge, update };
}

function card([repairs, adoptions]) {
  if (!repairs.length && !adoptions) return null;
  return [
    h("h2", {}, "Since start-up"),
    repairs.length && h("ul", { tabindex: 0, "aria-label": "Repairs, the latest first" }, repairs.map(item)),
    adoptions && h("p.dim", {}, `Adopted ${plural(adoptions, "agent")} that worked on through the restart.`),
  ];
}

function item({ session, title, fault, action }) {
  const name = title ? h("a", { href: sessionLink(session) }, title) : session && `The removed session ${session}`;
  return h("li", {}, name && [name, ": "], exact(`${fault}; ${action}.`));
}
