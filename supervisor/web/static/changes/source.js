// Reads one diff of a session, again and again, and no more of it than has changed.

import { checked, sessionPath, withQuery } from "../shared/api.js";
import { fileAddress } from "../shared/key.js";
import { GIT_SECONDS, readChanges } from "../shared/work-facts.js";

const MOST_LOADED_LINES = 100_000;
const MOST_LOADED_BYTES = 16 * 2 ** 20;
const TOO_LARGE = `The console shows up to ${MOST_LOADED_LINES.toLocaleString()} changed lines and 16 MiB of one file.`;

export class ChangeSource {
  changes = null; // A file that has not changed stays the same object.
  #wanted = new Set(); // These paths are cut, and are loaded all the same.
  #id;
  #against;
  #signal;
  #onLoad;

  // `turn` is null for the whole session, and `against` names a session whose files stand for the base.
  // `onLoad` is called when a cut file has been loaded.
  constructor(id, { turn = null, against }, signal, onLoad) {
    [this.#id, this.turn, this.#against, this.#signal, this.#onLoad] = [id, turn, against, signal, onLoad];
  }

  // It says whether anything has changed. `commented` are paths to load even if they are cut.
  async read(commented) {
    const [before, query] = [this.changes, { turn: this.turn, against: this.#against }];
    if (before && this.turn) return false;
    const stat = before && !this.#against && (await readChanges(this.#id, { stat: true }, this.#signal));
    if (stat && gist(stat) === gist(before)) return false;
    const changes = await readChanges(this.#id, query, this.#signal);
    for (const file of changes.files) {
      if (file.is_cut && (this.#wanted.has(file.path) || commented.includes(file.path))) {
        file.patch = await this.#whole(file).catch(() => null); // It then has its button again.
      }
    }
    const known = new Map(before?.files.map((file) => [file.path, file]));
    const files = changes.files.map((file) => (isSame(file, known.get(file.path)) ? known.get(file.path) : file));
    this.changes = { ...changes, files };
    return true;
  }

  get notes() {
    if (!this.changes) return [];
    const isLacking = this.changes.files.some((file) => file.is_cut && !file.patch && !file.is_binary);
    return isLacking ? this.changes.notes : lastingNotes(this.changes);
  }

  addressOf({ path }) {
    const query = { turn: this.turn, against: this.#against, full: true, path };
    return fileAddress(withQuery(sessionPath(this.#id, "diff"), query));
  }

  async loadCut(file) {
    const patch = await this.#whole(file);
    this.#wanted.add(file.path);
    this.changes.files = this.changes.files.map((other) => (other === file ? { ...file, patch } : other));
    await this.#onLoad();
  }

  async #whole(file) {
    if (file.added + file.removed > MOST_LOADED_LINES) throw new Error(TOO_LARGE);
    const signal = AbortSignal.any([this.#signal, AbortSignal.timeout(1000 * GIT_SECONDS)]);
    const response = await fetch(this.addressOf(file), { signal }).catch(() => null);
    signal.throwIfAborted();
    if (!response?.ok) checked(response?.status, await response?.json().catch(() => null));
    if (response.headers.get("Content-Length") <= MOST_LOADED_BYTES) return response.text();
    response.body.cancel();
    throw new Error(TOO_LARGE);
  }
}

// If files are cut, the last note says so.
const lastingNotes = ({ notes, files }) => (files.some((file) => file.is_cut) ? notes.slice(0, -1) : notes);
const gist = (changes) => JSON.stringify([changes.tree, changes.base, changes.totals, lastingNotes(changes)]);
const isSame = (file, other) => other && Object.keys(file).every((field) => file[field] === other[field]);
