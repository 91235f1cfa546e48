// The Walls tab: what a session can reach, which hosts it was refused, and the ports that it serves.

import { actionButton, askFirst, button, perform } from "../shared/actions.js";
import { call, get, patiently, pause, sessionPath } from "../shared/api.js";
import { errorLine, fill, h, keyedList, labelled, redrawer } from "../shared/dom.js";
import { age, exact, facts, titleOf } from "../shared/format.js";
import { sessionGone, sessionHeading } from "../shared/heading.js";
import { hostOf } from "../shared/hosts.js";
import { watch } from "../shared/streams.js";

const LOOK_SECONDS = 3; // No event tells of a refusal between turns, or of a server that has begun to listen.
const OPEN = "It is not confined, so its agent can read, write and reach all that you can.";
const CONFINED = "It is confined. It sees none of your other files, sessions or processes.";
const RISK = "Whatever the session can read, it could then send to this host. It holds from the next turn.";
const USUAL = [
  ["writes", "It writes to", "its directory, and a home and a /tmp of its own"],
  ["reads", "It also reads", "the system, your toolchains, and its CLI with your settings for that"],
  ["hosts", "It reaches", "its model and the usual package registries"],
];
const LOOPBACK = /^(localhost|127(\.\d+){3}|\[::1\])$/;

export async function showWalls({ view, parts: [, id], signal, setTitle }) {
  const read = (...route) => get(sessionPath(id, ...route), {}, { signal });
  let session = await patiently(read, signal);
  const [heading, trouble] = [sessionHeading(id, "walls", signal), errorLine()];
  const [walls, refused] = [h("section.card.padded"), h("section.card.padded", { "aria-label": "Refused hosts" })];
  const [drawWalls, ports] = [redrawer(walls, describe), portsCard(id)];
  const drawRefused = redrawer(refused, (hosts) => hosts.length && [
    h("h2", {}, "Refused hosts"),
    h("ul", {}, hosts.map((each) => refusedRow(each, () => allow(session, each.host).then(() => void again())))),
  ]);
  heading.update(session);
  fill(view, h(".walls", {}, heading.element, h(".column", {}, trouble, refused, walls, ports.element)));

  async function refresh() {
    const [latest, { refused: hosts, ...reach }, listening] = await Promise.all([read(), read("walls"), read("ports")]);
    heading.update((session = latest));
    setTitle(`Walls · ${titleOf(session)}`);
    drawWalls(reach);
    drawRefused(hosts.map((each) => ({ ...each, at: age(each.at) })));
    ports.update(listening.ports);
    fill(trouble);
  }
  const fail = (error) => (error.status === 404 ? fill(view, sessionGone(error)) : fill(trouble, error.message));
  const again = watch(signal, ({ sessions }) => sessions.includes(id), refresh, fail);
  while (await pause(1000 * LOOK_SECONDS).then(() => !signal.aborted && walls.isConnected)) {
    if (!document.hidden) await again();
  }
}

function describe(walls) {
  const row = ([name, term, usual]) => [
    h("dt.dim", {}, term),
    h("dd", {}, usual, walls[name].map((entry) => [", ", h("code", {}, exact(entry))])),
  ];
  const account = walls.confined ? [h("p", {}, CONFINED), h("dl", {}, USUAL.map(row))] : h("p", {}, OPEN);
  return [h("h2", {}, "Walls"), account];
}

function refusedRow({ host, reached_as: name, at }, onAllow) {
  return h("li", {},
    h("div", {}, h("code", {}, exact(host)), h("p.dim", {}, facts(name && `a private address of ${exact(name)}`, at))),
    button("button", "Allow…", onAllow, { "aria-label": `Allow ${host}`, "data-key": host }));
}

const allow = (session, host) => askFirst({
  title: "Allow this host?",
  body: [h("p", {}, h("code", {}, exact(host)), ` for “${titleOf(session)}”`), h("p.risk", {}, RISK)],
  confirm: "Allow",
  action: () => call("PATCH", sessionPath(session.id), { settings: { allow_hosts: [host] } }),
});

// A port is opened only when a person asks, since that lets every local program reach it.
function portsCard(id) {
  const [list, error] = [h("ul"), errorLine()];
  const none = h("p.dim", {}, "Its agent listens on no port now.");
  const typed = h("input", { type: "number", min: 1, max: 65535, required: true });
  const [submit, asked] = [h("button", {}, "Get a link"), new Map()];
  let listening = [];

  async function open(port) {
    asked.set(port, (await call("POST", sessionPath(id, "ports"), { port })).url);
    draw();
  }
  const drawRows = keyedList(list, (port) => port, (port) => {
    const element = h("li");
    const ask = actionButton("button", "Get a link", error, () => open(port), { "data-key": "link" });
    const drawRow = redrawer(element, (url) => [h("b", {}, `Port ${port}`), url ? preview(id, url) : ask]);
    return { element, update: () => drawRow(asked.get(port)) };
  });
  function draw() {
    drawRows([...new Set([...listening, ...asked.keys()])]);
    none.hidden = listening.length > 0;
  }
  const onsubmit = (event) => (event.preventDefault(), perform(submit, error, () => open(typed.valueAsNumber)));
  const element = h("section.card.padded", { "aria-label": "Ports" }, h("h2", {}, "Ports"), none, list,
    h("form.actions", { onsubmit }, labelled("Another port", typed), submit), error);
  return { element, update: (ports) => ((listening = ports), draw()) };
}

// It is never on the console's own host name, so it has neither its origin nor its cookie.
function preview(id, address) {
  const url = new URL(address);
  if (url.protocol !== "http:" || !LOOPBACK.test(url.hostname)) return h("span.error", {}, "It is no local address.");
  if (hostOf(id) || !LOOPBACK.test(location.hostname)) {
    const where = hostOf(id) || "the machine of the daemon";
    return h("span", {}, h("code", {}, url.href), h("span.dim", {}, ` works only on ${where}`));
  }
  if (url.hostname === location.hostname) url.hostname = url.hostname === "localhost" ? "127.0.0.1" : "localhost";
  return h("a", { href: url.href, target: "_blank", rel: "noopener noreferrer", "data-key": "link" }, url.href);
}
