// A session whose host is off. Its conversation is there, but a message can be left for it.

import { get, sessionPath } from "../shared/api.js";
import { composer } from "./composer.js";
import { empty, fill, h } from "../shared/dom.js";
import { lettersCard } from "../shared/fleet-card.js";
import { age, facts, state, titleOf } from "../shared/format.js";
import { readLastSeen } from "../overview/last-seen.js";
import { redrawPage } from "../shared/routes.js";
import { watch } from "../shared/streams.js";
import { worded } from "../shared/work-facts.js";

const KEPT = "A message that you send is kept, and runs when the host is back.";

export async function showAway({ view, parts: [, id], signal, setTitle }, cause) {
  const hosts = await readLastSeen(signal).catch(() => []);
  if (signal.aborted) return;
  const session = hosts.flatMap(({ sessions }) => sessions).find((each) => each.id === id);
  const title = titleOf(session ?? { id });
  const lastSeen = session && `As last seen: ${facts(state(session)[1], age(session.last_active))}`;
  const writing = composer(id, view, signal, { onSent: () => {}, onStopped: () => {} });
  writing.update({ state: "idle", capabilities: {} });
  setTitle(title);
  fill(view, h(".session", {},
    h("header.column.session-heading", {},
      h(".top", {}, h("h1", {}, title), h("span.badge.unknown", {}, "State unknown")), h("p.dim", {}, lastSeen)),
    h(".transcript", { tabindex: 0, role: "region", "aria-label": "Conversation" },
      h(".column", {}, empty("Its host is away", worded(cause.message), " ", KEPT), lettersCard(signal, id))),
    h(".column", {}, writing.element)));

  const look = () => get(sessionPath(id), {}, { signal }).then(redrawPage);
  watch(signal, ({ sessions }) => sessions.includes(id), look, (error) => error.isHostAway || redrawPage());
}
