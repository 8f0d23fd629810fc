// A model's report: performance, verdict, metrics and provenance.
// No module in this directory calls the API, so the same code renders the page and the standalone HTML report.

import { h, renderWarnings } from "../dom.js";
import { describeInputs, describeOutcome, formatPercent, formatQuantity } from "../format.js";
import { renderMessage } from "../messages.js";
import { renderCurves, renderImportance, renderScores, renderSearchResults } from "./metrics.js";
import {
  renderAllSettings,
  renderDataCard,
  renderModelMethod,
  renderPlacesSection,
  renderTrainingCard,
} from "./provenance.js";
import { describeCohort, renderSurvival } from "./survival.js";
import { renderThresholdsSection } from "./thresholds.js";
import { gradePerformance, renderHypotheses, renderLeadingFeatures, renderVerdict } from "./verdict.js";

/** @param {ValidVersion} version */
export function renderModelReport(version) {
  const { report } = version;
  return [
    h("p", { class: "lead" }, describePerformance(version)),
    renderVerdict(report),
    renderWarnings("Warnings", (report.warnings ?? []).map(renderMessage)),
    report.survival && renderSurvival(report.survival),
    renderHypotheses(report),
    renderLeadingFeatures(report),
    h("div", { class: "columns three" }, renderCurves(report)),
    h(
      "div",
      { class: "columns" },
      renderImportance(report),
      h("div", { class: "stack" }, renderScores(report), renderSearchResults(report)),
    ),
    h("div", { class: "columns" }, renderDataCard(version), renderTrainingCard(version)),
    renderThresholdsSection(report),
    renderPlacesSection(report.data),
    renderModelMethod(version),
    renderAllSettings(version.settings),
  ];
}

/** @param {ValidVersion} version */
function describePerformance(version) {
  const { test, beats_base_rate, evidence, survival } = version.report;
  if (survival) return describeCohort(survival);
  const task = `From ${describeInputs(version)}, this model predicts ${describeOutcome(version)}`;
  if (!test) return `${task}. No rows were held out, so nothing shows how well.`;
  const sentences = [`${task} ${gradePerformance(version.report)}.`];
  if (beats_base_rate) {
    sentences.push(
      `Among ${formatQuantity(test.rows, "held-out row")}, it ranks a yes above a no ${formatPercent(test.auc)} of the time.`,
    );
    if (evidence && evidence.verdict !== "not_tested")
      sentences.push("The verdict says whether the chart has any part in that.");
  }
  return sentences.join(" ");
}
