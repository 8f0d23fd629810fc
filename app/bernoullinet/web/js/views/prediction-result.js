// The result of a single prediction: text, bars and warnings.

import { h, renderHelpText, renderWarnings } from "../dom.js";
import {
  describeOutcome,
  formatPercent,
  formatSignificant,
  formatUtcTimestamp,
  hasImplicitLabels,
  quoteValue,
  renderVerdictBadge,
} from "../format.js";
import { renderBars } from "../plots.js";
import { renderPositions, renderWheel } from "../wheel.js";
import { formatRange } from "./inputs.js";

/** @type {Partial<Record<Verdict, string>>} */
const VERDICT_WARNINGS = {
  not_detected: "Nothing shows that this figure reflects more than era, season, place and time.",
  too_little_data: "This figure may reflect only era, season, place and time.",
};

/** @param {Prediction} prediction @param {ValidVersion} version @param {number} [threshold] */
export function renderPrediction(
  { probabilities: [probability], labels: [label], unusual = [], caveat },
  version,
  threshold,
) {
  const baseRate = version.report.base_rate?.probability;
  const rows = [
    { name: "This case", value: probability, text: formatPercent(probability), tone: "first" },
    ...(baseRate == null
      ? []
      : [{ name: "All training rows", value: baseRate, text: formatPercent(baseRate), tone: "faint" }]),
  ];
  const labelText = hasImplicitLabels(version) ? `as ${label ? "an event's" : "a control"} date` : quoteValue(label);
  const caption = caveat ? ` score for ${describeOutcome(version)}` : ` probability of ${describeOutcome(version)}`;
  return [
    h("p", {}, h("strong", { class: "probability" }, formatPercent(probability)), caption),
    renderWarnings("Cautions", [...unusual.map(describeUnusualValue), ...buildVersionWarnings(version)]),
    renderHelpText(`Version ${version.version} labels this case ${labelText}${describeThreshold(threshold, version)}.`),
    renderBars(rows, 0, 1),
  ];
}

/** Describe `threshold` if it is not the version's own. @param {number | undefined} threshold @param {ValidVersion} version */
export function describeThreshold(threshold, { report: { threshold: modelThreshold = 0.5 } }) {
  if (threshold === undefined || threshold === modelThreshold) return "";
  return `, with your threshold of ${formatSignificant(threshold)} in place of its own ${formatSignificant(modelThreshold)}`;
}

/** Build the warnings that apply to every prediction of a version. @param {ValidVersion} version @returns {Child[]} */
export function buildVersionWarnings({ report: { test, beats_base_rate, base_rate, evidence } }) {
  const baseRateWarning = `This model did no better than always answering ${formatPercent(base_rate?.probability)}, so do not rely on it.`;
  const verdict = evidence?.verdict ?? "not_tested";
  return [
    !test && "This model has not been tested on held-out rows, so nothing shows how far to trust it.",
    test && !beats_base_rate && baseRateWarning,
    verdict !== "not_tested" && [renderVerdictBadge(verdict), " ", VERDICT_WARNINGS[verdict]],
    evidence?.caveat,
  ];
}

/** @param {UnusualValue} unusual */
export function describeUnusualValue({ column, value, usual }) {
  if (value === "") return `Unusual ${quoteValue(column)}: it is empty, and was scored as a typical value.`;
  const cause = usual
    ? `${value} is well outside the usual ${formatRange(usual)}`
    : `${quoteValue(value)} is new or rare`;
  return `Unusual ${quoteValue(column)}: ${cause}. The model was trained on nothing like it.`;
}

/** @param {Chart} chart */
export function renderChart(chart) {
  return [
    renderWarnings("Doubts", [chart.doubt]),
    renderWheel(chart),
    renderHelpText(`Cast for ${formatUtcTimestamp(chart.utc)} Universal Time.`),
    renderPositions(chart),
  ];
}
