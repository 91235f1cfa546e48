// Syntax colours, from the daemon's renderer. Only offsets are taken from its answer, so no markup reaches the page.

import { call } from "../shared/api.js";
import { isCode } from "./diff-lines.js";

// The renderer highlights no block of over 20,000 characters, and none with a line of over 500.
const [EASY_BLOCK_CHARS, MOST_BLOCK_CHARS, MOST_LINE_CHARS] = [14_000, 19_000, 500];
const [REQUEST_CHARS, REQUEST_BLOCKS] = [20_000, 30];
// Most extensions are also the name of a lexer. These are not.
const LANGUAGES = new Map(Object.entries({
  yml: "yaml", h: "c", hpp: "cpp", cc: "cpp", mjs: "js", cjs: "js", pyi: "py", kt: "kotlin", htm: "html", svg: "xml",
}));
// By the start of pygments' short name for a token.
const TONES = [[/^(k|ow|nt)/, "keyword"], [/^(s|dl)/, "string"], [/^c/, "remark"], [/^(m|il|no|nb)/, "value"],
  [/^(nf|fm|nc|nd|gh|gu)/, "name"]];

const waiting = [];
let isAsking = false;

// It returns a function that gives some lines their `tones`, a list of `[end, tone]`. On a failure they stay plain.
export function colourer(path, lines, signal) {
  const ending = /[a-z0-9+]*$/.exec(path.toLowerCase())[0];
  const language = LANGUAGES.get(ending) ?? ending;
  let blocks = null;
  return (some) => {
    blocks ??= new Map([...blocksOf(lines, "old"), ...blocksOf(lines, "new")]);
    const needed = new Set(some.filter((line) => language && isCode(line)).map((line) => blocks.get(line)));
    return Promise.all([...needed].map((block) => (block.coloured ??= ask(block, language, signal))));
  };
}

// A lexer must read one side of one hunk from its start. A long hunk is cut before a line that is not indented.
function* blocksOf(lines, side) {
  let block = null;
  for (const line of lines) {
    const isEasyCut = block?.chars > EASY_BLOCK_CHARS && /^\S/.test(line.text) && !block.lines.at(-1).text;
    if (line.kind === "hunk" || isEasyCut || block?.chars > MOST_BLOCK_CHARS) block = null;
    if (!line[side]) continue;
    block ??= { side, lines: [], chars: 0 };
    block.lines.push(line);
    block.chars += tame(line).length + 1;
    yield [line, block];
  }
}

const tame = ({ text }) => (text.length > MOST_LINE_CHARS ? "" : text.replace(/[\r\0\ufeff]/g, " "));

function ask(block, language, signal) {
  const fence = "~".repeat(MOST_LINE_CHARS + 1); // No line is long enough to close it.
  const markdown = [fence + language, ...block.lines.map(tame), fence].join("\n");
  const asked = new Promise((resolve) => waiting.push({ block, markdown, resolve, signal }));
  if (!isAsking) work();
  return asked;
}

// One request at a time leaves the other connections free. The newest blocks go first, since they are in sight.
async function work() {
  isAsking = true;
  await null; // More may be asked for in this same task.
  while (waiting.length) {
    const batch = [];
    for (let chars = 0; waiting.length && chars < REQUEST_CHARS && batch.length < REQUEST_BLOCKS; ) {
      const next = waiting.pop();
      if (!next.signal.aborted) chars += batch[batch.push(next) - 1].block.chars;
    }
    if (!batch.length) break;
    const answer = await call("POST", "/v1/render", { texts: batch.map((one) => one.markdown) }).catch(() => null);
    batch.forEach(({ block, resolve }, index) => resolve(answer && take(block, answer.html[index])));
  }
  isAsking = false;
}

function take({ lines, side }, html) {
  const tokens = new DOMParser().parseFromString(html, "text/html").querySelector("code")?.childNodes ?? [];
  const found = [[]];
  for (const { className = "", textContent } of tokens) {
    const tone = TONES.find(([start]) => start.test(className))?.[1] ?? "";
    textContent.split("\n").forEach((piece, index) => {
      if (index) found.push([]);
      const tones = found.at(-1);
      const end = (tones.at(-1)?.[0] ?? 0) + piece.length;
      if (tones.at(-1)?.[1] === tone) tones.pop();
      tones.push([end, tone]);
    });
  }
  lines.forEach((line, index) => (side === "new" || line.kind === "removed") && (line.tones = found[index]));
}
