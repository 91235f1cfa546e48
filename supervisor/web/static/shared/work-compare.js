// Chooses another attempt to compare a session with.

import { get } from "./api.js";
import { fill, h, labelled, options } from "./dom.js";
import { age, facts, folderOf, providerName, titleOf } from "./format.js";
import { hostOf, hostPath } from "./hosts.js";
import { link } from "./routes.js";
import { WorkDialog } from "./work-dialog.js";

const MOST_OFFERED = 200;

export function compareWith(session) {
  const other = h("select");
  const dialog = new WorkDialog("Compare", "Compare", labelled(`“${titleOf(session)}” with`, other));
  const query = { folder: folderOf(session), order: "recent", limit: MOST_OFFERED };
  const isKin = ({ id, title, forked_from: original }) =>
    title === session.title || original === session.id || id === session.forked_from;
  const label = (one) => facts(titleOf(one), providerName(one.provider), age(one.last_active));

  dialog.load(() => get(hostPath(hostOf(session.id), "sessions"), query), ({ sessions }) => {
    const others = sessions.filter(({ id, branch }) => branch && id !== session.id);
    if (!others.length) return dialog.explain("no other session has a worktree of this repository");
    fill(other, options(others.sort((a, b) => isKin(b) - isKin(a)).map((one) => [one.id, label(one)])));
    dialog.offer(() => (dialog.close(), (location.hash = link(["compare", session.id, other.value]))));
  });
}
