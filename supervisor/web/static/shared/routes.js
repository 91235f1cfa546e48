// The address holds which page is shown and how it is filtered, so Back, a reload and a link all keep that.

import { withQuery } from "./api.js";

// A colon, as in the name of another host's session, is the one sign of an id that would be escaped.
const readable = (path) => path.replaceAll(/%3A/gi, ":");

export const link = (parts, query) => withQuery(`#/${readable(parts.map(encodeURIComponent).join("/"))}`, query);
export const sessionLink = (id, query) => link(["s", id], query);

export function currentPlace() {
  const [, path, search] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash);
  return { parts: readable(path).split("/").filter(Boolean), query: Object.fromEntries(new URLSearchParams(search)) };
}

// Changes the address's query, without drawing the page again or adding to the history.
export function noteInAddress(changes) {
  const { parts, query } = currentPlace();
  const kept = Object.entries({ ...query, ...changes }).filter(([, value]) => value);
  history.replaceState(history.state, "", link(parts, Object.fromEntries(kept)));
}

export const redrawPage = () => dispatchEvent(new Event("hashchange"));
