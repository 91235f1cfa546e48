// The page for a browser that is not signed in, and the way back to where it was going.

import { perform } from "../shared/actions.js";
import { get } from "../shared/api.js";
import { empty, errorLine, h, labelled } from "../shared/dom.js";
import { takeKeys } from "../shared/key.js";

const PLACE = "place before sign-in"; // It is in localStorage, since a link often opens in a new tab.
const PLACE_MINUTES = 30;
const LINK_SECONDS = 20;

export function signInPage() {
  if (location.hash.length > "#/".length) {
    localStorage.setItem(PLACE, JSON.stringify({ hash: location.hash, until: Date.now() + 60_000 * PLACE_MINUTES }));
  }
  const field = h("input", { required: true, inputmode: "url", autocomplete: "off", autocapitalize: "none" });
  const [submit, error] = [h("button.primary", {}, "Sign in"), errorLine()];
  function onsubmit(event) {
    event.preventDefault();
    perform(submit, error, () => redeem(field.value));
  }
  // An app on an iPhone's home screen has its own cookies, and links never open in it.
  const form = h("form.card.padded", { onsubmit }, labelled("Or paste the link here", field), error, submit);
  const advice = ["Run ", h("code", {}, "longwatch web"), " for a new link. Each works once."];
  return h(".sign-in", {}, empty("You are not signed in", advice), form);
}

// Only the part after "#" is ever taken back, so this cannot lead to another site.
export function returnToPlace() {
  if (location.hash) return;
  const place = JSON.parse(localStorage.getItem(PLACE));
  localStorage.removeItem(PLACE);
  if (place?.until > Date.now() && place.hash.startsWith("#")) history.replaceState(null, "", place.hash);
}

// Only the code is used, so a link that was printed for another address works too.
async function redeem(link) {
  const code = /\/login\?code=([\w-]+)/.exec(link)?.[1];
  if (!code) throw new Error("That is not a sign-in link. One ends in /login?code= and a code.");
  const answer = fetch(`/login?code=${code}`, { signal: AbortSignal.timeout(1000 * LINK_SECONDS) });
  const page = await answer.then((response) => response.text()).catch(() => {
    throw new Error("The daemon did not answer.");
  });
  takeKeys(new DOMParser().parseFromString(page, "text/html"));
  await get("/v1/ready").catch((error) => {
    throw error.status === 401 ? new Error("That link was used already, or is over 5 minutes old.") : error;
  });
  localStorage.removeItem(PLACE);
}
