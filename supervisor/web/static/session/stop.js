// The Stop button. It names the work that the page shows, so it cannot end what comes after that.

import { actionButton, toast } from "../shared/actions.js";
import { call, sessionPath } from "../shared/api.js";
import { holder } from "../shared/steady.js";

const STOP_SECONDS = 60; // The answer comes once the agent has stopped, or has been ended.

export function stopButton(sessionId, error, onChange) {
  let target = null;
  const element = actionButton("button.danger", "Stop", error, async () => {
    const path = sessionPath(sessionId, "interrupt");
    const { stopped } = await call("POST", path, { ...target, by: "web" }, { seconds: STOP_SECONDS });
    if (!stopped) toast("That had already ended, so nothing was stopped.");
    await onChange();
  });
  const hold = holder(element);

  function update({ message_id: message, turn_id: turn }) {
    const next = message ? { message_id: message } : turn && { turn_id: turn };
    if (target && JSON.stringify(next) !== JSON.stringify(target)) hold();
    target = next;
    element.hidden = !target;
  }
  return { element, update };
}
