// A hazard model's report sections: its cohort, its survival metrics and its chart effects.

import { h, renderCard, renderHelpText, renderTable } from "../dom.js";
import { formatCount, formatFixed, formatPercent, formatQuantity } from "../format.js";
import { renderFeatureName } from "./verdict.js";

/** @param {Survival} survival */
export function describeCohort({ people, events, person_years }) {
  return (
    `This model forecasts when the event happens. It learned from ${formatCount(people)} people, with ` +
    `${formatQuantity(events, "event")} in ${formatCount(Math.round(person_years))} years of observation.`
  );
}

/** @param {Survival} survival */
export function renderSurvival({ test, chart_effects }) {
  const effectRows = chart_effects.map(({ name, hazard_ratio }) => [
    renderFeatureName(name),
    formatFixed(hazard_ratio, 2),
  ]);
  const effectsCard = renderCard(
    "What the chart changes",
    effectRows.length
      ? renderTable("Chart effects", ["Feature", "Hazard ratio"], effectRows)
      : renderHelpText("Nothing: a forecast equals its baseline."),
  );
  return h("div", { class: "columns" }, effectsCard, test && renderSurvivalTest(test));
}

/** @param {NonNullable<Survival["test"]>} test */
function renderSurvivalTest({ people, horizon_days, model, baseline, age_only, calibration }) {
  const scores = [model, baseline, age_only];
  const scoreRows = [
    ["Integrated Brier score", ...scores.map(({ integrated_brier }) => formatFixed(integrated_brier, 4))],
    ["Concordance", ...scores.map(({ concordance }) => formatFixed(concordance))],
  ];
  const riskRows = calibration.predicted.map((predicted, i) => [
    formatPercent(predicted),
    formatPercent(calibration.observed[i]),
    formatCount(calibration.people[i]),
  ]);
  return renderCard(
    "Forecasts for held-out people",
    renderTable("Survival scores", ["", "This model", "Without the chart", "Age alone"], scoreRows),
    renderHelpText(
      `On ${formatCount(people)} people, over ${formatQuantity(horizon_days, "day")}. A lower Brier score is better, and so is a higher concordance.`,
    ),
    renderTable("Predicted and observed risk", ["Predicted risk", "Observed risk", "People"], riskRows),
  );
}
