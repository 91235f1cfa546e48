// Marks the words of a search in a turn. It follows the rules of the index: whole words, in any case, without accents.

import { h } from "../shared/dom.js";
import { textNodes } from "../shared/text-places.js";

const MOST_MARKS = 100;
const TEXTS = ".prose, .plain, pre";
const IN_WORD = "[\\p{Ll}\\p{Lu}\\p{N}]"; // A script without cases may have no spaces either.
const IGNORED = /[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\u064b-\u065f\u0670]|\u0640/g;
const PLAIN = { ł: "l", đ: "d", ø: "o", ħ: "h", ı: "i", ß: "ss" };
const OTHER = /[^ -~]/gu;

function bare(char) {
  const letter = char.toLowerCase().normalize("NFKD").replace(IGNORED, "").normalize("NFC");
  return PLAIN[letter] ?? letter;
}
const withoutAccents = (text) => text.replace(OTHER, bare);

// Where the matches are in the text itself, whose length differs from that of its bare form.
function spans(text, pattern) {
  const found = [...withoutAccents(text).matchAll(pattern)].slice(0, MOST_MARKS);
  if (!found.length) return [];
  const places = [];
  let offset = 0;
  for (const char of text) {
    for (let left = char > "~" ? bare(char).length : 1; left > 0; left--) places.push(offset);
    offset += char.length;
  }
  return found.map(({ index, 0: word }) => [places[index], places[index + word.length] ?? text.length]);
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
  const matches = spans(element.textContent, pattern).reverse();
  if (!matches.length) return;
  let start = 0;
  for (const node of textNodes(element)) {
    const { length } = node;
    for (const [first, end] of matches) {
      const [from, to] = [Math.max(first - start, 0), Math.min(end - start, length)];
      if (from >= to) continue;
      const range = new Range();
      range.setStart(node, from);
      range.setEnd(node, to);
      range.surroundContents(h("mark"));
    }
    start += length;
  }
}
