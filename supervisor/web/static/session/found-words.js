// Marks the words of a search in a turn. It follows the rules of the index: whole words, in any case, without accents.

import { h } from "../shared/dom.js";
import { textNodes } from "../shared/text-places.js";

const MOST_MARKS = 100;
const TEXTS = ".prose, .plain, pre";
const IN_WORD = "[\\p{Ll}\\p{Lu}\\p{N}]"; // A script without cases may have no spaces either.

// It keeps the text's length, so that a match has the same place in both.
function withoutAccents(text) {
  return text.replace(/[^ -~]/g, (char) => {
    const bare = char.normalize("NFKD").replace(/\p{M}/gu, "");
    return bare.length === 1 ? bare : char;
  });
}

// One pattern for each term. Words in quotes, or joined by punctuation, stand side by side.
export function termsOf(query = "") {
  return [...query.matchAll(/["“„]([^"“”]+)["”“]|(\S+)/g)]
    .map(([, quoted, bare]) => withoutAccents(quoted ?? bare).match(/[\p{L}\p{N}\p{M}\p{So}]+/gu))
    .filter(Boolean)
    .map((words) => words.join("[^\\p{L}\\p{N}]*"))
    .map((phrase) => `(?:(?<!${IN_WORD})|(?<=\\\\[nrt]))${phrase}(?!${IN_WORD})`); // JSON writes a new line as \n.
}

export const hasTerm = (text, term) => new RegExp(term, "iu").test(withoutAccents(text));

// It returns the first mark. Texts that are marked already are left as they are.
export function markTerms(root, terms) {
  if (!terms.length) return null;
  const pattern = new RegExp(terms.join("|"), "giu");
  for (const element of root.querySelectorAll(TEXTS)) if (!element.querySelector("mark")) markIn(element, pattern);
  return root.querySelector("mark");
}

function markIn(element, pattern) {
  const matches = [...withoutAccents(element.textContent).matchAll(pattern)].slice(0, MOST_MARKS).reverse();
  if (!matches.length) return;
  let start = 0;
  for (const node of textNodes(element)) {
    const { length } = node;
    for (const { index, 0: word } of matches) {
      const [from, to] = [Math.max(index - start, 0), Math.min(index + word.length - start, length)];
      if (from >= to) continue;
      const range = new Range();
      range.setStart(node, from);
      range.setEnd(node, to);
      range.surroundContents(h("mark"));
    }
    start += length;
  }
}
