// The router: renders the view for the URL hash, or the sign-in view if no API key is stored.

import { apiKeyStore, extractProblem } from "./api.js";
import { isConnected, scheduleProbe } from "./connection.js";
import { activateView, expandCollapsibles, h, renderHeading, setChildren } from "./dom.js";
import { deferKeyboardChanges, preserveFocus } from "./focus.js";
import { renderForecastView } from "./forecast/view.js";
import { capitalize } from "./format.js";
import { enablePageLabels } from "./messages.js";
import { addReconnectListener } from "./navigation.js";
import { LatestScope } from "./scope.js";
import { renderEvaluateView } from "./views/evaluate.js";
import { renderJobView } from "./views/job.js";
import { renderModelsView } from "./views/models.js";
import { renderPredictView } from "./views/predict.js";
import { renderReportView } from "./views/report.js";
import { renderSignInView } from "./views/sign-in.js";
import { renderTrainView } from "./views/train.js";

/** @type {[RegExp, string, (routeParams: string[], signal: AbortSignal) => Promise<Child>][]} */
const ROUTES = [
  [/^#\/jobs\/(\w+)$/, "train", renderJobView],
  [/^#\/models\/(\w[\w.-]*)\/(\d+)$/, "models", renderReportView],
  [/^#\/evaluate\/(\w[\w.-]*)\/(\d+)$/, "models", renderEvaluateView],
  [/^#\/models$/, "models", renderModelsView],
  [/^#\/predict(?:\/(\w[\w.-]*)(?:\/(\d+))?)?$/, "predict", renderPredictView],
  [/^#\/forecast(?:\/(\w[\w.-]*)(?:\/(\d+))?)?$/, "forecast", renderForecastView],
  [/^(?:#\/train\/(\w+)$)?/, "train", renderTrainView],
];

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const signOutButton = /** @type {HTMLElement} */ (document.querySelector("#sign-out"));
const connectionBanner = /** @type {HTMLElement} */ (document.querySelector("#connection"));
const viewScope = new LatestScope();

async function renderRoute(wasKeyRejected = false) {
  const signal = viewScope.start();
  document.querySelector("dialog")?.close();
  consumeKeyFromHash();
  const [pattern, tab, renderView] = ROUTES.find(([pattern]) => pattern.test(location.hash)) ?? ROUTES[0];
  const routeParams = pattern.exec(location.hash)?.slice(1) ?? [];
  signOutButton.hidden = !apiKeyStore.get();
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${tab}` ? "page" : null;
  }
  const content = apiKeyStore.get()
    ? await renderView(routeParams, signal).catch((error) => renderErrorView(error, signal))
    : renderSignInView(wasKeyRejected, renderRoute);
  if (signal.aborted) return;
  setChildren(main, content);
  activateView(main);
}

/** `serve` prints a link ending in #key=KEY. Store the key and remove it from the address bar. */
function consumeKeyFromHash() {
  if (!location.hash.startsWith("#key=")) return;
  const apiKey = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("key");
  history.replaceState(null, "", "#/train");
  apiKeyStore.set(apiKey ?? "");
}

/** @param {unknown} error @param {AbortSignal} signal */
function renderErrorView(error, signal) {
  const { code, detail } = extractProblem(error);
  addReconnectListener(() => renderRoute(), signal);
  const retryButton = h("button", { type: "button", onclick: () => renderRoute() }, "Try again");
  return [
    renderHeading(code === "not_found" ? "Not found" : "That did not work", capitalize(detail)),
    h("div", { class: "actions" }, retryButton, h("a", { class: "button", href: "#/models" }, "See the models")),
  ];
}

signOutButton.addEventListener("click", () => {
  apiKeyStore.clear();
  location.reload(); // also discards the selected file
});
addEventListener("unauthorized", () => {
  apiKeyStore.clear();
  renderRoute(true);
});
addEventListener("hashchange", () => renderRoute());
addEventListener("connectionchange", () =>
  setChildren(connectionBanner, !isConnected() && "The connection to the server was lost. Trying again…"),
);
addEventListener("beforeprint", expandCollapsibles);
// By default, the browser navigates to a file that is dropped outside a drop zone.
for (const eventType of /** @type {const} */ (["dragover", "drop"])) {
  addEventListener(eventType, (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault());
}
preserveFocus(main);
deferKeyboardChanges(main);
enablePageLabels();
scheduleProbe();
renderRoute();
