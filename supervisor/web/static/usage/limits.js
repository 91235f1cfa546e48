// How much of each provider's windows is used, and of the daily limit.

import { get, pause } from "../shared/api.js";
import { h, redrawer } from "../shared/dom.js";
import { clock, exact, facts } from "../shared/format.js";
import { watch } from "../shared/streams.js";
import { sentence } from "../shared/work-facts.js";

const REST_SECONDS = 1;

export function limitsCard(signal) {
  const element = h("section.card.padded.limits", { "aria-label": "Limits" });
  const draw = redrawer(element, ({ providers, daily }) => {
    const rows = [daily && h("li", {}, `Daily limit: ${daily}`), ...providers.flatMap(providerRows)].filter(Boolean);
    return rows.length && [h("h2", {}, "Limits on this host"), h("ul", {}, rows)];
  });
  const refresh = async () => (draw(await get("/v1/limits", {}, { signal })), await pause(1000 * REST_SECONDS));
  watch(signal, ({ sessions }) => sessions.length, refresh, () => {});
  return element;
}

function providerRows({ name, windows, paused }) {
  const rows = windows.map(({ name: period, used_percent: used, resets_at: resets }) => {
    const label = exact(`${name}, ${period}`);
    return h("li", {},
      h("span", {}, `${label}: `, facts(`${Math.round(used)}% used`, resets && `resets ${clock(1000 * resets)}`)),
      h("meter", { value: used, max: 100, high: 80, optimum: 0, "aria-label": label }));
  });
  return [...rows, paused && h("li.partial", {}, sentence(`paused, since ${paused.reason}`))];
}
