// The sessions of the hosts that are off, as those last told of them.

import { get } from "../shared/api.js";
import { h, redrawer } from "../shared/dom.js";
import { age, facts, placeOf, state, titleOf } from "../shared/format.js";
import { sessionLink } from "../shared/routes.js";
import { watch } from "../shared/streams.js";

export const readLastSeen = async (signal) => (await get("/v1/last-seen", {}, { signal })).hosts;

export function lastSeenList(signal) {
  const element = h(".last-seen");
  const draw = redrawer(element, (hosts) => hosts.filter(({ sessions }) => sessions.length).map(group));
  watch(signal, () => false, async () => draw(await readLastSeen(signal)), () => draw([]));
  return element;
}

function group({ name, sessions }) {
  const title = `As last seen on ${name}`;
  return h("section.group", { "aria-label": title },
    h("header", {}, h("h2", {}, title)), h("ul.card.list", {}, sessions.map(row)));
}

function row(session) {
  const about = facts(state(session)[1], placeOf(session), age(session.last_active));
  return h("li", {}, h("a.hit", { href: sessionLink(session.id), "data-key": session.id },
    h("span.line", {}, h("span.title", {}, titleOf(session))), h("span.dim", {}, about)));
}
