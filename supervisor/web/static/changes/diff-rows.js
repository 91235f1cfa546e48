// Draws one line of a diff.

import { button } from "../shared/actions.js";
import { changedSpan, isCode } from "./diff-lines.js";
import { fill, h } from "../shared/dom.js";
import { visible } from "../shared/sections.js";

export const MOST_CHARS = 1000; // The rest of a line is shown on request.

export function row(line) {
  if (!isCode(line)) return h(`.diff-line.is-${line.kind}`, {}, h("code", {}, visible(line.text.slice(0, MOST_CHARS))));
  const numbers = ["old", "new"].map((side) => h(`span.${side}-number`, {}, line[side] && String(line[side])));
  const gutter = h("span.gutter", { title: "Comment on this line" }, numbers);
  const kinds = `.is-${line.kind}${line.isNew ? ".is-new" : ""}`;
  return h(`.diff-line${kinds}`, { tabindex: -1 }, gutter, h("code", {}, content(line)));
}

let recolouring = Promise.resolve();

// Colours come for hundreds of lines at once. Each call gets a frame of its own, to keep that frame short.
export function recolourInTurn(rows, lines) {
  recolouring = recolouring.then(() => {
    if (!rows[0].isConnected) return;
    rows.forEach((element, at) => recolour(element, lines[at]));
    return new Promise(requestAnimationFrame);
  });
}

function recolour(element, line) {
  if (line.tones?.some(([, tone]) => tone)) fill(element.lastChild, content(line));
}

function content(line) {
  const text = line.text.replace(/\r$/, "");
  const ending = text !== line.text && h("span.remark", { title: "Carriage return" }, "␍");
  if (text.length > MOST_CHARS) {
    const label = `… ${(text.length - MOST_CHARS).toLocaleString()} more characters`;
    const more = button("button.link", label, () => fill(more.parentNode, visible(text), ending));
    return [visible(text.slice(0, MOST_CHARS)), more];
  }
  const tones = line.tones ?? [];
  const [from, to] = (line.partner?.text.length <= MOST_CHARS && changedSpan(line)) || [0, 0];
  const cuts = [...new Set([0, from, to, ...tones.map(([end]) => end), text.length])].sort((a, b) => a - b);
  const pieces = cuts.slice(1).map((end, index) => {
    const piece = visible(text.slice(cuts[index], end));
    const tone = tones.find(([toneEnd]) => toneEnd >= end)?.[1] ?? "";
    const isChanged = cuts[index] >= from && end <= to;
    return piece && (tone || isChanged) ? h(`${isChanged ? "mark" : "span"}.${tone}`, {}, piece) : piece;
  });
  return [pieces, ending];
}
