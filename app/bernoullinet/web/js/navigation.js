// URL hashes, and helpers that refresh a view.

import { isConnected } from "./connection.js";

/** @param {string} name @param {number} version */
export const buildReportHash = (name, version) => `#/models/${name}/${version}`;

/**
 * Navigate to a newly saved version's report, replacing the current history entry.
 * @param {string} name @param {number} version
 */
export function openNewReport(name, version) {
  history.replaceState({ isNewVersion: true }, "", buildReportHash(name, version));
  dispatchEvent(new HashChangeEvent("hashchange"));
}

/** Whether `openNewReport` made the current history entry. */
export const isNewReport = () => Boolean(history.state?.isNewVersion);

/** @param {() => unknown} listener @param {AbortSignal} signal */
export function addReconnectListener(listener, signal) {
  addEventListener("connectionchange", () => isConnected() && listener(), { signal });
}

/**
 * Call `refresh` whenever the window regains focus or the connection, until `signal` aborts.
 * @param {() => unknown} refresh @param {AbortSignal} signal
 */
export function addRefreshListener(refresh, signal) {
  addEventListener("focus", refresh, { signal });
  addReconnectListener(refresh, signal);
}

/**
 * Call `refresh` periodically while the document is visible, until `signal` aborts.
 * @param {() => Promise<unknown>} refresh @param {number} intervalMilliseconds @param {AbortSignal} signal
 */
export async function pollWhileVisible(refresh, intervalMilliseconds, signal) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, intervalMilliseconds));
    if (signal.aborted) return;
    if (!document.hidden) await refresh();
  }
}
