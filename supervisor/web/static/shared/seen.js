// Tells the daemon what a person has seen. Each turn is named, so one that ends after the look stays new.

import { call, patiently, sessionPath } from "./api.js";

export const markSeen = (sessions) =>
  call("POST", "/v1/seen", { turns: Object.fromEntries(sessions.map(({ id, unseen }) => [id, unseen])) });

// A window that another one covers may not count as hidden, so it must also have the focus.
export const isInFront = () => !document.hidden && document.hasFocus();

// It returns a function to call with each snapshot that is shown. Only a tab that is in front is seen.
export function seenWhileShown(signal) {
  let [shown, told] = [null, ""];
  function tell() {
    if (!isInFront() || !shown?.unseen || shown.unseen === told) return;
    const [path, body] = [sessionPath(shown.id, "seen"), { turn_id: (told = shown.unseen) }];
    patiently(() => call("POST", path, body)).catch(() => (told = ""));
  }
  document.addEventListener("visibilitychange", tell, { signal });
  addEventListener("focus", tell, { signal });
  return (session) => ((shown = session), tell());
}
