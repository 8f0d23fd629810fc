// The report sections needed to verify or reproduce a result: data, training, method and settings.

import { h, renderCard, renderCollapsible, renderDefinitionList, renderHelpText, renderTable } from "../dom.js";
import {
  formatCount,
  formatFixed,
  formatList,
  formatLocalTimestamp,
  formatPercent,
  formatQuantity,
  getLabelColumn,
  hasImplicitLabels,
  quoteValue,
} from "../format.js";
import { formatRawValue } from "../schemas.js";

// The data card shows the labels, and models do not store `sheet`.
const HIDDEN_SETTINGS = ["label", "positive_label", "sheet"];

/** @param {ValidVersion} version */
export function renderDataCard(version) {
  const { report, labels, inputs, recipe } = version;
  const { rows, positive_rows, columns_left_out, doubtful_times } = report.data ?? {};
  const column = getLabelColumn(version);
  const hasLabels = !hasImplicitLabels(version);
  const positiveRateText =
    rows &&
    positive_rows != null &&
    `, in ${formatQuantity(positive_rows, "row")} (${formatPercent(positive_rows / rows)})`;
  return renderCard(
    "The data",
    renderDefinitionList([
      ["Label column", column && quoteValue(column)],
      ["Yes", hasLabels && [quoteValue(labels[1]), positiveRateText]],
      ["No", hasLabels && quoteValue(labels[0])],
      ["Rows", rows && formatCount(rows)],
      ["Rows left out", formatDroppedRows(report.data)],
      ["Times in doubt", doubtful_times && formatReasonCounts(doubtful_times).replaceAll("_", " ")],
      [
        "Inputs",
        [
          recipe && describeRecipe(recipe),
          formatList(
            inputs.map(({ name }) => quoteValue(name)),
            40,
          ),
        ]
          .filter(Boolean)
          .join("; "),
      ],
      ["Columns not used", formatList(Object.keys(columns_left_out ?? {}).map(quoteValue), 20)],
      ["Fingerprint", report.data_fingerprint && h("code", {}, report.data_fingerprint)],
    ]),
  );
}

/** @param {DataSummary} [data] */
export function formatDroppedRows({ rows_dropped, dropped } = {}) {
  return !!rows_dropped && `${formatCount(rows_dropped)} (${formatReasonCounts(dropped ?? {})})`;
}

/** @param {string} [release] */
export function formatRelease(release) {
  return release && `BernoulliNet ${release}`;
}

/** @param {DataSummary} [data] */
export function renderPlacesSection({ places = [] } = {}) {
  const rows = places.map(({ name, town, latitude, longitude, rows }) => [
    name,
    town,
    formatFixed(latitude, 2),
    formatFixed(longitude, 2),
    formatCount(rows),
  ]);
  const headers = ["In the file", "Read as", "Latitude", "Longitude", "Rows"];
  return (
    rows.length > 0 &&
    renderCollapsible(
      "Towns",
      renderTable("Towns", headers, rows),
      renderHelpText("The towns are from GeoNames, under CC BY 4.0."),
    )
  );
}

/** @param {Record<string, number>} rowsByReason */
function formatReasonCounts(rowsByReason) {
  return Object.entries(rowsByReason)
    .map(([reason, rows]) => `${reason}: ${formatCount(rows)}`)
    .join("; ");
}

/** @param {Recipe} recipe */
function describeRecipe({ groups, houses, zodiac }) {
  const description = `The chart's ${formatList(groups, 20)}, with ${houses} houses and the ${zodiac ?? "tropical"} zodiac`;
  return description.replaceAll("_", " ");
}

/** @param {ValidVersion} version */
export function renderTrainingCard({ dims, report, settings, created }) {
  const changedSettings = report.changed_settings
    ?.filter((name) => !HIDDEN_SETTINGS.includes(name))
    .map((name) => h("div", {}, h("code", {}, name), ` ${formatSetting(settings[name])}`));
  return renderCard(
    "The training",
    renderDefinitionList([
      ["Layers", dims.join(" → ")],
      ["Learned from", report.rows && formatQuantity(report.population?.rows ?? report.rows.train, "row")],
      ["Epochs", describeEpochs(report, settings.epochs)],
      ["Changed settings", changedSettings && (changedSettings.length ? changedSettings : "None")],
      ["Made", formatLocalTimestamp(created)],
      ["Device", report.device],
      ["Release", formatRelease(report.release)],
    ]),
  );
}

/** @param {ModelReport} report @param {number} maxEpochs */
function describeEpochs({ epochs }, maxEpochs) {
  if (epochs == null) return null;
  if (epochs >= maxEpochs) return `All ${formatCount(epochs)}`;
  return `Stopped early, after ${formatCount(epochs)} of up to ${formatCount(maxEpochs)}, as the validation loss no longer fell`;
}

/** @param {ValidVersion} version */
export function renderModelMethod({ report: { test, rows, population, evidence } }) {
  if (!test || !rows) return null;
  const steps = [
    `A small neural network was trained to give each row a probability of yes. The scores come from ` +
      `${formatQuantity(test.rows, "row")} that were held out of the training. They are set beside the base rate, which ` +
      `gives all rows the same probability.`,
    population &&
      `Many networks were trained on parts of the other rows, each stopping once it no longer improved on the rest. ` +
        `The scores are theirs. More were then trained in the same way on all ${formatCount(population.rows)} rows, and ` +
        `the saved network learned to answer as they do on average.`,
    `AUC is how often a row of yes gets a higher probability than a row of no. Log-loss also asks that the ` +
      `probabilities be right, and punishes a confident mistake most.`,
    ...(evidence?.method ?? []),
  ];
  return renderMethodSection(steps);
}

/** @param {(string | false | null | undefined)[]} steps */
export function renderMethodSection(steps) {
  return renderCollapsible(
    "The method",
    steps.map((text) => text && h("p", { class: "prose" }, text)),
  );
}

/** @param {Record<string, unknown>} settings */
export function renderAllSettings(settings) {
  const names = Object.keys(settings).sort();
  const list = renderDefinitionList(names.map((name) => [h("code", {}, name), formatSetting(settings[name])]));
  list.classList.add("dense");
  return names.length > 0 && renderCollapsible("Every setting", list);
}

/** Format a setting's value. Hypotheses use their input syntax, "a+b". @param {unknown} value */
function formatSetting(value) {
  if (value == null) return "not set";
  const displayValue = Array.isArray(value) ? value.map((item) => item?.features?.join("+") ?? item) : value;
  return formatRawValue(displayValue) || "none";
}
