// One file's patch as lines, and how to find a line again once the patch has changed.

const HUNK = /^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@/;
const KINDS = { "+": "added", "-": "removed", " ": "same" };
const NEIGHBOURS = 2;
const parsed = new WeakMap();

// A line is `{ kind, text, old, new, partner }`. The kinds "hunk" and "note" are no part of the file, and have no
// numbers. `partner` is the line that this one replaced, or that replaced it.
export function linesOf(file) {
  if (!parsed.has(file)) parsed.set(file, withPartners(parse(file.is_binary ? "" : (file.patch ?? ""))));
  return parsed.get(file);
}

export const isCode = (line) => line.kind !== "hunk" && line.kind !== "note";
export const numberOf = (line) => line.new ?? line.old;

// It counts each hunk's lines, since a removed "-- comment" looks like a file's header.
function parse(patch) {
  const lines = [];
  let [oldNumber, newNumber, remaining] = [0, 0, 0];
  for (const text of patch.split("\n")) {
    const kind = remaining > 0 && KINDS[text[0]];
    const hunk = !kind && HUNK.exec(text);
    if (kind) {
      const [old, now] = [kind === "added" ? null : oldNumber++, kind === "removed" ? null : newNumber++];
      lines.push({ kind, text: text.slice(1), old, new: now, partner: null });
      remaining -= kind === "same" ? 2 : 1;
    } else if (hunk) {
      [oldNumber, newNumber] = [Number(hunk[1]), Number(hunk[3])];
      remaining = Number(hunk[2] ?? 1) + Number(hunk[4] ?? 1);
      lines.push({ kind: "hunk", text });
    } else if (text[0] === "\\") lines.push({ kind: "note", text: "No newline at the end of the file" });
  }
  return lines;
}

function withPartners(lines) {
  let [removed, next] = [[], 0];
  for (const line of lines) {
    if (line.kind === "note") continue;
    if (line.kind !== "added" && (next || line.kind !== "removed")) [removed, next] = [[], 0];
    if (line.kind === "removed") removed.push(line);
    else if (line.kind === "added" && next < removed.length) (line.partner = removed[next++]).partner = line;
  }
  return lines;
}

// The span of whole words in which a line differs from its partner. It is null if they have little in common.
export function changedSpan({ text, partner }) {
  if (!partner) return null;
  const [own, other] = [text, partner.text].map((one) => one.match(/[\p{L}\p{M}\p{N}_]+|[^]/gu) ?? []);
  const most = Math.min(own.length, other.length);
  let [head, tail] = [0, 0];
  while (head < most && own[head] === other[head]) head++;
  while (head + tail < most && own.at(-1 - tail) === other.at(-1 - tail)) tail++;
  const [before, after] = [own.slice(0, head).join(""), own.slice(own.length - tail).join("")];
  const shared = (before + after).trim().length;
  const isAlike = 3 * shared >= Math.min(text.trim().length, partner.text.trim().length);
  return isAlike ? [before.length, text.length - after.length] : null;
}

// All that is needed to know the line again.
export function anchorAt(lines, index) {
  const line = lines[index];
  const anchor = { kind: line.kind, text: line.text, number: numberOf(line) };
  const isUnique = Boolean(line.text.trim()) && lookalikes(lines, anchor).length === 1;
  return { ...anchor, isUnique, before: neighbours(lines, index, -1), after: neighbours(lines, index, 1) };
}

// The index of the anchored line, or -1. A line such as "}" counts only among its old neighbours.
export function locate(lines, anchor) {
  const found = lookalikes(lines, anchor);
  const fits = (index, side, step) => neighbours(lines, index, step) === anchor[side];
  // Even the only such line may be another function's, unless it is in its old place or beside an old neighbour.
  const old = `${anchor.before}\n${anchor.after}`.split("\n").filter((text) => /[\p{L}\p{N}]/u.test(text));
  const around = (index) => [-1, 1].flatMap((step) => neighbours(lines, index, step).split("\n"));
  const isKnown = (index) =>
    !old.length || numberOf(lines[index]) === anchor.number || around(index).some((text) => old.includes(text));
  if (anchor.isUnique && found.length === 1 && isKnown(found[0])) return found[0];
  const whole = found.filter((index) => fits(index, "before", -1) && fits(index, "after", 1));
  if (whole.length) return closest(lines, whole, anchor);
  const telling = (side) => /[\p{L}\p{N}]/u.test(anchor[side]);
  const half = found.filter((index) =>
    (telling("before") && fits(index, "before", -1)) || (telling("after") && fits(index, "after", 1)));
  return half.length === 1 ? half[0] : -1;
}

// Where the line is, or else about where it was. It is -1 only if there are no lines.
export function locateRoughly(lines, anchor) {
  const index = locate(lines, anchor);
  return index >= 0 ? index : closest(lines, [...lines.keys()].filter((at) => isCode(lines[at])), anchor);
}

const isOnSide = (line, { kind }) => isCode(line) && (line.kind === "removed") === (kind === "removed");
const lookalikes = (lines, anchor) =>
  [...lines.keys()].filter((index) => lines[index].text === anchor.text && isOnSide(lines[index], anchor));

function neighbours(lines, index, step) {
  const [texts, side] = [[], lines[index].kind === "removed" ? "old" : "new"];
  for (let at = index + step; texts.length < NEIGHBOURS && lines[at] && lines[at].kind !== "hunk"; at += step) {
    if (lines[at][side]) texts.push(lines[at].text.slice(0, 200));
  }
  return texts.join("\n");
}

function closest(lines, indexes, anchor) {
  const distance = (index) => Math.abs(numberOf(lines[index]) - anchor.number) + !isOnSide(lines[index], anchor) / 2;
  return indexes.reduce((best, index) => (best < 0 || distance(index) < distance(best) ? index : best), -1);
}
