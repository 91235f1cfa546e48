// Places in a text that outlast its being drawn anew, as when its Markdown arrives.

const LETTER = /[\p{L}\p{N}]/u;
const CUE_LETTERS = 16;

const lettersOf = (text) => text.replace(/[^\p{L}\p{N}]|[\u{10000}-\u{10ffff}]/gu, "");

export function textNodes(root) {
  const [walker, nodes] = [document.createTreeWalker(root, NodeFilter.SHOW_TEXT), []];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  return nodes;
}

// It returns a function that gives the point as `[node, offset]`, wherever it is by then.
export function bookmark(root, node, offset) {
  const before = textBefore(root, node, offset);
  const isAtLetter = LETTER.test(root.textContent[before.length] ?? "");
  return () => {
    const isThere = root.contains(node) && offset <= (node.length ?? node.childNodes.length);
    if (isThere && textBefore(root, node, offset) === before) return [node, offset];
    return pointAt(root, indexAfter(root.textContent, before, isAtLetter));
  };
}

// Runs `redraw`, and puts back the ends of a selection that lay in `root`.
export function keepingSelection(root, redraw) {
  const selection = getSelection();
  const ends = () => [[selection.anchorNode, selection.anchorOffset], [selection.focusNode, selection.focusOffset]];
  if (!ends().some(([node]) => root.contains(node))) return redraw();
  const marks = ends().map((end) => (root.contains(end[0]) ? bookmark(root, ...end) : () => end));
  redraw();
  const [wanted, now] = [marks.flatMap((find) => find()), ends().flat()];
  if (wanted.some((value, index) => value !== now[index])) selection.setBaseAndExtent(...wanted);
}

function textBefore(root, node, offset) {
  const range = new Range();
  range.setStart(root, 0);
  range.setEnd(node, offset);
  return range.toString();
}

// Markdown mostly takes punctuation away, so the place is found by the letters that led up to it.
function indexAfter(text, before, isAtLetter) {
  const [earlier, letters] = [lettersOf(before), lettersOf(text)];
  const cue = earlier.slice(-CUE_LETTERS);
  const found = letters.lastIndexOf(cue, earlier.length - cue.length);
  let remaining = found < 0 ? earlier.length : found + cue.length;
  let index = 0;
  for (; remaining && index < text.length; index++) remaining -= LETTER.test(text[index]);
  const gap = before.length - 1 - before.split("").findLastIndex((char) => LETTER.test(char));
  const limit = isAtLetter ? text.length : Math.min(index + gap, text.length);
  while (index < limit && !LETTER.test(text[index])) index++;
  return index;
}

function pointAt(root, index) {
  for (const node of textNodes(root)) {
    if (index < node.length) return [node, index];
    index -= node.length;
  }
  const last = textNodes(root).at(-1);
  return last ? [last, last.length] : [root, 0];
}
