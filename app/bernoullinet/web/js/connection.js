// Tracks whether the server is reachable. `connectionchange` is dispatched on the window when that changes.

const [PROBE_INTERVAL_MILLISECONDS, PROBE_TIMEOUT_MILLISECONDS, RETRY_INTERVAL_MILLISECONDS] = [10_000, 15_000, 2000];
const GATEWAY_ERROR_STATUSES = [502, 504];

let controller = new AbortController();
let isReachable = true;
let probeTimer = 0;

export const isConnected = () => isReachable;

/** A signal that aborts when a probe fails, so that a request on a dead connection does not hang. */
export const getConnectionSignal = () => controller.signal;

/** Record a request's outcome. @param {Response | null} response Null after a network error. */
export function recordResponse(response) {
  const wasReachable = isReachable;
  isReachable = response !== null && !GATEWAY_ERROR_STATUSES.includes(response.status);
  if (isReachable === wasReachable) return;
  scheduleProbe();
  dispatchEvent(new Event("connectionchange"));
}

export function scheduleProbe() {
  clearTimeout(probeTimer);
  probeTimer = setTimeout(probeServer, isReachable ? PROBE_INTERVAL_MILLISECONDS : RETRY_INTERVAL_MILLISECONDS);
}

async function probeServer() {
  if (!document.hidden) {
    const signal = AbortSignal.timeout(PROBE_TIMEOUT_MILLISECONDS);
    const response = await fetch("health/live", { signal, cache: "no-store" }).catch(() => null);
    if (!response) {
      controller.abort();
      controller = new AbortController();
    }
    recordResponse(response);
  }
  scheduleProbe();
}
