// The fleet's hosts, and the messages that wait for one or did not reach it.

import { actionButton } from "./actions.js";
import { call, get } from "./api.js";
import { errorLine, h, keyedList, redrawer } from "./dom.js";
import { exact, facts } from "./format.js";
import { holder } from "./steady.js";
import { watch } from "./streams.js";

const MOST_LETTERS = 50;
const WORDS = { kept: "Kept", taken: "Arriving", refused: "Refused", lost: "Lost" };

// `letters` belongs above the sessions, and is empty while nothing waits.
export function fleetCards(signal) {
  const [hosts, list, error, trouble] = [h("ul.hosts"), h("ul.card.list"), errorLine(), errorLine()];
  const title = "On the way to a host";
  const letters = h("section.group", { "aria-label": title, hidden: true },
    h("header", {}, h("h2", {}, title)), list, error);
  const drawHosts = redrawer(hosts, (all) => all.map(hostLine));
  const [hold, drawLetters] = [holder(list), keyedList(list, ({ id }) => id, (letter) => letterRow(letter, error))];
  let shown = [];

  async function readHosts() {
    drawHosts((await get("/v1/hosts", { as_known: true }, { signal })).hosts);
    trouble.textContent = "";
  }

  async function readLetters() {
    const found = (await get("/v1/outbox", { limit: MOST_LETTERS }, { signal })).letters;
    const hasShifted = shown.some(({ id }, index) => id !== found[index]?.id);
    drawLetters((shown = found));
    if (hasShifted) hold();
    letters.hidden = !found.length;
  }

  watch(signal, () => false, readHosts, (failure) => (drawHosts([]), (trouble.textContent = failure.message)));
  watch(signal, (change) => change.letters?.length, readLetters, (failure) => (error.textContent = failure.message));
  return { letters, hosts: h("section.card.padded", { "aria-label": "Hosts" }, h("h2", {}, "Hosts"), hosts, trouble) };
}

function hostLine({ name, is_up: isUp, is_this: isThis, version, projects, error }) {
  const [kind, words] = isUp ? ["running", "Up"] : version ? ["failed", "Down"] : ["idle", "Invited"];
  return h("li", {},
    h("span.line", {}, h("span.title", {}, isThis ? `${name} (this one)` : name), h(`span.badge.${kind}`, {}, words)),
    h("p.dim", {}, exact(error ?? Object.keys(projects).join(", "))));
}

function letterRow({ id }, error) {
  const element = h("li.letter");
  const dismiss = () => call("DELETE", `/v1/outbox/${id}`);
  const update = redrawer(element, ({ text, session, status, detail, is_silent: isSilent }) => {
    const hasFailed = status === "refused" || status === "lost";
    const words = isSilent && status !== "kept" ? "Host silent" : WORDS[status];
    const label = hasFailed ? "Dismiss" : status === "kept" && "Cancel";
    return [
      h("span.line", {},
        h("span.title", {}, exact(text || "A new session")),
        h(`span.badge.${hasFailed ? "failed" : "queued"}`, {}, words),
        label && actionButton("button.link", label, error, dismiss, { "data-key": id })),
      h("p.dim", {}, exact(facts(session, detail))),
    ];
  });
  return { element, update };
}
