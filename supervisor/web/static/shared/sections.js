// The parts of a request or a tool call: code, a diff, a plan, a note, the directory and the risks.

import { h } from "./dom.js";
import { Prose } from "./markdown.js";

const UNSEEN = new RegExp(
  String.raw`[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u061c\u180e\u200b-\u200f` +
  String.raw`\u2028-\u202e\u2060-\u206f\ufeff\ufff9-\ufffb\u{e0000}-\u{e007f}]`, "gu");
const HUNK = /^@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@/;
const PIECE_LINES = 200;
const MOST_COLOURED_LINES = 20_000; // A longer diff is shown whole, without colours.

// Every character can be seen, even the marks that prose needs and that take up no room.
export const visible = (text) =>
  text.replace(UNSEEN, (char) => `\\u${char.codePointAt(0).toString(16).padStart(4, "0")}`);

export function code(text) {
  const lines = visible(text).split(/(?<=\n)/);
  return h("pre", { tabindex: 0 }, isLong(lines) ? inPieces(lines.map((line) => ["", line])) : lines.join(""));
}

export function section({ kind, text }) {
  if (kind === "diff") return diff(text);
  if (kind === "markdown") return plan(text);
  if (kind === "risk") return h("p.risk", {}, h("b", {}, "Risk: "), visible(text));
  if (kind === "directory") return h("p.directory", {}, "Directory: ", h("code", {}, visible(text)));
  return kind === "note" ? h("p.aside", {}, text) : code(text);
}

function plan(text) {
  return h(".plan", {}, new Prose(visible(text)).element, onRequest("Show the source", () => code(text)));
}

export function onRequest(label, build) {
  function onclick() {
    const built = build();
    button.replaceWith(built);
    built.focus({ preventScroll: true });
  }
  const button = h("button.link.more", { type: "button", onclick }, label);
  return button;
}

// It counts each hunk's lines, since a removed "-- comment" looks like a file's header.
function diff(text) {
  let remaining = 0;
  function kind(line) {
    const hunk = HUNK.exec(line);
    if (hunk) remaining = Number(hunk[1] ?? 1) + Number(hunk[2] ?? 1);
    if (hunk || (remaining <= 0 && /^(---|\+\+\+) /.test(line))) return "dim";
    remaining -= { "+": 1, "-": 1, "\\": 0 }[line[0]] ?? 2;
    return { "+": "added", "-": "removed" }[line[0]] ?? "";
  }
  const lines = visible(text).split("\n");
  if (lines.length > MOST_COLOURED_LINES) return code(text);
  const marked = lines.map((line) => [kind(line), `${line}\n`]);
  return h("pre.diff", { tabindex: 0 }, isLong(lines) ? inPieces(marked) : marked.map(draw));
}

const isLong = (lines) => lines.length > 2 * PIECE_LINES;
const draw = ([kind, text]) => h(`span.${kind}`, {}, text);

// The browser lays out only the pieces of a long text that are near the screen. Find and copy still reach all.
function inPieces(lines) {
  return Array.from({ length: Math.ceil(lines.length / PIECE_LINES) }, (_, index) => {
    const [own, runs] = [lines.slice(index * PIECE_LINES, (index + 1) * PIECE_LINES), []];
    for (const [kind, text] of own) {
      if (runs.at(-1)?.[0] === kind) runs.at(-1)[1] += text;
      else runs.push([kind, text]);
    }
    const piece = h(".piece", {}, runs.map(draw));
    piece.style.containIntrinsicBlockSize = `auto ${own.length}lh`;
    return piece;
  });
}
