// The metrics at each decision threshold, as a slider and a table.

import { h, renderCollapsible, renderHelpText, renderTable, setChildren } from "../dom.js";
import { formatPercent } from "../format.js";
import { renderBars } from "../plots.js";

const DEFAULT_STEP_COUNT = 20;

/** Format a threshold as a request parameter. @param {number} threshold */
const formatThreshold = (threshold) => String(Number(threshold.toPrecision(6)));

/** @param {{thresholds?: ThresholdMetrics[] | null, threshold?: number}} metrics */
export function renderThresholdsSection(metrics) {
  const modelThreshold = metrics.threshold ?? 0.5;
  const rows = (metrics.thresholds ?? []).map(({ threshold, flagged, precision, recall }) => [
    [formatThreshold(threshold), threshold === modelThreshold && h("small", {}, " the model's own")],
    ...[flagged, precision, recall].map(formatPercent),
  ]);
  const headers = ["Threshold", "Share flagged", "Precision", "Recall"];
  return (
    rows.length > 0 &&
    renderCollapsible("Choosing a threshold", renderThresholdSlider(metrics), renderTable("Thresholds", headers, rows))
  );
}

/**
 * The slider steps through the measured thresholds, and starts at the model's threshold.
 * @param {{thresholds?: ThresholdMetrics[] | null, threshold?: number}} metrics
 * @param {(threshold: number) => unknown} [onchange]
 */
export function renderThresholdSlider({ thresholds, threshold: modelThreshold = 0.5 }, onchange) {
  const defaultSteps = Array.from({ length: DEFAULT_STEP_COUNT - 1 }, (_, i) => (i + 1) / DEFAULT_STEP_COUNT);
  const steps = [...new Set([modelThreshold, ...(thresholds?.map(({ threshold }) => threshold) ?? defaultSteps)])].sort(
    (a, b) => a - b,
  );
  const slider = h("input", {
    type: "range",
    max: steps.length - 1,
    value: steps.indexOf(modelThreshold),
    "aria-label": "Threshold",
  });
  const [caption, metricsContainer] = [h("p"), h("div")];

  function updateDisplay() {
    const threshold = steps[slider.valueAsNumber];
    const metrics = thresholds?.find((row) => row.threshold === threshold);
    slider.ariaValueText = formatThreshold(threshold);
    setChildren(
      caption,
      "Say yes from a probability of ",
      h("b", {}, formatThreshold(threshold)),
      threshold === modelThreshold ? ", as the model does." : ".",
    );
    setChildren(metricsContainer, metrics && renderMetricBars(metrics));
  }

  slider.addEventListener("input", updateDisplay);
  slider.addEventListener("change", () => onchange?.(steps[slider.valueAsNumber]));
  updateDisplay();
  return h(
    "div",
    { class: "slider" },
    caption,
    slider,
    metricsContainer,
    thresholds && renderHelpText("As measured on the test rows."),
  );
}

/** @param {ThresholdMetrics} metrics */
function renderMetricBars({ flagged, precision, recall }) {
  /** @type {[string, NullableNumber, string][]} */
  const rates = [
    ["Rows flagged as yes", flagged, "faint"],
    ["Precision: flagged rows that are yes", precision, "first"],
    ["Recall: yes rows that are flagged", recall, "second"],
  ];
  return renderBars(
    rates.map(([name, value, tone]) => ({ name, value: value ?? 0, text: formatPercent(value), tone })),
    0,
    1,
  );
}
