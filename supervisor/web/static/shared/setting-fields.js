// A control for each row of the daemon's table of settings, but for those that the agent picker has.

import { get, patiently } from "./api.js";
import { fill, h, labelled } from "./dom.js";
import { exact, settingLabel, settingValue } from "./format.js";
import { hostPath } from "./hosts.js";

const PICKED = ["model", "permission_mode"];

// `values` are those in force. `changes()` has only what the person has touched, with null for the config's value.
export function settingFields(host, values, signal) {
  const element = h(".agent-picker");
  const changes = {};
  let [rows, offer] = [[], undefined];

  function control({ name, help, choices, offered_as: offeredAs, is_list: isList }) {
    if (isList) return listControl(name, help);
    const now = name in changes ? changes[name] : values[name];
    if (!choices.length && !offeredAs) {
      const oninput = ({ target }) => (changes[name] = target.value.trim() || null);
      return labelled(settingLabel(name), h("input", { value: now ?? "", title: help, oninput }));
    }
    const listed = offeredAs ? (offer?.[offeredAs] ?? []).map(({ id }) => id) : choices;
    const all = [...new Set([null, ...listed, now])];
    const options = all.map((value) => h("option", {}, value === null ? "Default" : exact(settingValue(value))));
    const select = h("select", { title: help, onchange: () => (changes[name] = all[select.selectedIndex]) }, options);
    select.selectedIndex = all.indexOf(now);
    return all.length > 1 ? labelled(settingLabel(name), select) : null;
  }

  // The API adds to a list, or empties the session's own part. It cannot do both at once.
  function listControl(name, help) {
    function note() {
      const entries = added.value.split(",").map((entry) => entry.trim()).filter(Boolean);
      added.disabled = empties.checked;
      if (empties.checked || entries.length) changes[name] = empties.checked ? null : entries;
      else delete changes[name];
    }
    const title = `${help} Commas separate new entries.`;
    const added = h("input", { value: settingValue(changes[name] ?? []), placeholder: "Add…", title, oninput: note });
    const empties = h("input", { type: "checkbox", checked: changes[name] === null, oninput: note });
    const inForce = values[name].length && [
      h("p.dim", {}, exact(settingValue(values[name]))),
      h("label.tick.dim", {}, empties, "Remove what this session has added"),
    ];
    return h(".field", {}, labelled(settingLabel(name), added), inForce);
  }

  const draw = () => fill(element, rows.filter(({ name }) => !PICKED.includes(name)).map(control));
  patiently(() => get(hostPath(host, "settings"), {}, { signal }), signal)
    .then(({ settings }) => ((rows = settings), draw()), (error) => fill(element, h("p.dim", {}, error.message)));
  return {
    element,
    changes: () => changes,
    showOffer: (latest) => latest !== offer && ((offer = latest), draw()),
  };
}
