// The heading and model menu of a view that sends requests to one version.

import { extractProblem, fetchModel, fetchVersion } from "../api.js";
import { h, renderWarnings, setChildren } from "../dom.js";
import { capitalize } from "../format.js";
import { renderErrorBanner, renderField, renderOption } from "../forms.js";
import { addRefreshListener } from "../navigation.js";

/**
 * Load the version that the route names, by default the first model's live one. `version` is absent after an error,
 * which `header` then shows. `checkLiveVersion` adds a notice to `header` if another version has gone live.
 * @param {string} view The first segment of the view's URL hash. @param {Child} title @param {Model[]} models
 * @param {string[]} routeParams @param {AbortSignal} signal
 */
export async function loadSelectedVersion(view, title, models, [name, versionParam], signal) {
  const model = name ? models.find((model) => model.name === name) : models[0];
  const versionNumber = Number(versionParam ?? model?.live);
  const heading = h("div", { class: "titled" }, title, renderModelSelect(view, models, model, versionNumber));
  const buildFailure = (/** @type {string} */ message) => ({
    header: [heading, setChildren(renderErrorBanner(), message)],
    version: undefined,
  });
  if (!model || !versionNumber) return buildFailure(model?.error ?? "There is no such model. Choose another.");

  const statusMessage = h("div", { role: "status" });
  const checkLiveVersion = async () => {
    const { live } = (await fetchModel(model.name).catch(() => null)) ?? model;
    const link = h("a", { href: `#/${view}/${model.name}/${live}` }, `Ask version ${live}`);
    const notice = [`Version ${live} has gone live. This page still asks version ${versionNumber}. `, link];
    setChildren(
      statusMessage,
      renderWarnings("News", [live && live !== model.live && live !== versionNumber && notice]),
    );
  };
  try {
    const version = await fetchVersion(model.name, versionNumber);
    addRefreshListener(checkLiveVersion, signal);
    /** @type {PredictionTarget} */
    const target = { model: model.name, version: versionNumber };
    return { header: [heading, statusMessage], version, target, checkLiveVersion };
  } catch (error) {
    const { code, detail } = extractProblem(error);
    if (code === "unavailable") throw error;
    return buildFailure(capitalize(detail));
  }
}

/**
 * @param {string} view @param {Model[]} models @param {Model | undefined} selectedModel
 * @param {number} selectedVersion
 */
function renderModelSelect(view, models, selectedModel, selectedVersion) {
  const options = models.map((model) => {
    const versionNumbers = new Set(model.versions.map(({ version }) => version).reverse());
    if (model === selectedModel && selectedVersion) versionNumbers.add(selectedVersion);
    return [...versionNumbers].map((version) => {
      const text = `${model.name}, version ${version}${version === model.live ? " (live)" : ""}`;
      return renderOption(`${model.name}/${version}`, text, model === selectedModel && version === selectedVersion);
    });
  });
  // Arrow keys fire `input` on a closed <select>, which navigates, so restore its focus in the next view.
  const hadFocus = document.activeElement?.matches(".titled select");
  const hasSelection = selectedModel && selectedVersion;
  const select = h("select", { "data-focus": hadFocus }, !hasSelection && renderOption("", "Choose"), options);
  select.addEventListener("input", () => (location.hash = `#/${view}/${select.value}`));
  return renderField("Model", select);
}
