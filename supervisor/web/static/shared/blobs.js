// Holds the bytes of attached files until the daemon has them, so that a reload does not lose them.

const KEPT_DAYS = 7; // A tab that was closed cannot clear its own files away.

const memory = new Map(); // This also holds what the browser will not keep.
let database;

const outcome = (request) => new Promise((resolve, reject) => {
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(request.error);
});

async function open() {
  const request = indexedDB.open("attachments");
  request.onupgradeneeded = () => request.result.createObjectStore("files");
  const opened = await outcome(request);
  const expired = IDBKeyRange.upperBound(String(Date.now() - KEPT_DAYS * 86_400_000));
  opened.transaction("files", "readwrite").objectStore("files").delete(expired);
  return opened;
}

async function withFiles(act) {
  try {
    const opened = await (database ??= open());
    return await outcome(act(opened.transaction("files", "readwrite").objectStore("files")));
  } catch {
    return undefined; // A private window or a full disk leaves only the memory.
  }
}

// A key begins with `Date.now()`, by which it expires.
export function holdBlob(key, blob) {
  memory.set(key, blob);
  return withFiles((files) => files.put(blob, key));
}

export const heldBlob = async (key) => memory.get(key) ?? withFiles((files) => files.get(key));

export function releaseBlob(key) {
  memory.delete(key);
  withFiles((files) => files.delete(key));
}
