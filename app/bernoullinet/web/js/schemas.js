// Parses a setting's text input and describes its valid values, using its JSON Schema.

import { formatCount } from "./format.js";

const UNBOUNDED_THRESHOLD = 1e9; // a maximum at or above this is omitted from descriptions

/** Return a schema's `anyOf` variants, excluding null. @param {Schema} schema @returns {Schema[]} */
function getNonNullVariants(schema) {
  return (schema.anyOf ?? [schema]).filter(({ type }) => type !== "null");
}

/** Return the values of an enum or boolean setting. @param {Schema} schema */
export function getChoices(schema) {
  const [first, ...otherVariants] = getNonNullVariants(schema);
  if (otherVariants.length) return undefined;
  return first.type === "boolean" ? ["true", "false"] : first.enum;
}

/** Whether a setting is a number or a list of numbers. @param {Schema} schema */
export function isNumeric(schema) {
  return getNonNullVariants(schema).some(({ type, items }) =>
    ["integer", "number"].includes(items?.type ?? type ?? ""),
  );
}

/** Convert entered text to a form field value. @param {string} rawValue @param {Schema} schema */
export function toFormValue(rawValue, schema) {
  const [variant, ...otherVariants] = getNonNullVariants(schema);
  if (otherVariants.length || variant.type !== "array") return normalizeNumber(rawValue, variant);
  return rawValue.startsWith("{") ? rawValue : JSON.stringify(parseList(rawValue, variant.items));
}

/**
 * Split names on commas only, as they may contain spaces. Split numbers and enum values on whitespace and semicolons
 * too.
 * @param {string} rawValue @param {Schema} [itemSchema] @returns {string[]}
 */
export function parseList(rawValue, itemSchema = {}) {
  try {
    if (rawValue.startsWith("[")) return JSON.parse(rawValue);
  } catch {
    // Not valid JSON, so parse it as a delimited list.
  }
  if (itemSchema.type === "integer" && /^(none|0)$/i.test(rawValue)) return [];
  const hasNoSpaces = itemSchema.type === "integer" || itemSchema.type === "number" || itemSchema.enum;
  return rawValue.split(hasNoSpaces ? /[\s,;]+/ : /\s*,\s*/).filter(Boolean);
}

/** The inverse of `parseList`. @param {unknown} value */
export function formatRawValue(value) {
  if (typeof value !== "object") return String(value);
  if (value === null) return "";
  const isSimpleList = Array.isArray(value) && value.every((item) => typeof item !== "object" && !/[,[{]/.test(item));
  return isSimpleList ? value.join(", ") : JSON.stringify(value);
}

/** Convert "20%" and "0,2" to "0.2", and "1,000" to "1000". @param {string} rawValue @param {Schema} variant */
function normalizeNumber(rawValue, { type }) {
  if (type === "integer" && /^\d{1,3}([, ]\d{3})+$/.test(rawValue)) return rawValue.replace(/\D/g, "");
  if (type !== "number") return rawValue;
  const percentage = /^(\d*[.,]?\d+) ?%$/.exec(rawValue);
  if (percentage) return String(Number(`${percentage[1].replace(",", ".")}e-2`));
  return /^0,\d+$/.test(rawValue) ? rawValue.replace(",", ".") : rawValue;
}

/** Describe the valid values: "a whole number from 1 to 100,000". @param {Schema} schema @returns {string} */
export function describeSchema(schema) {
  return getNonNullVariants(schema).map(describeVariant).join(", or ");
}

/** @param {Schema} variant */
function describeVariant(variant) {
  if (variant.enum) return `one of ${variant.enum.join(", ")}`;
  if (variant.const) return variant.const;
  switch (variant.type) {
    case "integer":
      return `a whole number${describeRange(variant)}`;
    case "number":
      return `a number${describeRange(variant)}`;
    case "boolean":
      return "true or false";
    case "string":
      return "text of the kind described below";
    case "array":
      return `a list${variant.maxItems ? ` of up to ${variant.maxItems} items` : ""}, each ${describeSchema(variant.items ?? {})}`;
    default:
      return "JSON of the kind described below";
  }
}

/** @param {Schema} variant */
function describeRange({ minimum, exclusiveMinimum, maximum = Infinity }) {
  const hasUpperBound = maximum < UNBOUNDED_THRESHOLD;
  if (exclusiveMinimum !== undefined)
    return ` above ${exclusiveMinimum}${hasUpperBound ? `, up to ${formatCount(maximum)}` : ""}`;
  if (minimum === undefined) return "";
  return hasUpperBound
    ? ` from ${formatCount(minimum)} to ${formatCount(maximum)}`
    : ` of ${formatCount(minimum)} or more`;
}
