// The transits, returns and directions that are active in one period of a forecast, with their effects.

import { extractProblem, fetchJson } from "../api.js";
import { h, renderHelpText, renderTable, setChildren } from "../dom.js";
import {
  capitalize,
  countDays,
  DAY_MILLISECONDS,
  formatChance,
  formatFixed,
  formatPercent,
  formatPeriod,
  formatQuantity,
} from "../format.js";
import { renderMessage } from "../messages.js";
import { LatestScope } from "../scope.js";

const DEBOUNCE_MILLISECONDS = 150;
const EVENT_FEATURE_PATTERN = /^(transit|solar_return|lunar_return|direct\w*?)_/;
const CONTINUOUS_FEATURE_PATTERN = /_(sin|cos)$/;

/** @typedef {{name: string, dayCount: number, factor: number}} ActiveFeature */

export class PeriodDetails {
  element = h("section", { class: "card period" });
  #requestScope = new LatestScope();
  #timer = 0;

  /** @param {Forecast} forecast @param {ForecastContext} context @param {boolean} usesChart */
  constructor(forecast, context, usesChart) {
    this.forecast = forecast;
    this.context = context;
    this.usesChart = usesChart;
  }

  /** @param {number} index */
  showPeriod(index) {
    const { periods, probabilities, baseline } = this.forecast;
    const days = listDays(periods[index]).filter((day) => day >= this.context.birthDate);
    const content = h("div", { class: "stack" }, renderHelpText("Reading the sky for these dates…"));
    const summary =
      `${formatChance(probabilities[0][index])} chance in ${formatQuantity(countDays(periods[index]), "day")}, ` +
      `and ${formatChance(baseline[0][index])} without the chart.`;
    setChildren(this.element, h("h2", {}, formatPeriod(periods[index])), h("p", {}, summary), content);
    clearTimeout(this.#timer);
    if (!days.length) return void setChildren(content, renderHelpText("This period is before the birth."));
    this.#timer = setTimeout(
      () =>
        this.#requestScope
          .run(
            () => this.#fetchActiveFeatures(days),
            (features) => setChildren(content, this.#renderFeatures(features, days.length, index)),
          )
          .catch((error) =>
            setChildren(content, h("p", { class: "fault" }, renderMessage(extractProblem(error).detail))),
          ),
      DEBOUNCE_MILLISECONDS,
    );
  }

  /** @param {string[]} days @returns {Promise<ActiveFeature[]>} */
  async #fetchActiveFeatures(days) {
    const { version, request, chartRequest } = this.context;
    const addDays = (/** @type {any} */ body) => ({
      ...body,
      births: days.map((event_date) => ({ ...body.births[0], event_date })),
    });
    const chartEffects = version.report.survival?.chart_effects;
    /** @type {[{feature_names: string[], features: number[][]}, false | {explanations: Explanation[]}]} */
    const [{ feature_names, features }, prediction] = await Promise.all([
      fetchJson("charts/features", { body: addDays(chartRequest) }),
      this.usesChart && !chartEffects && fetchJson("predict", { body: { ...addDays(request), explain: true } }),
    ]);
    const hazardRatios = new Map(chartEffects?.map(({ name, hazard_ratio }) => [name, hazard_ratio]));
    return feature_names.flatMap((name, column) => {
      const dayIndices = [...days.keys()].filter((i) => features[i][column] !== 0);
      const logFactors = dayIndices.map((i) =>
        prediction
          ? (prediction.explanations[i].effects[name] ?? 0)
          : features[i][column] * Math.log(hazardRatios.get(name) ?? 1),
      );
      const factor = Math.exp(logFactors.reduce((sum, value) => sum + value, 0) / dayIndices.length);
      const isListed =
        hazardRatios.has(name) || (EVENT_FEATURE_PATTERN.test(name) && !CONTINUOUS_FEATURE_PATTERN.test(name));
      return dayIndices.length && isListed ? [{ name, dayCount: dayIndices.length, factor }] : [];
    });
  }

  /** @param {ActiveFeature[]} features @param {number} periodDayCount @param {number} index */
  #renderFeatures(features, periodDayCount, index) {
    const getStrength = (/** @type {ActiveFeature} */ { factor }) => Math.abs(Math.log(factor));
    const sortedFeatures = features.toSorted((a, b) => getStrength(b) - getStrength(a) || b.dayCount - a.dayCount);
    const hasEffect = (/** @type {ActiveFeature} */ { factor }) => formatFixed(factor, 2) !== "1.00";
    const [effective, ineffective] = [
      sortedFeatures.filter(hasEffect),
      sortedFeatures.filter((one) => !hasEffect(one)),
    ];
    const renderCells = (/** @type {ActiveFeature} */ { name, dayCount }) => [
      capitalize(name.replaceAll("_", " ")),
      `${dayCount} of ${periodDayCount}`,
    ];
    const effectRows = effective.map((feature) => [...renderCells(feature), `× ${formatFixed(feature.factor, 2)}`]);
    return [
      h("p", { class: "prose" }, this.#explainDifference(index, effective.length > 0)),
      effective.length > 0 &&
        renderTable("Effects in this period", ["In the chart", "Days active", "Effect on a day's odds"], effectRows),
      this.usesChart && renderHelpText("These are the model's reasons. Only the verdict is evidence about the sky."),
      ineffective.length > 0 &&
        h(
          "details",
          {},
          h(
            "summary",
            {},
            `${effective.length ? "Also active" : "Active"}, with an effect that rounds to × 1.00: ${ineffective.length}`,
          ),
          renderTable("Active with no effect", ["In the chart", "Days active"], ineffective.map(renderCells)),
        ),
    ];
  }

  /** Explain what separates a period from its baseline, besides its active features. @param {number} index @param {boolean} hasEffects */
  #explainDifference(index, hasEffects) {
    if (!this.usesChart) return "This forecast does not use the chart, so nothing that is active changes it.";
    const opening = !hasEffects && "No transit, return or direction with an effect is active in this period. ";
    if (this.forecast.conditional) {
      return [
        opening,
        "The periods share 100%, so whatever raises one lowers all the others. ",
        "The model also reads parts of the chart that are not listed here, such as the transits that are absent.",
      ];
    }
    const [withChart, withoutChart] = [this.forecast.probabilities, this.forecast.baseline].map(([values]) =>
      formatPercent(values.slice(0, index).reduce((sum, value) => sum + value, 0)),
    );
    return [
      opening,
      "The baseline is an average over days with and without the chart's effects, so a day with none differs from it too. ",
      withChart !== withoutChart &&
        `Only the first event counts, and the chance that it came in an earlier period is ${withChart} with the chart ` +
          `and ${withoutChart} without.`,
    ];
  }
}

/** @param {Period} period */
function listDays(period) {
  return Array.from({ length: countDays(period) }, (_, i) =>
    new Date(Date.parse(period.start) + i * DAY_MILLISECONDS).toISOString().slice(0, 10),
  );
}
