// A version's scores on newly labelled rows, compared with the scores in its training report.

import { h, renderCard, renderHelpText, renderTable, renderWarnings } from "../dom.js";
import { describeOutcome, formatCount, formatInterval, formatPercent, formatQuantity } from "../format.js";
import { renderMessage } from "../messages.js";
import { METRICS, renderCurves } from "./metrics.js";
import { renderThresholdsSection } from "./thresholds.js";
import { gradePerformance, renderParagraph, renderVerdictText } from "./verdict.js";

/** @type {Record<Verdict, string>} */
const HEADLINES = {
  detected: "The chart's score held up on the new births",
  not_detected: "No sign that the chart's score held up",
  too_little_data: "Too little data to tell",
  not_testable: "This cannot be tested",
  not_tested: "The chart's score could not be tested",
};

/** @param {Evaluation} evaluation @param {ValidVersion} version */
export function renderEvaluationReport(evaluation, version) {
  const { test, replication, comparison, warnings, rows_trained_on } = evaluation;
  const overlapNote = rows_trained_on
    ? ` It was trained on ${formatCount(rows_trained_on)} of them, so this is not a fair test.`
    : "";
  const summaryPrefix = `On these ${formatQuantity(test.rows, "row")}, version ${version.version} predicts ${describeOutcome(version)}`;
  return [
    h("p", { class: "lead" }, `${summaryPrefix} ${gradePerformance(evaluation)}.${overlapNote}`),
    renderWarnings("Warnings", warnings.map(renderMessage)),
    replication &&
      h(
        "section",
        { class: `card verdict ${replication.verdict}` },
        renderVerdictText(HEADLINES[replication.verdict], renderParagraph(replication.summary)),
      ),
    comparison && renderCard(describeComparison(comparison, version.version), renderParagraph(comparison.summary)),
    renderScores(evaluation, version),
    h("div", { class: "columns" }, renderCurves(evaluation)),
    renderThresholdsSection(evaluation),
  ];
}

/** @param {NonNullable<Evaluation["comparison"]>} comparison @param {number} version */
function describeComparison({ better, version: otherVersion }, version) {
  if (!better) return `These rows cannot tell whether version ${version} or version ${otherVersion} is better`;
  const [winner, loser] = better === "model" ? [version, otherVersion] : [otherVersion, version];
  return `Version ${winner} is better than version ${loser}`;
}

/** @param {Evaluation} evaluation @param {ValidVersion} version */
function renderScores({ test, base_rate, comparison }, { version, report }) {
  /** @type {[string, Scores | null | undefined][]} */
  const candidates = [
    [`Version ${version}`, test],
    [`Version ${comparison?.version}`, comparison?.test],
    ["Base rate", { auc: 0.5, ...base_rate }],
    [`Version ${version} in its report`, report.test],
  ];
  const columns = candidates.filter(([, scores]) => scores);
  const rows = METRICS.map(([title, key, formatValue]) => [
    title,
    ...columns.map(([, scores]) => formatValue(scores?.[key])),
  ]);
  const helpText = `The AUC's 95% interval is ${formatInterval(test.auc_interval)}. The base rate always predicts ${formatPercent(base_rate.probability)}.`;
  return renderCard(
    "Scores",
    renderTable("Scores", ["", ...columns.map(([title]) => title)], rows),
    renderHelpText(helpText),
  );
}
