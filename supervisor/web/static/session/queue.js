// The messages that the agent has yet to take up.

import { actionButton } from "../shared/actions.js";
import { call, sessionPath } from "../shared/api.js";
import { errorLine, h, keyedList, redrawer } from "../shared/dom.js";
import { holder } from "../shared/steady.js";
import { attachment, checkSteps } from "../shared/turns.js";

// `onChange` is called after a message was cancelled or released.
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
  const resume = () => call("POST", sessionPath(sessionId, "resume"), { by: "web" }).then(onChange);
  const files = attachments.length && h(".files", {}, attachments.map((file) => attachment(sessionId, file)));
  const check = until && h("p.dim", {}, "Check: ", checkSteps(until));
  const footer = h("footer.dim");
  const heldNote = () => [
    "held, since the work ahead of it went wrong · ",
    actionButton("button.link", "Resume", error, resume),
  ];
  const drawFooter = redrawer(footer, (status) => (status === "sent" ? "sent to the agent" : [
    status === "held" ? heldNote() : "queued",
    " · ",
    actionButton("button.link", "Cancel", error, cancel),
  ].flat()));
  return {
    element: h("article.turn.user.queued", {}, h(".bubble", {}, h(".plain", {}, text), files, check), footer),
    update: ({ isSent, held }) => drawFooter((isSent && "sent") || (held && "held") || "queued"),
  };
}
