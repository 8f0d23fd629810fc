// Display formatting of numbers and text. Any number in a report may be null.

import { renderBadge } from "./dom.js";

const MISSING_VALUE_TEXT = "–";
export const SIGNIFICANCE_LEVEL = 0.05;
export const DAY_MILLISECONDS = 86_400_000;

/** @type {Record<Verdict, string>} */
const VERDICT_LABELS = {
  detected: "Chart effect detected",
  not_detected: "No chart effect detected",
  too_little_data: "Too little data to tell",
  not_tested: "Chart not tested",
  not_testable: "Chart not testable",
};

/** @param {Verdict} verdict */
export const renderVerdictBadge = (verdict) => renderBadge(VERDICT_LABELS[verdict], verdict);

/** Render the verdict of a single hypothesis. @param {Verdict} verdict */
export const renderHypothesisBadge = (verdict) => renderBadge(capitalize(verdict.replaceAll("_", " ")), verdict);

/** @param {NullableNumber | undefined} value */
export const formatFixed = (value, digits = 3) => value?.toFixed(digits) ?? MISSING_VALUE_TEXT;

/** @param {NullableNumber | undefined} value */
export const formatCount = (value) => value?.toLocaleString("en") ?? MISSING_VALUE_TEXT;

/** @param {number} value @param {string} noun */
export const formatQuantity = (value, noun) => `${formatCount(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {NullableNumber | undefined} value */
export const formatSignificant = (value) => (value == null ? MISSING_VALUE_TEXT : String(Number(value.toPrecision(3))));

/** @param {NullableNumber[] | null | undefined} bounds */
export const formatInterval = (bounds) =>
  bounds ? `${formatFixed(bounds[0], 2)} to ${formatFixed(bounds[1], 2)}` : MISSING_VALUE_TEXT;

/** @param {NullableNumber | undefined} value */
export const formatPValue = (value) => (value != null && value < 0.001 ? "< 0.001" : formatFixed(value));

/** Never rounds a fraction strictly between 0 and 1 to 0% or 100%. @param {NullableNumber | undefined} fraction */
export function formatPercent(fraction) {
  if (fraction == null) return MISSING_VALUE_TEXT;
  if (fraction > 0 && fraction < 0.001) return "< 0.1%";
  return fraction > 0.999 && fraction < 1 ? "> 99.9%" : `${(100 * fraction).toFixed(1)}%`;
}

/** Format a probability that may be as small as one day's. @param {number} fraction */
export function formatChance(fraction) {
  if (fraction >= 0.01 || fraction === 0) return formatPercent(fraction);
  return fraction < 1e-6 ? "< 0.0001%" : `${Number((100 * fraction).toPrecision(2))}%`;
}

/** Format a range of dates, as whole years or months where it is. @param {Period} period */
export function formatPeriod({ start, end }) {
  const [first, last] = [new Date(start), new Date(end)];
  const isWholeMonths = first.getUTCDate() === 1 && new Date(last.getTime() + DAY_MILLISECONDS).getUTCDate() === 1;
  const isWholeYears = start.endsWith("01-01") && end.endsWith("12-31");
  return new Intl.DateTimeFormat("en-GB", {
    timeZone: "UTC",
    year: "numeric",
    month: isWholeYears ? undefined : "long",
    day: isWholeMonths ? undefined : "numeric",
  }).formatRange(first, last);
}

/** @param {Period} period */
export const countDays = ({ start, end }) => (Date.parse(end) - Date.parse(start)) / DAY_MILLISECONDS + 1;

/** @param {number} seconds */
export function formatDuration(seconds) {
  if (seconds < 90) return formatQuantity(Math.ceil(seconds), "second");
  return seconds < 5400
    ? formatQuantity(Math.round(seconds / 60), "minute")
    : formatQuantity(Math.round(seconds / 3600), "hour");
}

/** @param {string} isoTimestamp */
export const formatLocalTimestamp = (isoTimestamp) =>
  new Date(isoTimestamp).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

/** @param {string} isoTimestamp */
export const formatUtcTimestamp = (isoTimestamp) => isoTimestamp.replace("T", " ").replace(/(:00)?(\.\d+)?Z$/, "");

/** @param {string} text */
export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Quote a user-supplied label or name. @param {Label} value */
export const quoteValue = (value) => `“${value}”`;

/** Format a list, truncated to `maxItems`: "a, b and 3 more". @param {string[]} items */
export function formatList(items, maxItems = 6) {
  const visibleItems =
    items.length > maxItems
      ? [...items.slice(0, maxItems - 1), `${formatCount(items.length - maxItems + 1)} more`]
      : items;
  return new Intl.ListFormat("en-GB").format(visibleItems);
}

/**
 * The name of the label column, if the labels came from a column.
 * @param {ValidVersion} version @returns {string | undefined}
 */
export const getLabelColumn = ({ report, settings }) => report.data?.label_column ?? settings.label ?? undefined;

/** Whether a version's labels only mark the dates of events, so that they mean nothing to the user. @param {ValidVersion} version */
export const hasImplicitLabels = (version) =>
  isEventVersion(version) && !getLabelColumn(version) && version.labels[1] === 1;

/** Describe the outcome whose probability a version predicts. @param {ValidVersion} version */
export function describeOutcome(version) {
  if (hasImplicitLabels(version)) return "the event";
  const column = getLabelColumn(version);
  const positiveLabel = quoteValue(version.labels[1]);
  return column ? `${quoteValue(column)} being ${positiveLabel}` : positiveLabel;
}

/** Whether a version can forecast. @param {Version} version */
export const isEventVersion = (version) => version.error === undefined && version.recipe?.name === "event";

/** Describe a version's inputs. @param {ValidVersion} version */
export function describeInputs({ recipe, inputs }) {
  const chartInputs = recipe ? (recipe.name === "event" ? ["a birth", "a date"] : ["a birth"]) : [];
  return formatList(inputs.length ? [...chartInputs, formatQuantity(inputs.length, "column")] : chartInputs);
}
