// The daemon's report, kept up to date.

import { get, pause } from "../shared/api.js";
import { viewerZone } from "../shared/format.js";
import { watch } from "../shared/streams.js";

const REST_SECONDS = 1;
const REST_FACTOR = 5; // A long report is read more rarely, so that it never keeps the daemon busy.

export function watchReport(since, signal, show, onError) {
  async function refresh() {
    const began = performance.now();
    show(await get("/v1/report", { since, tz: viewerZone }, { signal, seconds: 120 }));
    await pause(Math.max(1000 * REST_SECONDS, REST_FACTOR * (performance.now() - began)));
  }
  watch(signal, ({ sessions }) => sessions.length, refresh, onError);
}
