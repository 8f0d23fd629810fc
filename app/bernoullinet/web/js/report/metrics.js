// A report's metric plots and score tables.

import { h, renderCard, renderHelpText, renderTable } from "../dom.js";
import { formatCount, formatFixed, formatPercent, formatQuantity, formatSignificant } from "../format.js";
import { buildLossPlotSpec, LinePlot, renderBars, zipPoints } from "../plots.js";

const MAX_FEATURES = 8;
const MIN_STANDARD_ERRORS = 3; // the best of hundreds of uninformative features often exceeds 2
/** Each metric's title, field name and formatter. */
export const METRICS = /** @type {const} */ ([
  ["AUC", "auc", formatFixed],
  ["Log-loss", "log_loss", formatFixed],
  ["Accuracy", "accuracy", formatPercent],
]);

/** @param {ModelReport} report */
export function renderCurves({ roc, calibration, history, best_epoch, population }) {
  /** @type {(title: string, helpText: string, spec: import("../plots.js").LinePlotSpec) => HTMLElement} */
  const renderPlotCard = (title, helpText, spec) =>
    renderCard(title, new LinePlot(`${title} plot`, spec).element, renderHelpText(helpText));
  return [
    roc &&
      renderPlotCard("ROC curve", "The further above the diagonal, the better the model ranks yes over no.", {
        x: "False positive rate",
        y: "True positive rate",
        unit: true,
        series: [{ name: "Model", tone: "first", points: zipPoints(roc.false_positive_rate, roc.true_positive_rate) }],
      }),
    calibration &&
      renderPlotCard("Calibration", "On the diagonal, a probability of 70% comes true 70% of the time.", {
        x: "Predicted probability",
        y: "Share that was yes",
        unit: true,
        series: [
          { name: "Model", tone: "first", dots: true, points: zipPoints(calibration.predicted, calibration.observed) },
        ],
      }),
    history &&
      renderPlotCard(
        "Loss",
        population
          ? `The mean over several networks, which did best near epoch ${formatCount(best_epoch)}.`
          : `The weights kept are those of epoch ${formatCount(best_epoch)}.`,
        buildLossPlotSpec(history.train_loss, history.validation_loss, best_epoch),
      ),
  ];
}

/** @param {ModelReport} report */
export function renderImportance({ importance, evidence }) {
  const rows = (importance?.features ?? []).slice(0, MAX_FEATURES).map(({ name, loss_increase, standard_error }) => {
    const [value, error] = [loss_increase ?? 0, standard_error ?? 0];
    return {
      name: h("code", {}, name),
      value,
      text: formatFixed(value, 4),
      ends: [value - error, value + error],
      tone: value > MIN_STANDARD_ERRORS * error ? "first" : "faint",
    };
  });
  const helpText = [
    "How much the held-out loss rises when a feature is shuffled, give or take a standard error. Grey ones could be chance. ",
    evidence && evidence.verdict !== "not_tested" && "A slow planet can rank high only because it tells the year.",
  ];
  const maxValue = Math.max(1e-6, ...rows.map(({ ends }) => ends[1]));
  return rows.length > 0 && renderCard("Feature importance", renderHelpText(helpText), renderBars(rows, 0, maxValue));
}

/** @param {ModelReport} report */
export function renderScores({ test, base_rate, rows, population, cross_validation: crossValidation }) {
  if (!test || !rows) return null;
  const headers = [
    "",
    "Model",
    "Base rate",
    ...(crossValidation ? [formatQuantity(crossValidation.folds.length, "fold")] : []),
  ];
  const baseRateScores = { auc: 0.5, ...base_rate };
  const metricRows = METRICS.map(([title, key, formatValue]) => {
    const crossValidationCells = crossValidation
      ? [`${formatValue(crossValidation.mean[key])} ± ${formatValue(crossValidation.deviation[key])}`]
      : [];
    return [title, formatValue(test[key]), formatValue(baseRateScores[key]), ...crossValidationCells];
  });
  const helpText =
    `From ${formatQuantity(test.rows, "row")} that the scored ${population ? "networks" : "network"} never saw. ` +
    `The base rate always predicts ${formatPercent(base_rate?.probability)}, the training rows' share of yes.`;
  return renderCard("Held-out scores", renderHelpText(helpText), renderTable("Held-out scores", headers, metricRows));
}

/** @param {ModelReport} report */
export function renderSearchResults({ search }) {
  const finalists = search?.candidates.filter(({ screened_out }) => !screened_out);
  const rows = finalists?.slice(0, 8).map(({ hidden_dims, lr, l1, l2, validation_loss }) => {
    return [
      hidden_dims.join(", ") || "none",
      formatSignificant(lr),
      formatSignificant(l1),
      formatSignificant(l2),
      formatFixed(validation_loss, 4),
    ];
  });
  return (
    rows &&
    renderCard(
      "Best settings in the search",
      renderTable("Search", ["Layers", "lr", "l1", "l2", "Validation loss"], rows),
    )
  );
}
