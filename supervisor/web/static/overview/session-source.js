// The sessions that a query finds, kept up to date. After the first look, only those that changed are read again.

import { get } from "../shared/api.js";
import { news, watch } from "../shared/streams.js";

const IDS_AT_ONCE = 60; // An address with more of the longest ids could be too long for a proxy.
const MOST = 1000; // This is the daemon's limit for a page.

export async function sessionsNamed(ids, query, signal) {
  const found = [];
  for (let start = 0; start < ids.length; start += IDS_AT_ONCE) {
    const some = ids.slice(start, start + IDS_AT_ONCE).join();
    found.push(...(await get("/v1/sessions", { ...query, ids: some, all_hosts: true }, { signal })).sessions);
  }
  return found;
}

// `onChange` is given `{ sessions, hasMore, isLooking, silent }`. `wanted` is how many of the most recent to read.
// It returns `more(count)`, and `reread(ids)` for a change that the caller has made.
export function sessionSource({ query, wanted, signal, onChange, onError }) {
  const sessions = new Map();
  const changed = new Set();
  let pass = null; // This is one reading of the list from its top.

  const read = (more) => get("/v1/sessions", { ...query, order: "recent", all_hosts: true, ...more }, { signal });
  const isLooking = () => !pass || (pass.next !== null && pass.count < wanted);

  function take(found, { doubted }) {
    for (const session of found) sessions.set(session.id, session), doubted.delete(session.id);
  }

  // Whatever needs a person is read whole, however long ago it was active.
  async function readPage() {
    const own = (pass ??= { count: 0, doubted: new Set(sessions.keys()) });
    const [page, ...pressing] = await Promise.all([
      read({ after: own.next, limit: Math.min(MOST, wanted - own.count), partial: true }),
      ...(own.next ? [] : [read({ active: true, limit: MOST }), read({ unseen: true, limit: MOST })]),
    ]);
    for (const each of [page, ...pressing]) take(each.sessions, own);
    Object.assign(own, { next: page.next, count: own.count + page.sessions.length });
    own.silent = { ...own.silent, ...page.silent };
    own.hasMoreUnseen ||= Boolean(pressing[1]?.next);
    if (!isLooking()) for (const id of own.doubted) changed.add(id), own.doubted.delete(id);
  }

  async function readChanged() {
    const ids = [...changed];
    changed.clear();
    try {
      const found = await sessionsNamed(ids, query, signal);
      for (const id of ids) sessions.delete(id);
      for (const session of found) sessions.set(session.id, session);
    } catch (error) {
      for (const id of ids) changed.add(id);
      throw error;
    }
  }

  async function refresh() {
    if (isLooking()) await readPage();
    if (changed.size) await readChanged();
    if (isLooking()) again();
    const { next, silent } = pass ?? {};
    onChange({ sessions: [...sessions.values()], hasMore: Boolean(next), isLooking: isLooking(), silent });
  }

  function note(ids) {
    for (const id of ids) changed.add(id);
    return ids.length;
  }

  news.addEventListener("resumed", () => (pass = null), { signal });
  const again = watch(signal, (change) => note(change.sessions), refresh, onError);
  return {
    more: (count) => ((wanted = (pass?.count ?? wanted) + count), again()),
    reread(ids) {
      if (pass?.hasMoreUnseen) pass = null; // There may now be room for the rest.
      note(ids);
      return again();
    },
  };
}
