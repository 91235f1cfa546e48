// The half of a sign-in that no other port of this host can read. The cookie is the other half.

const KEYS = "keys of the sign-in";

// They are read each time, since another tab may have signed in.
const keys = () => (localStorage.getItem(KEYS) ?? " ").split(" ");
const withParameter = (address, key) => `${address}${address.includes("?") ? "&" : "?"}console_key=${key}`;

export const keyHeaders = () => ({ "Longwatch-Key": keys()[0] });
export const streamAddress = (address) => withParameter(address, keys()[0]);
// A person may copy this one, so its key opens only files.
export const fileAddress = (address) => withParameter(address, keys()[1]);

// `page` is what a sign-in link answered. It says whether that had any keys.
export function takeKeys(page) {
  const given = page.querySelector("meta[name=keys]");
  if (given) localStorage.setItem(KEYS, given.content);
  given?.remove();
  return Boolean(given);
}

if (takeKeys(document)) history.replaceState(null, "", `/${location.hash}`);
