// A report's evidence sections: the verdict on the chart, and the tests of individual features.

import { h, renderCard, renderCollapsible, renderHelpText, renderTable } from "../dom.js";
import {
  formatCount,
  formatFixed,
  formatInterval,
  formatPercent,
  formatPValue,
  formatQuantity,
  renderHypothesisBadge,
  SIGNIFICANCE_LEVEL,
} from "../format.js";
import { renderMessage } from "../messages.js";
import { renderBars } from "../plots.js";

const HEADLINES = {
  detected: "The chart added something",
  not_detected: "No sign that the chart added anything",
  too_little_data: "Too little data to tell",
  not_testable: "This cannot be tested",
};
/** The minimum AUC for each description. */
const AUC_GRADES = /** @type {const} */ ([
  [0.9, "very well"],
  [0.8, "well"],
  [0.7, "fairly well"],
  [0.6, "weakly"],
  [0, "only a little better than chance"],
]);
const EFFECT_HEADERS = ["Odds ratio", "95% interval", "Corrected p-value", "Among yes", "Among no"];
const RAW_COUNTS_NOTE =
  "The counts are raw. The odds ratio allows for era, season, place and clock time, so the two can disagree.";

/** @param {ModelReport} report */
export function renderVerdict(report) {
  const { evidence } = report;
  const kind = evidence?.verdict ?? "not_tested";
  const isOnlyHypothesisDetected =
    kind !== "detected" && evidence?.hypotheses?.some(({ verdict }) => verdict === "detected");
  const headline =
    kind === "not_tested"
      ? getUntestedHeadline(report)
      : isOnlyHypothesisDetected
        ? "Only a named hypothesis was detected"
        : HEADLINES[kind];
  const verdictText = renderVerdictText(
    headline,
    kind === "not_tested" && renderBaseRateComparison(report),
    [evidence?.summary, evidence?.simulations?.summary, evidence?.caveat].map((text) => text && renderParagraph(text)),
    kind !== "not_tested" && renderAttemptsNote(evidence?.earlier_attempts),
  );
  return h("section", { class: `card verdict ${kind}` }, verdictText, renderAucComparison(report));
}

/** @param {NullableNumber | undefined} attemptCount */
export function renderAttemptsNote(attemptCount) {
  if (!attemptCount) return null;
  return renderHelpText(
    `This data had ${formatQuantity(attemptCount, "earlier attempt")}. Each is another chance of a false alarm.`,
  );
}

/** @param {string} headline @param {Child[]} children */
export function renderVerdictText(headline, ...children) {
  return h("div", { class: "words" }, h("h2", {}, headline), children);
}

/**
 * Describe a model's performance in a short phrase.
 * @param {Pick<ModelReport, "test" | "base_rate" | "beats_base_rate">} metrics
 */
export function gradePerformance({ test, base_rate, beats_base_rate }) {
  if (!test || !beats_base_rate) return `no better than always answering ${formatPercent(base_rate?.probability)}`;
  return AUC_GRADES.find(([minAuc]) => test.auc >= minAuc)?.[1];
}

/** Render a server message, with non-breaking spaces in "p = 0.04". @param {string} text */
export function renderParagraph(text) {
  return h("p", {}, renderMessage(text.replace(/\bp ([=<]) /g, "p\u00a0$1\u00a0")));
}

/** @param {ModelReport} report */
function getUntestedHeadline({ test, beats_base_rate }) {
  return test
    ? `The model ${beats_base_rate ? "beats" : "does not beat"} the base rate`
    : "This model has not been tested";
}

/** @param {ModelReport} report */
function renderBaseRateComparison({ test, base_rate }) {
  if (!test || !base_rate) return null;
  return renderParagraph(
    `Its probabilities have a log-loss of ${formatFixed(test.log_loss)}, where always answering ` +
      `${formatPercent(base_rate.probability)} has ${formatFixed(base_rate.log_loss)}. Lower is better.`,
  );
}

/** @param {ModelReport} report */
function renderAucComparison({ test, evidence, survival }) {
  // A hazard model's AUC is on sampled days, so it is not comparable with the verdict's, which is on matched dates.
  if (!test || survival) return null;
  const rows = [
    { name: "This model", value: test.auc, ends: test.auc_interval, tone: "first" },
    { name: "Baseline: era, season, place and time", value: evidence?.baseline_auc, tone: "second" },
    { name: "Baseline with the chart", value: evidence?.combined_auc, tone: "second" },
    { name: "Base rate: the same guess for all", value: 0.5, tone: "faint" },
  ].flatMap(({ value, ...row }) => (value == null ? [] : { ...row, value, text: formatFixed(value) }));
  return h(
    "div",
    { class: "comparison" },
    h("h3", { class: "eyebrow" }, "AUC on held-out rows"),
    renderBars(rows, 0, 1),
    renderHelpText(`0.5 is chance and 1 is perfect. The model's 95% interval is ${formatInterval(test.auc_interval)}.`),
  );
}

/** @param {string} name */
export function renderFeatureName(name) {
  return h("code", {}, name.replaceAll("+", " + "));
}

/** @param {ModelReport} report */
export function renderHypotheses({ evidence }) {
  const hypotheses = evidence?.hypotheses ?? [];
  const rows = hypotheses.map((hypothesis) => [
    ...renderEffectCells(hypothesis),
    renderHypothesisBadge(hypothesis.verdict),
  ]);
  return (
    rows.length > 0 &&
    renderCard(
      "Named in advance",
      renderTable("Hypotheses", ["Hypothesis", ...EFFECT_HEADERS, "Verdict"], rows),
      renderHelpText(RAW_COUNTS_NOTE),
    )
  );
}

/** @param {ModelReport} report */
export function renderLeadingFeatures({ evidence }) {
  const features = evidence?.leading ?? [];
  const significantFeatures = features.filter(({ p_value }) => p_value != null && p_value < SIGNIFICANCE_LEVEL);
  const rows = (significantFeatures.length ? significantFeatures : features).map(renderEffectCells);
  const content = [
    renderTable("Leading features", ["Feature", ...EFFECT_HEADERS], rows),
    renderHelpText(RAW_COUNTS_NOTE),
  ];
  if (significantFeatures.length) {
    return renderCard(
      "Features that stand out",
      renderHelpText("The intervals and p-values allow for the search among all the features."),
      content,
    );
  }
  const caution = "Among so many features, some always come first. None of these is clearer than chance would make it.";
  return rows.length > 0 && renderCollapsible("No single feature stands out", renderHelpText(caution), content);
}

/** @param {Effect} effect */
function renderEffectCells({ name, per, counts, odds_ratio, interval: bounds, p_value }) {
  const rates = [counts?.yes, counts?.no].map((classCounts) =>
    classCounts
      ? [
          formatPercent(classCounts.rate),
          h("small", {}, ` ${formatCount(classCounts.present)} of ${formatCount(classCounts.rows)}`),
        ]
      : "–",
  );
  const unit = per !== "presence" && h("small", {}, ` per ${per}`);
  return [
    renderFeatureName(name),
    [formatFixed(odds_ratio, 2), unit],
    formatInterval(bounds),
    formatPValue(p_value),
    ...rates,
  ];
}
