// A version's input fields, and the prediction request built from them.

import { ApiError, extractProblem } from "../api.js";
import { h, setChildren } from "../dom.js";
import { capitalize, formatList, quoteValue } from "../format.js";
import { readFormValues, renderField, renderInput, renderOption, showFieldError } from "../forms.js";
import { renderPlaceSearch } from "../place-search.js";

/**
 * @typedef {object} PredictionInputs
 * @property {Child} fields
 * @property {(form: HTMLFormElement) => {births?: object[], features?: object[]}} buildRequest Build the rows and parsing options from the form.
 * @property {(form: HTMLFormElement) => object} buildExampleRequest The same, with example values for empty fields.
 * @property {(form: HTMLFormElement) => object} [buildChartRequest] The birth, without the model's own columns.
 * @property {(column: unknown) => unknown} getControlName Return the name of a column's control.
 */

const EXAMPLE_BIRTH = {
  date: "1924-04-24",
  time: "20:00",
  latitude: "48.85",
  longitude: "2.35",
  event_date: "1950-06-15",
};

/**
 * Each control's last value, keyed by kind and label, so that it survives a switch of version.
 * @type {Map<string, string>}
 */
const savedValues = new Map();

/** Restore a form's saved values, and save them on every input event. @param {HTMLFormElement} form */
export function persistFormValues(form) {
  const controls = [.../** @type {NodeListOf<HTMLInputElement>} */ (form.querySelectorAll("input, select"))];
  const getControlKey = (/** @type {HTMLInputElement} */ control) =>
    `${control.dataset.kind}: ${control.closest(".field")?.firstChild?.textContent}`;
  for (const control of controls) {
    control.value = savedValues.get(getControlKey(control)) ?? control.value;
    control.dispatchEvent(new Event("restore"));
  }
  form.addEventListener("input", () =>
    controls.forEach((control) => savedValues.set(getControlKey(control), control.value)),
  );
}

/**
 * Show a request's error below the input that it names, or rethrow it.
 * @param {HTMLFormElement} form @param {PredictionInputs} inputs @param {unknown} error
 */
export function showInputError(form, inputs, error) {
  const problem = extractProblem(error);
  const detail = problem.faults?.length ? capitalize(problem.faults[0].detail) : problem.detail; // without "row 1"
  if (!showFieldError(form, inputs.getControlName(problem.column), detail)) throw new ApiError({ ...problem, detail });
}

/** @param {ValidVersion} version @returns {PredictionInputs} */
export function createInputs(version, { hasEventDate = version.recipe?.name === "event" } = {}) {
  const columns = createColumnInputs(version);
  if (version.recipe) return createBirthInputs(version.recipe, columns, hasEventDate);
  return {
    fields: h("div", { class: "fields pairs" }, columns.fields),
    buildRequest: (form) => ({ features: [columns.readCells(form)], ...columns.options }),
    buildExampleRequest: (form) => ({ features: [columns.readCells(form, { useExamples: true })], ...columns.options }),
    getControlName: columns.getControlName,
  };
}

/**
 * @param {Recipe} recipe @param {ReturnType<typeof createColumnInputs>} columns The model's own columns.
 * @param {boolean} hasEventDate @returns {PredictionInputs}
 */
function createBirthInputs({ birth_times }, columns, hasEventDate) {
  const hasTime = birth_times !== "unknown";
  const fields = h(
    "div",
    { class: "fields pairs" },
    renderField("Date of birth", renderInput("date", { type: "date", required: true })),
    hasTime && [renderField("Local time", renderInput("time", { type: "time", required: true })), renderPlaceFields()],
    hasEventDate && renderField("Date of the event", renderInput("event_date", { type: "date", required: true })),
    columns.fields,
  );
  // Parsing options default to those of the training file, so send the ones that the form assumes.
  const buildBirthRequest = (/** @type {object} */ birth) => ({ births: [birth], zone: "auto", calendar: "gregorian" });
  const readBirth = (/** @type {HTMLFormElement} */ form) =>
    Object.fromEntries(
      Object.entries(readFormValues(form)).filter(([name]) => name in EXAMPLE_BIRTH || name === "zone"),
    );
  const exampleBirth = Object.fromEntries(
    Object.entries(EXAMPLE_BIRTH).filter(([name]) => fields.querySelector(`[name=${name}]`)),
  );
  return {
    fields,
    buildRequest: (form) => ({
      ...buildBirthRequest({ ...readBirth(form), ...columns.readCells(form) }),
      ...columns.options,
    }),
    buildExampleRequest: (form) => ({
      ...buildBirthRequest({ ...exampleBirth, ...readBirth(form), ...columns.readCells(form, { useExamples: true }) }),
      ...columns.options,
    }),
    buildChartRequest: (form) => buildBirthRequest(readBirth(form)),
    getControlName: (column) => columns.getControlName(column) ?? column,
  };
}

/** Keeps town, coordinates and zone consistent: editing one clears the values that it invalidates. */
function renderPlaceFields() {
  const latitude = renderInput("latitude", { required: true, placeholder: "48.85 or 48n51" });
  const longitude = renderInput("longitude", { required: true, placeholder: "2.35 or 2e21" });
  const zone = renderInput("zone", { placeholder: "automatic" });
  const town = renderInput("town");
  const searchField = renderPlaceSearch(town, (place) => {
    latitude.value = String(place?.latitude ?? "");
    longitude.value = String(place?.longitude ?? "");
    zone.value = "";
    town.setCustomValidity(place || !town.value ? "" : "Pick a town from the list, or type its coordinates.");
    searchField.dispatchEvent(new Event("input", { bubbles: true }));
  });
  for (const coordinateInput of [latitude, longitude]) {
    coordinateInput.addEventListener("input", () => {
      if (town.value) zone.value = "";
      town.value = "";
      town.setCustomValidity("");
    });
  }
  const zoneHelp = "Left empty, it is the one that the place kept on that date. Or give Europe/Paris, +01:00 or LMT.";
  const zoneField = renderField("Time zone", zone, zoneHelp);
  zoneField.classList.add("wide");
  return [searchField, renderField("Latitude", latitude), renderField("Longitude", longitude), zoneField];
}

/**
 * Controls are named by index, since a column name could shadow a property of the form element.
 * @param {ValidVersion} version
 */
function createColumnInputs({ inputs, usual }) {
  const ranges = new Map(Object.entries(usual?.ranges ?? {}));

  /** @param {ModelInput} column */
  function getExampleValue({ name, kind, may_be_empty, categories }) {
    if (kind === "timestamp") return new Date().toISOString().slice(0, 10);
    const [low, high] = ranges.get(name) ?? [0, 0];
    return may_be_empty ? null : (categories[0] ?? Number(((low + high) / 2).toPrecision(10)));
  }

  /** @param {HTMLFormElement} form */
  function readCells(form, { useExamples = false } = {}) {
    const values = readFormValues(form);
    const cells = inputs.map((column, i) => {
      const text = values[`input-${i}`];
      if (text === undefined) return [column.name, useExamples ? getExampleValue(column) : null];
      return [column.name, isNumberInput(column) ? parseNumberText(text) : text];
    });
    return Object.fromEntries(cells);
  }

  return {
    fields: inputs.map((column, i) => renderColumnField(column, `input-${i}`, ranges.get(column.name))),
    readCells,
    // `parseNumberText` writes a decimal point, whatever mark the training file had.
    options: inputs.some(isNumberInput) ? { decimal: "." } : {},
    getControlName(/** @type {unknown} */ column) {
      const index = inputs.findIndex(({ name }) => name === column);
      return index < 0 ? undefined : `input-${index}`;
    },
  };
}

/** @param {ModelInput} column */
const isNumberInput = ({ kind }) => kind === "number" || kind === "angle";

/**
 * Remove a typed number's group marks, and make its decimal mark a point. An amount, such as "$50,000", stays text.
 * @param {string} text
 */
function parseNumberText(text) {
  const normalized = text.replace(/^([^\d.,]*)(\d[\d.,' ]*\d)(\D*)$/, (_, prefix, digits, suffix) => {
    const grouped = /^([1-9]\d{0,2}([.,' ])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?$/.exec(digits);
    if (!grouped || /^\d+\.\d+$/.test(digits)) return prefix + digits.replace(/^(\d+),(\d+)$/, "$1.$2") + suffix;
    return `${prefix}${grouped[1].replace(/\D/g, "")}${grouped[3] ? `.${grouped[3]}` : ""}${suffix}`;
  });
  return /^-?\d*\.?\d+$/.test(normalized) ? Number(normalized) : normalized;
}

/** Describe how `text` is parsed, if its marks allow another reading. @param {string} text */
function describeParsedNumber(text) {
  const [, integer, mark, fraction] = /^\D*([1-9]\d{0,2})([.,])(\d{3})\D*$/.exec(text) ?? [];
  const otherReading = Number(mark === "." ? `${integer}${fraction}` : `${integer}.${fraction}`);
  const value = parseNumberText(text);
  if (mark) return `Read as ${value}. If you mean ${otherReading}, type that. `;
  return String(value) !== text && /[.,' ]/.test(text) && `Read as ${value}. `;
}

/** @param {ModelInput} column @param {string} controlName @param {Point} [range] */
function renderColumnField(column, controlName, range) {
  const { name, kind, categories, may_be_empty } = column;
  const input = renderInput(controlName, { "data-kind": kind, list: kind === "category" && `${controlName}-values` });
  const parsedValue = h("b", { "aria-live": "polite" });
  const field = renderField(name, input, [
    parsedValue,
    kind === "angle" && "In degrees. ",
    kind === "timestamp" && "A date, such as 2024-03-26 or 2024-03-26 14:30. ",
    kind === "duration" && "In seconds, or such as 1:02:03. ",
    categories.length > 0 && `Such as ${formatList(categories.slice(0, 3).map(quoteValue))}. `,
    range && `Usually ${formatRange(range)}. `,
    may_be_empty && "It may be left empty.",
  ]);
  if (kind === "category")
    field.append(
      h(
        "datalist",
        { id: `${controlName}-values` },
        categories.map((value) => renderOption(value)),
      ),
    );
  for (const eventType of isNumberInput(column) ? ["input", "restore"] : []) {
    input.addEventListener(eventType, () => setChildren(parsedValue, describeParsedNumber(input.value.trim())));
  }
  return field;
}

/** @param {Point} range */
export function formatRange([low, high]) {
  return `${low} to ${high}`;
}
