// The other hosts of a fleet, as its control host sees them.

import { get } from "./api.js";

export const ANY_HOST = "any";
export const hostOf = (id) => (id.includes(":") ? id.split(":")[0] : "");
export const onHost = (host, id) => (host ? `${host}:${id}` : id);
export const hostPath = (host, route) => (host ? `/v1/hosts/${encodeURIComponent(host)}/${route}` : `/v1/${route}`);

// There are none outside a fleet, and on a worker.
export async function otherHosts(signal) {
  const { is_control: isControl } = await get("/v1/host", {}, { signal });
  if (!isControl) return { isControl, hosts: [] };
  const { hosts } = await get("/v1/hosts", { as_known: true }, { signal });
  return { isControl, hosts: hosts.filter((host) => host.version && !host.is_this) };
}

// `silent` is from the answer to a question that was put to all hosts.
export function silenceNotice(silent = {}) {
  return Object.entries(silent).map(([host, why]) => `Nothing new is known of ${host}: ${why}`).join("; ");
}
