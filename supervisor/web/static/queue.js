// The messages that the agent has yet to take up.

import { actionButton } from "./actions.js";
import { call, sessionPath } from "./api.js";
import { errorLine, h, keyedList, redrawer } from "./dom.js";
import { exact } from "./format.js";
import { holder } from "./steady.js";
import { attachment } from "./turns.js";

// `onChange` is called after a message was cancelled.
export function messageQueue(sessionId, onChange) {
  const [list, error] = [h("div"), errorLine()];
  const hold = holder(list);
  const draw = keyedList(list, ({ id }) => id, (message) => waitingMessage(sessionId, message, error, onChange));
  let shown = [];

  function update({ sent, queue }) {
    const messages = [...sent.map((message) => ({ ...message, isSent: true })), ...queue];
    const hasShifted = shown.some(({ id }, index) => id !== messages[index]?.id);
    draw((shown = messages));
    if (hasShifted) hold();
    if (!messages.length) error.textContent = "";
  }
  return { element: h("div", {}, list, error), update };
}

function waitingMessage(sessionId, { id, text, attachments = [], until }, error, onChange) {
  const cancel = () => call("DELETE", sessionPath(sessionId, "messages", id)).then(onChange);
  const files = attachments.length && h(".files", {}, attachments.map((file) => attachment(sessionId, file)));
  const check = until && h("p.dim", {}, "Check: ", h("code", {}, exact(until.command)));
  const footer = h("footer.dim");
  const drawFooter = redrawer(footer, (isSent) =>
    (isSent ? "sent to the agent" : ["queued · ", actionButton("button.link", "Cancel", error, cancel)]));
  return {
    element: h("article.turn.user.queued", {}, h(".bubble", {}, h(".plain", {}, text), files, check), footer),
    update: ({ isSent }) => drawFooter(Boolean(isSent)),
  };
}
