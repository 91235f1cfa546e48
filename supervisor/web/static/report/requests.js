// The requests of all sessions, the oldest first.

import { get, sessionPath } from "../shared/api.js";
import { approvalCard } from "../session/approvals.js";
import { empty, errorLine, fill, h, keyedList } from "../shared/dom.js";
import { facts, placeOf, plural, titleOf } from "../shared/format.js";
import { silenceNotice } from "../shared/hosts.js";
import { sessionLink } from "../shared/routes.js";
import { holder } from "../shared/steady.js";
import { watch } from "../shared/streams.js";

const SESSIONS_SHOWN = 10; // The others follow as these are decided.

export async function showRequests({ view, signal, setTitle }) {
  setTitle("Requests");
  const [list, summary, error] = [h(".requests"), h("p.dim", { role: "status" }), errorLine()];
  const none = h(".card", { hidden: true }, empty("No request waits", h("a", { href: "#/report" }, "See the report")));
  const title = h("h1", { tabindex: -1 }, "Requests");
  fill(view, h(".sheet.report", {}, h("header", {}, title, summary), error, none, list));
  const hold = holder(list);
  const draw = keyedList(list, ({ key }) => key, ({ session, approval }) => {
    const origin = h("p", {},
      h("a", { href: sessionLink(session.id) }, titleOf(session)), h("span.dim", {}, ` ${placeOf(session)}`));
    return { element: h("div", {}, origin, approvalCard(session.id, approval, () => void again()).element) };
  });
  let shown = [];

  async function refresh() {
    const query = { state: "waiting", all_hosts: true, limit: 1000 };
    const { sessions, silent } = await get("/v1/sessions", query, { signal });
    const oldest = sessions.toSorted((a, b) => Date.parse(a.last_active) - Date.parse(b.last_active));
    const read = ({ id }) => get(sessionPath(id), {}, { signal }).catch((failure) => {
      if (failure.status !== 404 && !failure.isHostAway) throw failure;
    });
    const found = (await Promise.all(oldest.slice(0, SESSIONS_SHOWN).map(read))).filter(Boolean);
    const cards = found.flatMap((session) =>
      session.approvals.map((approval) => ({ key: `${session.id} ${approval.id}`, session, approval })));
    // A card that is shown keeps its place, and a new one comes last.
    const place = ({ key }) => (shown.includes(key) ? shown.indexOf(key) : shown.length);
    const keys = cards.sort((a, b) => place(a) - place(b)).map(({ key }) => key);
    const hadFocus = list.contains(document.activeElement);
    draw(cards);
    if (String(keys) !== String(shown)) hold();
    // The keyboard goes to a place where a second Enter does nothing.
    if (hadFocus && !list.contains(document.activeElement)) (list.querySelector("form") ?? title).focus();
    [shown, none.hidden, error.textContent] = [keys, cards.length > 0, silenceNotice(silent)];
    summary.textContent = facts(sessions.length && `From ${plural(sessions.length, "session")}`);
  }
  const showFailure = ({ message }) => (error.textContent = message);
  const again = watch(signal, ({ sessions }) => sessions.length, refresh, showFailure);
}
