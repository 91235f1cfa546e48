// Search over all turns.

import { get, pause } from "./api.js";
import { empty, fill, h } from "./dom.js";
import { age, facts } from "./format.js";

export function searchBox(results, setActive) {
  const label = "Search all conversations";
  const input = h("input", { type: "search", placeholder: label, "aria-label": label, oninput: search });
  let latest = 0;

  async function search() {
    const [mine, q] = [++latest, input.value.trim()];
    await pause(150);
    if (mine !== latest) return;
    setActive(Boolean(q));
    if (!q) return fill(results);
    const list = h(".card.list");

    async function load(after) {
      const page = await get("/v1/search", { q, after }).catch((error) => ({ hits: [], error }));
      if (mine !== latest) return;
      list.append(...page.hits.map(hit));
      if (!list.children.length) list.append(empty("Nothing found", page.error?.message ?? "Only whole words match."));
      const partial = page.indexing && h("p.dim", {}, "The index is still being built, so there may be more.");
      fill(results, list, partial, page.next && h("button", { onclick: () => load(page.next) }, "Show more"));
    }
    await load();
  }
  return input;
}

function hit(found) {
  const chars = Array.from(found.snippet);
  const edges = [0, ...found.marks.flat(), chars.length];
  const pieces = edges.slice(1).map((end, index) => {
    const text = chars.slice(edges[index], end).join("");
    return index % 2 ? h("mark", {}, text) : text;
  });
  const where = facts(found.session, found.role, found.project, age(found.ts));
  return h("a.hit", { href: `#/s/${found.session}/${found.cursor}` }, h("span", {}, pieces), h("span.dim", {}, where));
}
