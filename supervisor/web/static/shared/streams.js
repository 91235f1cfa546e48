// The daemon's event streams, which go on through any number of restarts.

import { announce, get, patiently, pause, sessionPath, withQuery } from "./api.js";
import { keyHeaders, streamAddress } from "./key.js";

const SILENCE_SECONDS = 12; // The daemon says something every 5 seconds, unless it is frozen.

// Its events are those of `GET /v1/events`, and "resumed", after which anything may have changed.
export const news = new EventTarget();

// Calls `refresh` now, and again whenever a change matters to it. It returns a way to call it at once.
// Calls never overlap. One that the daemon did not answer is repeated, and other errors go to `onError`.
// A hidden tab waits until it is shown, unless `whileHidden` is set.
export function watch(signal, matters, refresh, onError, { whileHidden } = {}) {
  let running = null;
  let isStale = false;
  async function catchUp() {
    while (isStale && !signal.aborted) {
      isStale = false;
      await patiently(refresh, signal).catch((error) => signal.aborted || onError(error));
    }
    running = null;
  }
  function again() {
    isStale = true;
    return (running ??= Promise.resolve().then(catchUp));
  }
  const onNews = () => (document.hidden && !whileHidden ? (isStale = true) : again());
  news.addEventListener("changed", ({ detail }) => matters(detail) && onNews(), { signal });
  news.addEventListener("resumed", onNews, { signal });
  document.addEventListener("visibilitychange", () => isStale && onNews(), { signal });
  again();
  return again;
}

// The page has one of these. `isWanted` says whether it should stay open while the tab is hidden,
// and the function that is returned must be called when that changes.
export function followNews(isWanted) {
  const emit = (type, detail) => news.dispatchEvent(new CustomEvent(type, { detail }));
  let cursor = null;
  const reopen = keepOpen({
    address: () => withQuery("/v1/events", { changes: true, after: cursor }),
    silenceSeconds: SILENCE_SECONDS,
    isWanted,
    onOpen: () => emit("resumed"),
    onRest: () => (cursor = null), // What happens meanwhile is for another tab to tell.
    onEvent(event, id) {
      cursor = id || cursor;
      announce("up"); // One lost request must not leave the page saying that the daemon is away.
      emit(event.type, event);
      if (event.hosts?.length) emit("resumed"); // Nothing was heard of a host while it was away.
    },
    async onRefusal() {
      cursor = null; // It may have been too old.
      await get("/v1/ready").catch(() => {}); // This shows whether we are signed out.
    },
  });
  return () => document.hidden && reopen();
}

// Every event of a session after the cursor, once. `onVoid` is called if no event follows that cursor any more.
export function follow(id, cursor, signal, onEvent, onVoid) {
  const address = () => withQuery(sessionPath(id, "events"), { after: cursor });
  const reopen = keepOpen({
    address,
    signal,
    onEvent(event, eventId) {
      cursor = eventId;
      onEvent(event);
    },
    async onRefusal() {
      const response = await fetch(address(), { headers: keyHeaders(), signal }).catch(() => null);
      response?.body?.cancel();
      if (response?.status === 400) onVoid();
    },
  });
  // A link that died in silence shows only on the stream that has a heartbeat.
  news.addEventListener("resumed", reopen, { signal });
}

// It returns a function that replaces the connection.
function keepOpen({ address, signal, silenceSeconds, isWanted, onOpen, onRest, onEvent, onRefusal }) {
  let source = null;
  let timer;
  // A browser has six connections for all its tabs of one site, so a hidden tab gives its own up.
  const mayBeOpen = () => !signal?.aborted && (!document.hidden || isWanted?.());

  function close() {
    clearTimeout(timer);
    source?.close();
    source = null;
  }

  function expectMore() {
    clearTimeout(timer);
    if (silenceSeconds) timer = setTimeout(() => (announce("down"), open()), 1000 * silenceSeconds);
  }

  function open() {
    close();
    if (!mayBeOpen()) return onRest?.();
    source = new EventSource(streamAddress(address()));
    expectMore();
    source.onopen = () => (announce("up"), onOpen?.());
    source.onmessage = ({ data, lastEventId }) => {
      expectMore();
      onEvent(JSON.parse(data), lastEventId);
    };
    source.onerror = async () => {
      const wasRefused = source.readyState === EventSource.CLOSED;
      close();
      if (wasRefused) await onRefusal();
      else announce("down");
      await pause(wasRefused ? 1000 : 300);
      if (!source) open();
    };
  }

  signal?.addEventListener("abort", close);
  document.addEventListener("visibilitychange", () => (source && mayBeOpen()) || open(), { signal });
  open();
  return open;
}
