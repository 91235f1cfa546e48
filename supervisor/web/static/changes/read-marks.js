// Which files of a session's diff a person has read. The browser keeps that, with a digest of each changed line.

import { linesOf } from "./diff-lines.js";

const KEY = "files read";
const MOST_SESSIONS = 20;
const MOST_LINES = 2000; // Of a file with more changed lines, it is only known that something is new.

export const forgetMarks = () => localStorage.removeItem(KEY);

// Its event is "change". `treeOf()` names all the files, which stands for one whose patch is not known.
export class ReadMarks extends EventTarget {
  #key;
  #treeOf;
  #marks;

  constructor({ id, created_at: made }, treeOf) {
    super();
    [this.#key, this.#treeOf] = [`${id} ${made}`, treeOf];
    this.#marks = new Map(stored().get(this.#key));
  }

  // It is "unread", "read", or "changed" since it was read.
  stateOf(file) {
    const mark = this.#marks.get(file.path);
    if (!mark) return "unread";
    return mark.tree === this.#treeOf() || (file.patch && mark.whole === digestOf(file)) ? "read" : "changed";
  }

  // These are the file's lines that were not there when it was read.
  newLinesOf(file) {
    const known = this.stateOf(file) === "changed" && this.#marks.get(file.path).lines;
    const left = Map.groupBy(known || [], (line) => line);
    return new Set(known ? changedLines(file).filter((line) => !left.get(digestOfLine(line))?.pop()) : []);
  }

  set(file, isRead) {
    const all = stored();
    this.#marks = new Map(all.get(this.#key) ?? this.#marks); // Another tab may have marked some.
    const lines = changedLines(file).map(digestOfLine);
    const whole = file.patch && digestOf(file);
    const mark = { tree: this.#treeOf(), whole, lines: lines.length <= MOST_LINES && lines };
    if (isRead) this.#marks.set(file.path, mark);
    else this.#marks.delete(file.path);
    all.delete(this.#key);
    try {
      localStorage.setItem(KEY, JSON.stringify([...all, [this.#key, [...this.#marks]]].slice(-MOST_SESSIONS)));
    } catch {
      forgetMarks(); // The browser has no more room. This page still has its own.
    }
    this.dispatchEvent(new Event("change"));
  }
}

const digests = new WeakMap();
const digestOf = (file) => digests.get(file) ?? digests.set(file, digest(file.patch)).get(file);
const stored = () => new Map(JSON.parse(localStorage.getItem(KEY)));
const changedLines = (file) => linesOf(file).filter(({ kind }) => kind === "added" || kind === "removed");
const digestOfLine = ({ kind, text }) => digest(kind + text);

// FNV-1a. The browser's own digests need a secure origin, which the console may not have.
function digest(text) {
  let sum = 0x811c9dc5;
  for (let at = 0; at < text.length; at++) sum = Math.imul(sum ^ text.charCodeAt(at), 0x01000193);
  return (sum >>> 0).toString(36) + text.length.toString(36);
}
