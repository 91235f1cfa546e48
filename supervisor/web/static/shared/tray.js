// The files of one draft, and their uploads. These go on when the page is left, and again after a reload.

import { checked, newId, patiently, sessionPath, withQuery } from "./api.js";
import { heldBlob, holdBlob, releaseBlob } from "./blobs.js";
import { keep, recall } from "./kept.js";
import { keyHeaders } from "./key.js";

const MOST_FILES = 20;
const STALL_SECONDS = 30;

const trays = new Map();

// Without a session, the daemon keeps the files for one that is yet to be started.
export function trayOf(name, sessionId) {
  if (!trays.has(name)) trays.set(name, new Tray(`files ${name}`, sessionId));
  return trays.get(name);
}

// A file is `{ key, name, stored, error, progress }`. `stored` is what the daemon answered.
class Tray extends EventTarget {
  #storageKey;
  #uploads = Promise.resolve(); // One goes at a time, since a browser has few connections.
  #cancellers = new Map();

  constructor(storageKey, sessionId) {
    super();
    this.#storageKey = storageKey;
    this.sessionId = sessionId;
    this.files = recall(storageKey) ?? [];
    for (const file of this.files) if (!file.stored && !file.error) this.upload(file);
  }

  // It takes all of them or none. A file takes the place of a failed one of the same name.
  add(blobs) {
    const replaced = this.files.filter((file) => file.error && blobs.some(({ name }) => name === file.name));
    const total = this.files.length - replaced.length + blobs.length;
    if (total > MOST_FILES) {
      throw new Error(`A message can have at most ${MOST_FILES} files. That would make ${total}, so none was added.`);
    }
    this.remove(replaced);
    for (const blob of blobs) {
      const file = { key: `${Date.now()} ${newId()}`, name: blob.name };
      holdBlob(file.key, blob);
      this.files.push(file);
      this.upload(file);
    }
  }

  remove(files) {
    for (const { key } of files) {
      this.#cancellers.get(key)?.abort();
      releaseBlob(key);
    }
    this.files = this.files.filter((file) => !files.includes(file));
    this.#changed();
  }

  upload(file) {
    Object.assign(file, { error: "", progress: 0 });
    this.#changed();
    const cancelling = new AbortController();
    this.#cancellers.set(file.key, cancelling);
    this.#uploads = this.#uploads.then(async () => {
      try {
        file.stored = await this.#store(file, cancelling.signal);
        releaseBlob(file.key);
      } catch (failure) {
        file.error = failure.message;
      }
      this.#cancellers.delete(file.key);
      this.#changed();
    });
  }

  // It waits for the uploads of these files, and throws unless the daemon has each of them.
  async stored(keys, signal) {
    for (;;) {
      signal.throwIfAborted();
      const files = this.files.filter(({ key }) => keys.includes(key));
      if (files.length < keys.length) throw new Error("The message was not sent, since one of its files was removed.");
      const failed = files.find((file) => file.error);
      if (failed) throw new Error(`The message was not sent. Remove ${failed.name}, or try it again.`);
      if (files.every((file) => file.stored)) return files.map((file) => file.stored);
      await new Promise((resolve) => {
        this.addEventListener("change", resolve, { once: true });
        signal.addEventListener("abort", resolve, { once: true });
      });
    }
  }

  async #store(file, signal) {
    const blob = await heldBlob(file.key);
    if (!blob) throw new Error("the browser did not keep it, so attach it again");
    // Without this, a folder would look like a daemon that is away.
    await blob.slice(0, 1).arrayBuffer().catch(() => Promise.reject(new Error("it is a folder, or cannot be read")));
    const uploads = this.sessionId ? sessionPath(this.sessionId, "uploads") : "/v1/uploads";
    const path = withQuery(uploads, { name: file.name });
    const onProgress = (progress) => ((file.progress = progress), this.dispatchEvent(new Event("change")));
    return patiently(() => postBlob(path, blob, signal, onProgress), signal);
  }

  #changed() {
    keep(this.#storageKey, this.files.length ? this.files : null);
    this.dispatchEvent(new Event("change"));
  }
}

// `fetch` cannot say how much it has sent. An upload may take any time, so long as it moves.
async function postBlob(path, blob, signal, onProgress) {
  signal.throwIfAborted();
  const request = Object.assign(new XMLHttpRequest(), { responseType: "json" });
  let timer;
  function expectMore() {
    clearTimeout(timer);
    timer = setTimeout(() => request.abort(), 1000 * STALL_SECONDS);
  }
  request.upload.onprogress = ({ loaded, total }) => (expectMore(), onProgress(loaded / (total || 1)));
  signal.addEventListener("abort", () => request.abort(), { once: true });
  request.open("POST", path);
  for (const [name, value] of Object.entries(keyHeaders())) request.setRequestHeader(name, value);
  request.send(blob);
  expectMore();
  await new Promise((resolve) => (request.onloadend = resolve));
  clearTimeout(timer);
  signal.throwIfAborted();
  return checked(request.status, request.response);
}
