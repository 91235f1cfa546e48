// The daemon's HTTP API, and whether it can be reached.

export const connection = new EventTarget();
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export function sessionPath(id, ...parts) {
  return ["/v1/sessions", ...[id, ...parts].map(encodeURIComponent)].join("/");
}

export function announce(state) {
  connection.dispatchEvent(new CustomEvent("change", { detail: state }));
}

export async function call(method, path, body) {
  const options = { method, body: body instanceof Blob || !body ? body : JSON.stringify(body) };
  const response = await fetch(path, options).catch(() => null);
  const answer = response?.status === 204 ? {} : await response?.json().catch(() => null);
  const passing = !response || [502, 503, 504].includes(response.status) || (response.ok && !answer);
  announce(passing ? "down" : response.status === 401 ? "signed out" : "up");
  if (!passing && response.ok) return answer;
  const message = passing ? "The daemon cannot be reached just now." : answer?.detail;
  const status = response?.status;
  throw Object.assign(new Error(message ?? `The daemon answered ${status}.`), { passing, status });
}

export function get(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null);
  return call("GET", `${path}?${new URLSearchParams(given)}`);
}

// For a request that is safe to repeat.
export async function patiently(request, signal) {
  for (let wait = 200; ; wait = Math.min(2 * wait, 2000)) {
    try {
      return await request();
    } catch (error) {
      if (!error.passing || signal?.aborted) throw error;
      await pause(wait);
    }
  }
}

export async function poll(seconds, signal, action) {
  while (!signal?.aborted) {
    await action().catch(() => {}); // `call` has shown that the daemon is away
    await pause(1000 * seconds);
  }
}

// Every event after the cursor, once, through any number of restarts.
export function follow(id, cursor, signal, onEvent, onBreak) {
  if (signal.aborted) return;
  const resume = () => follow(id, cursor, signal, onEvent, onBreak);
  // A browser has six connections for all its tabs of one site, so a hidden tab gives its own up.
  if (document.hidden) return document.addEventListener("visibilitychange", resume, { once: true });
  const address = () => `${sessionPath(id, "events")}?after=${cursor}`;
  const source = new EventSource(address());
  const listening = new AbortController();
  const close = () => (source.close(), listening.abort());
  signal.addEventListener("abort", close, { signal: listening.signal });
  document.addEventListener("visibilitychange", () => (close(), resume()), { signal: listening.signal });
  source.onopen = () => announce("up");
  source.onmessage = (message) => {
    cursor = message.lastEventId;
    onEvent(JSON.parse(message.data));
  };
  source.onerror = async () => {
    const wasRefused = source.readyState === EventSource.CLOSED;
    close();
    announce("down");
    await pause(300);
    // After a repair of the conversation, no event follows our cursor. The page starts afresh.
    const isVoid = wasRefused && (await statusOf(address())) === 400;
    if (isVoid && !signal.aborted) return dispatchEvent(new Event("hashchange"));
    await onBreak();
    resume();
  };
}

async function statusOf(address) {
  const response = await fetch(address).catch(() => null);
  response?.body?.cancel();
  return response?.status;
}
