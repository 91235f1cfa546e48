// The fleet's hosts, and the messages that wait for one or did not reach it.

import { actionButton, askFirst } from "./actions.js";
import { call, get } from "./api.js";
import { errorLine, h, keyedList, redrawer, withCode } from "./dom.js";
import { exact, facts } from "./format.js";
import { holder } from "./steady.js";
import { watch } from "./streams.js";

const [MOST_LETTERS, MOST_UNFOLDED] = [200, 2];
const WORDS = { kept: "Kept", taken: "Arriving", refused: "Refused", lost: "Lost", cancelled: "In doubt" };

export function hostsCard(signal) {
  const [list, error] = [h("ul.hosts"), errorLine()];
  const draw = redrawer(list, (hosts) => hosts.map(hostLine));
  const read = async () => draw((await get("/v1/hosts", { as_known: true }, { signal })).hosts);
  watch(signal, () => false, read, (failure) => (error.textContent = failure.message));
  return h("section.card.padded", { "aria-label": "Hosts" }, h("h2", {}, "Hosts"), list, error);
}

// It is hidden while there are none. With no `session`, a long list starts folded, to leave room for the sessions.
export function lettersCard(signal, session) {
  const [list, error, summary] = [h("ul.card.list"), errorLine(), h("summary")];
  const folding = h("details", {}, summary, list);
  const element = h("section.group.letters", { "aria-label": "Outbox", hidden: true }, folding, error);
  const [hold, draw] = [holder(list), keyedList(list, ({ id }) => id, (letter) => letterRow(letter, error))];
  let shown = [];

  async function read() {
    const found = (await get("/v1/outbox", { session, limit: MOST_LETTERS }, { signal })).letters;
    const hasShifted = shown.some(({ id }, index) => id !== found[index]?.id);
    const failed = found.filter(hasFailed).length;
    if (!shown.length) folding.open = Boolean(session) || found.length <= MOST_UNFOLDED;
    draw((shown = found));
    if (hasShifted) hold();
    const waiting = found.length - failed;
    summary.textContent = facts(waiting && `${waiting} waiting for a host`, failed && `${failed} not delivered`);
    element.hidden = !found.length;
  }

  watch(signal, (change) => change.letters?.length, read, (failure) => (error.textContent = failure.message));
  return element;
}

const hasFailed = ({ status }) => ["refused", "lost", "cancelled"].includes(status);

function hostLine({ name, is_up: isUp, is_this: isThis, version, projects, error }) {
  const [kind, words] = isUp ? ["running", "Up"] : version ? ["failed", "Down"] : ["idle", "Invited"];
  return h("li", {},
    h("span.line", {}, h("span.title", {}, isThis ? `${name} (this one)` : name), h(`span.badge.${kind}`, {}, words)),
    h("p.dim", {}, exact(error ?? Object.keys(projects).join(", "))));
}

function letterRow({ id }, error) {
  const element = h("li.letter");
  const dismiss = () => askToDiscard(`/v1/outbox/${id}`);
  const update = redrawer(element, ({ text, session, status, detail, is_silent: isSilent }) => {
    const isOver = hasFailed({ status });
    const words = isSilent && status !== "kept" ? "Host silent" : WORDS[status];
    const label = isOver ? "Dismiss" : status === "kept" && "Cancel";
    return [
      h("span.line", {},
        h("span.title", {}, exact(text || (status === "accepted" ? "A delivered message" : "A new session"))),
        h(`span.badge.${isOver ? "failed" : "queued"}`, {}, words),
        label && actionButton("button.link", label, error, dismiss, { "data-key": id })),
      h("p.dim", {}, withCode(exact(facts(session, detail)))),
    ];
  });
  return { element, update };
}

// The outbox may have the only copy, such as of a whole review, so that is shown once more.
async function askToDiscard(path) {
  const { text } = await get(path, { whole: true });
  const body = [
    h("p", {}, "All of this message is dropped. Copy it first if you want to keep it."),
    text && h("pre.discarded", { tabindex: 0 }, exact(text)),
  ];
  const action = () => call("DELETE", path);
  return askFirst({ title: "Discard this message?", body, confirm: "Discard", isDangerous: true, action });
}
