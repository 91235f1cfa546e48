// What an agent left running between turns, and the button that ends it.

import { actionButton } from "./actions.js";
import { call, sessionPath } from "./api.js";
import { h, redrawer } from "./dom.js";
import { work } from "./format.js";

export function backgroundWork(element, sessionId, error, onChange) {
  const stopAll = () => call("POST", sessionPath(sessionId, "interrupt"), { all: true, by: "web" }).then(onChange);
  const title = "Ends the background work, the running turn and the queue";
  return redrawer(element, (items) => items.length && [
    h("ul.dim", { "aria-label": "Background work" }, items.map((item) => h("li", {}, work(item)))),
    actionButton("button.danger", "Stop all", error, stopAll, { "data-key": "stop-all", title }),
  ]);
}
