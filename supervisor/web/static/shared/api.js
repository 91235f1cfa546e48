// The daemon's HTTP API, and whether it can be reached.

import { keyHeaders } from "./key.js";

const ANSWER_SECONDS = 20;
const BODY_SECONDS = 120; // A large answer needs longer on a slow link.

export const connection = new EventTarget();
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
export const newId = () => Array.from(crypto.getRandomValues(new Uint32Array(2)), (n) => n.toString(36)).join("");

export function sessionPath(id, ...parts) {
  return ["/v1/sessions", ...[id, ...parts].map(encodeURIComponent)].join("/");
}

export function withQuery(path, query = {}) {
  const given = Object.entries(query).flatMap(([name, value]) => [value ?? []].flat().map((one) => [name, one]));
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

let lastUp = 0;

// The state is "up", "down" or "signed out". A refusal may be of a request from before a sign-in.
export function announce(state, askedAt = Infinity) {
  if (state === "signed out" && askedAt < lastUp) return;
  if (state === "up") lastUp = performance.now();
  connection.dispatchEvent(new CustomEvent("change", { detail: state }));
}

// An error is `passing` if the daemon did not answer, so whether it acted is not known.
export async function call(method, path, body, { signal, seconds = ANSWER_SECONDS } = {}) {
  const [overdue, askedAt] = [new AbortController(), performance.now()];
  let timer = setTimeout(() => overdue.abort(), 1000 * seconds);
  const response = await fetch(path, {
    method,
    headers: keyHeaders(),
    body: body instanceof Blob || !body ? body : JSON.stringify(body),
    signal: AbortSignal.any([overdue.signal, signal].filter(Boolean)),
  }).catch(() => null);
  clearTimeout(timer);
  timer = setTimeout(() => overdue.abort(), 1000 * BODY_SECONDS);
  const answer = response?.status === 204 ? {} : await response?.json().catch(() => null);
  clearTimeout(timer);
  signal?.throwIfAborted();
  return checked(response?.status, answer, askedAt);
}

export const get = (path, query, options) => call("GET", withQuery(path, query), null, options);

// It returns the answer of a success, and throws for the rest. With no response, `status` is unset.
export function checked(status, answer, askedAt) {
  const isSuccess = status >= 200 && status < 300;
  const isHostAway = ["host_unreachable", "fleet_unreachable"].includes(answer?.code);
  const passing = !status || ([502, 503, 504].includes(status) && !isHostAway) || (isSuccess && !answer);
  announce(passing ? "down" : status === 401 ? "signed out" : "up", askedAt);
  if (isSuccess && !passing) return answer;
  const message = passing ? "The daemon did not answer." : (answer?.detail ?? `The daemon answered ${status}.`);
  throw Object.assign(new Error(message), { passing, isHostAway, status, code: answer?.code });
}

// For a request that is safe to repeat.
export async function patiently(request, signal) {
  for (let wait = 200; ; wait = Math.min(2 * wait, 2000)) {
    try {
      return await request();
    } catch (error) {
      if (!error.passing) throw error;
      await pause(wait);
      signal?.throwIfAborted();
    }
  }
}
