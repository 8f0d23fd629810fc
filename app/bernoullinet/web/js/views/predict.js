// Predicts one row or scores a file. Every request specifies the displayed version.

import { fetchJson, fetchModels } from "../api.js";
import { h, renderCard, renderCollapsible, renderEmptyState, renderHeading, setChildren } from "../dom.js";
import { renderForm } from "../forms.js";
import { renderThresholdSlider } from "../report/thresholds.js";
import { LatestScope } from "../scope.js";
import { renderSnippets } from "../snippets.js";
import { renderExplanationSection } from "./explanation.js";
import { createInputs, persistFormValues, showInputError } from "./inputs.js";
import { renderChart, renderPrediction } from "./prediction-result.js";
import { renderScoreFileCard } from "./score-file.js";
import { loadSelectedVersion } from "./version-picker.js";

/** @param {string[]} routeParams @param {AbortSignal} signal */
export async function renderPredictView(routeParams, signal) {
  const models = await fetchModels();
  const title = renderHeading("Predict", "Ask a model about one case, or have it score a whole file.");
  if (!models.length) return [title, renderEmptyState("There is no model to ask yet.")];
  const selection = await loadSelectedVersion("predict", title, models, routeParams, signal);
  if (!selection.version) return selection.header;

  const { header, version, target, checkLiveVersion } = selection;
  if (version.report.survival) {
    const link = h(
      "a",
      { class: "button primary", href: `#/forecast/${target.model}/${target.version}` },
      "See a timeline",
    );
    return [header, h("div", { class: "card empty" }, h("p", {}, "This model forecasts when an event happens."), link)];
  }
  const { inputCard, resultCard, snippetContainer, repeatPrediction } = createPredictionPanel(
    target,
    version,
    checkLiveVersion,
  );
  const slider = renderThresholdSlider(version.report, (threshold) => {
    target.threshold = threshold;
    repeatPrediction();
  });
  const layout = h("div", { class: "asking" }, inputCard, resultCard, renderScoreFileCard(target, version));
  return [
    header,
    layout,
    renderCollapsible("The threshold", slider),
    renderCollapsible("The same call from a program", snippetContainer),
  ];
}

/** @param {PredictionTarget} target @param {ValidVersion} version @param {() => unknown} onSubmit */
function createPredictionPanel(target, version, onSubmit) {
  const { recipe } = version;
  const inputs = createInputs(version);
  const hasChart = recipe && recipe.birth_times !== "unknown";
  const placeholderText = hasChart
    ? "Enter a birth to see its probability and its chart."
    : "Fill in the inputs to see the probability.";
  const [result, snippetContainer] = [h("div", { class: "answer", role: "status" }), h("div", { class: "stack" })];
  const chartContainer = h("div", { class: "chart" });

  const requestScope = new LatestScope();
  let isSubmitted = false; // with the current inputs

  const form = renderForm("Predict", inputs.fields, async (form) => {
    const body = { ...target, ...inputs.buildRequest(form) };
    const chartBody = hasChart && { ...inputs.buildChartRequest?.(form), houses: recipe.houses, zodiac: recipe.zodiac };
    isSubmitted = true;
    onSubmit();
    const request = () =>
      Promise.all([fetchJson("predict", { body }), chartBody && fetchJson("charts", { body: chartBody })]);
    await requestScope
      .run(request, ([prediction, chartResponse]) => {
        setChildren(result, renderPrediction(prediction, version, body.threshold));
        setChildren(
          chartContainer,
          renderExplanationSection(body, version),
          chartResponse && renderChart(chartResponse.charts[0]),
        );
        if (form.matches(":focus-within")) result.scrollIntoView({ block: "nearest" });
      })
      .catch((error) => showInputError(form, inputs, error));
  });

  /** Clear the result, so that it is never shown next to inputs that did not produce it. */
  function resetResult() {
    requestScope.start();
    setChildren(result, h("p", { class: "waiting" }, placeholderText));
    setChildren(chartContainer);
    setChildren(snippetContainer, renderSnippets({ ...target, ...inputs.buildExampleRequest(form) }));
  }

  function repeatPrediction() {
    resetResult();
    setTimeout(() => isSubmitted && form.requestSubmit()); // after a superseded request has released the button
  }

  persistFormValues(form);
  form.addEventListener("input", () => {
    isSubmitted = false;
    resetResult();
  });
  resetResult();
  return {
    inputCard: renderCard(recipe ? "Birth" : "Inputs", form),
    resultCard: renderCard("Answer", result, chartContainer),
    snippetContainer,
    repeatPrediction,
  };
}
