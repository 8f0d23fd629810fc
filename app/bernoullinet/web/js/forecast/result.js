// A forecast: its summary, its timeline, and the same figures as a table and a download.

import { downloadCsv, h, renderCollapsible, renderHelpText, renderTable, renderWarnings } from "../dom.js";
import { countDays, formatChance, formatPeriod, formatQuantity, renderVerdictBadge } from "../format.js";
import { FIELD_LABELS, renderMessage } from "../messages.js";
import { Timeline } from "../plots.js";
import { describeUnusualValue } from "../views/prediction-result.js";
import { PeriodDetails } from "./period.js";

/** @type {Record<Verdict, string>} */
const VERDICT_SENTENCES = {
  detected: "In training, the chart told more about the dates than age and the calendar do.",
  not_detected: "In training, nothing showed that the chart tells more about the dates than age and the calendar do.",
  too_little_data: "There was too little data to tell whether the chart adds anything to age and the calendar.",
  not_tested: "Whether the chart adds anything to age and the calendar was not tested.",
  not_testable: "In training, the chart's part could not be told apart from that of age and the calendar.",
};
const MAX_VISIBLE_LENGTH_RATIO = 0.99; // a leap day makes no visible difference to a year

/** @param {number[]} values */
const sumValues = (values) => values.reduce((sum, value) => sum + value, 0);

/** Explain the dips that periods of unequal length cause. @param {Period[]} periods */
function describePeriodLengths(periods) {
  const dayCounts = periods.map(countDays);
  const [minCount, maxCount] = [dayCounts.reduce((a, b) => Math.min(a, b)), dayCounts.reduce((a, b) => Math.max(a, b))];
  if (minCount / maxCount > MAX_VISIBLE_LENGTH_RATIO) return false;
  const shortest = formatPeriod(periods[dayCounts.indexOf(minCount)]);
  return (
    `A shorter period has fewer days for the event to fall on, so it dips, with or without the chart: ` +
    `${shortest} has ${formatQuantity(minCount, "day")}, and the longest period ${maxCount}.`
  );
}

/** Name the range's ends by their labels, unless a column has that name. @param {UnusualValue} unusual @param {ValidVersion} version */
function describeUnusualInput(unusual, { inputs }) {
  const { column } = unusual;
  const isRangeEnd = (column === "start" || column === "end") && !inputs.some(({ name }) => name === column);
  return describeUnusualValue(isRangeEnd ? { ...unusual, column: FIELD_LABELS[column] } : unusual);
}

/** @param {Forecast} forecast @param {ForecastContext} context */
export function renderForecast(forecast, context) {
  const { periods, conditional, verdict = "not_tested", unusual = [], doubtful_times = {} } = forecast;
  const [[probabilities], [baseline]] = [forecast.probabilities, forecast.baseline];
  const usesChart = probabilities.some((probability, i) => probability !== baseline[i]);
  const peakIndex = probabilities.reduce((best, value, i) => (value > probabilities[best] ? i : best), 0);
  const range = formatPeriod({ start: periods[0].start, end: periods[periods.length - 1].end });
  const total = [
    h("strong", { class: "probability" }, formatChance(sumValues(probabilities))),
    ` chance of the event in ${range}, if it has not happened before.`,
    usesChart && ` Without the chart: ${formatChance(sumValues(baseline))}.`,
  ];

  const details = new PeriodDetails(forecast, context, usesChart);
  const slider = h("input", { type: "range", max: periods.length - 1, value: peakIndex, "aria-label": "Period" });
  const timeline = new Timeline(periods, probabilities, baseline, selectPeriod);
  slider.addEventListener("input", () => selectPeriod(slider.valueAsNumber));

  /** @param {number} index */
  function selectPeriod(index) {
    slider.valueAsNumber = index;
    slider.ariaValueText = `${formatPeriod(periods[index])}: ${formatChance(probabilities[index])}`;
    timeline.markPeriod(index);
    details.showPeriod(index);
  }
  selectPeriod(peakIndex);

  const csvRows = periods.map(({ start, end }, i) => [start, end, probabilities[i], baseline[i], conditional]);
  const downloadTimeline = () =>
    downloadCsv(
      [["start", "end", "probability", "baseline", "conditional"], ...csvRows],
      `${forecast.model}-forecast.csv`,
    );
  const tableRows = periods.map((period, i) => [
    formatPeriod(period),
    formatChance(probabilities[i]),
    formatChance(baseline[i]),
  ]);
  return [
    h(
      "section",
      { class: "card timeline" },
      h("h2", { tabindex: -1 }, "Timeline"),
      h("p", {}, conditional ? renderMessage(`This forecast is conditional. ${forecast.caveat}`) : total),
      h(
        "p",
        {},
        renderVerdictBadge(verdict),
        ` ${VERDICT_SENTENCES[verdict]}`,
        !usesChart && " The timeline does not use the chart, so it equals its baseline.",
      ),
      renderWarnings("Cautions", [
        ...unusual.map((value) => describeUnusualInput(value, context.version)),
        ...Object.keys(doubtful_times).map((cause) => `The birth time is in doubt: ${cause.replaceAll("_", " ")}.`),
      ]),
      timeline.element,
      h(
        "div",
        { class: "slider" },
        slider,
        renderHelpText("Select a period on the timeline, or with this slider. ", describePeriodLengths(periods)),
      ),
      h(
        "div",
        { class: "actions" },
        h("button", { type: "button", onclick: downloadTimeline }, "Download the timeline"),
      ),
    ),
    details.element,
    renderCollapsible(
      "The timeline as a table",
      renderTable("Chance by period", ["Period", "Chance", "Without the chart"], tableRows),
    ),
  ];
}
