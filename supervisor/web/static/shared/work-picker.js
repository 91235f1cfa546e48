// Where new work runs and with which agent. On a fleet's control host, that begins with the host.

import { agentPicker } from "./agent-picker.js";
import { fill, h, labelled, options } from "./dom.js";
import { ANY_HOST } from "./hosts.js";
import { keptField, recall } from "./kept.js";
import { placePicker } from "./place-picker.js";

// `folders` is from `GET /v1/folders`, and `hosts` from `otherHosts`. Each host's choices are kept apart.
// `value()` has the fields of a new session, and `host` is null for this one.
export function workPicker({ folders, hosts, key, signal, whenWanted, needsWorktree }) {
  // A host that was chosen stays so even if it is not known now, or its work would silently run here.
  const others = new Set([...hosts.map(({ name }) => name), recall(`${key} host`)?.value].filter(Boolean));
  const listed = [...others].filter((name) => name !== ANY_HOST).map((name) => [name, name]);
  const names = [["", "This one"], ...listed, [ANY_HOST, "Any that has room"]];
  const host = keptField(`${key} host`, h("select", {}, options(names)));
  const chosen = h(".contents");
  let place, agent;

  function draw() {
    const own = host.value ? `${key} ${host.value}` : key;
    const able = hosts.filter(({ name }) => [name, ANY_HOST].includes(host.value));
    const agents = host.value ? [...new Set(able.flatMap((each) => each.agents))] : null;
    const needs = { needsProject: host.value === ANY_HOST, needsWorktree };
    place = placePicker(host.value ? foldersOf(able) : folders, own, needs);
    const asked = able.length === 1 && able[0].is_up && host.value !== ANY_HOST;
    agent = agentPicker({ key: `${own} agent`, host: asked ? host.value : "", names: agents, whenWanted, signal });
    agent.setUsual(place.provider());
    place.element.addEventListener("change", () => agent.setUsual(place.provider(), true));
    fill(chosen, place.element, agent.element);
  }

  host.addEventListener("change", draw);
  draw();
  return {
    element: h(".contents", {}, others.size && labelled("Host", host), chosen),
    value: () => ({ host: host.value || null, ...place.value(), ...agent.value() }),
  };
}

function foldersOf(hosts) {
  const projects = hosts.flatMap(({ projects: own, default_agent: usual }) =>
    Object.entries(own).map(([name, provider]) => [name, { name, provider: provider || usual }]));
  return { projects: [...new Map(projects).values()], recent: [], default: null, home: "" };
}
