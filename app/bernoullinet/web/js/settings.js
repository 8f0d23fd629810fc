// The collapsible settings panel. It is generated from the OpenAPI schema, so it offers every API setting.

import { fetchSchema } from "./api.js";
import { h, renderHelpText, setChildren } from "./dom.js";
import { renderField, renderInput, renderOption, showFieldError } from "./forms.js";
import { renderMessage } from "./messages.js";
import { describeSchema, formatRawValue, getChoices, isNumeric, parseList, toFormValue } from "./schemas.js";

/** A setting belongs to the first group whose pattern matches its name. */
const SETTING_GROUPS = /** @type {const} */ ([
  ["Evidence and tuning", /^(evidence|hypotheses|covariates|simulations|folds|search)$/],
  [
    "Columns and rows",
    /^(columns|ignore|ignore_labels|angles|categories|group|weight|split_by|by|by_separator|missing|label_.*|threshold)$/,
  ],
  ["Chart features", /^(recipe|feature_groups|houses|outer_planets|zodiac|birth_times|orbs|sector_count)$/],
  ["Reading births", /_column$|^(zone|calendar|date_order|adb_.*|min_rodden_rating)$/],
  ["Reading the file", /^(encoding|sheet|separator|decimal|header_row)$/],
  ["Network and training", /./],
]);
const EXCLUDED_SETTINGS = ["file", "model", "version", "label", "positive_label", "feature_names", "explain"];
const SCHEMA_ERROR_CODES = ["invalid_value", "wrong_type"];

/** @typedef {Record<string, string>} RawValues The text entered, by setting name. */

/** One form's settings. `rawValues` is stored separately from the controls, which are built lazily. */
export class SettingsPanel {
  /** @type {Record<string, Schema>} */
  properties = {};
  /** @type {RawValues} */
  rawValues = {};
  #changeSummary = h("small");
  #groupContainer = h("div", { class: "groups" });

  /**
   * @param {string} schemaName The form's OpenAPI schema name.
   * @param {{exclude?: string[], header?: Child, onchange?: (name: string) => unknown}} [options]
   */
  constructor(schemaName, { exclude = [], header, onchange } = {}) {
    this.excludedNames = [...EXCLUDED_SETTINGS, ...exclude];
    this.schemaName = schemaName;
    const summary = h("summary", {}, h("span", {}, "Settings"), this.#changeSummary);
    this.element = h("details", { class: "settings" }, summary, header, this.#groupContainer);
    this.element.addEventListener("toggle", () => this.loadSchema().catch(() => this.#showLoadError()));
    this.element.addEventListener("keydown", preventSubmitOnEnter);
    this.#groupContainer.addEventListener("input", ({ target }) => {
      const { name, value } = /** @type {HTMLInputElement} */ (target);
      this.#setRawValue(name, value.trim());
    });
    this.#groupContainer.addEventListener("change", ({ target }) =>
      onchange?.(/** @type {HTMLInputElement} */ (target).name),
    );
  }

  /** @param {string} [schemaName] A schema to switch to. Values of settings in both schemas still apply. */
  async loadSchema(schemaName = this.schemaName) {
    this.schemaName = schemaName;
    const { properties } = await fetchSchema(schemaName);
    if (this.properties === properties) return;
    this.properties = properties;
    const names = Object.keys(properties).filter((name) => !this.excludedNames.includes(name));
    const sections = SETTING_GROUPS.map((group) => {
      const groupSettingNames = names.filter((name) => findSettingGroup(name) === group);
      const fields = groupSettingNames.map((name) => renderSettingField(name, properties[name], this.rawValues[name]));
      return (
        groupSettingNames.length > 0 &&
        h("details", {}, h("summary", {}, group[0]), h("div", { class: "fields" }, fields))
      );
    });
    setChildren(this.#groupContainer, sections);
    this.#updateChangeSummary();
  }

  /** Return the settings as form field values. @returns {Promise<Record<string, string>>} */
  async getFormValues() {
    if (Object.keys(this.rawValues).length) await this.loadSchema();
    return Object.fromEntries(
      this.#getActiveEntries().map(([name, text]) => [name, toFormValue(text, this.properties[name])]),
    );
  }

  /** @param {string} name */
  getList(name) {
    return parseList(this.rawValues[name] ?? "");
  }

  /**
   * Set values as if the user had entered them. Null resets a setting to its default.
   * @param {Record<string, unknown>} values
   */
  assignValues(values) {
    for (const [name, value] of Object.entries(values)) {
      this.#setRawValue(name, formatRawValue(value));
      const control = this.#groupContainer.querySelector(`[name="${CSS.escape(name)}"]`);
      if (control) /** @type {HTMLInputElement} */ (control).value = this.rawValues[name] ?? "";
    }
  }

  /** @param {RawValues} rawValues */
  replaceValues(rawValues) {
    const defaults = Object.fromEntries(Object.keys(this.rawValues).map((name) => [name, null]));
    this.assignValues({ ...defaults, ...rawValues });
  }

  /**
   * Show an error below its `field`, if that setting has a value. Returns whether it was shown.
   * @param {ProblemDocument} problem
   */
  showError({ code, field: name, detail }) {
    if (!name || !(name in this.rawValues && name in this.properties)) return false;
    const expectedValueMessage = `Expected ${describeSchema(this.properties[name])}. Found “${this.rawValues[name]}”.`;
    const violatesSchema = SCHEMA_ERROR_CODES.includes(code) && isNumeric(this.properties[name]);
    return showFieldError(this.element, name, violatesSchema ? expectedValueMessage : detail);
  }

  /** @param {string} name @param {string} text */
  #setRawValue(name, text) {
    if (text) this.rawValues[name] = text;
    else delete this.rawValues[name];
    this.#updateChangeSummary();
  }

  #getActiveEntries() {
    return Object.entries(this.rawValues).filter(([name]) => name in this.properties);
  }

  /** List the changed settings in the summary, so they are visible while the panel is collapsed. */
  #updateChangeSummary() {
    const changes = this.#getActiveEntries().map(([name, text]) => `${name}: ${text}`);
    setChildren(this.#changeSummary, changes.join(" · "));
  }

  #showLoadError() {
    setChildren(this.#groupContainer, renderHelpText("The settings could not be loaded. Open this again to retry."));
  }
}

/** Whether a setting affects how a file is parsed. @param {string} name */
export function affectsTableParsing(name) {
  return name === "covariates" || SETTING_GROUPS.slice(1, -1).some((group) => group === findSettingGroup(name));
}

/** @param {string} name */
function findSettingGroup(name) {
  return SETTING_GROUPS.find(([, pattern]) => pattern.test(name));
}

/** Make Enter commit a setting's value, as blur does. @param {KeyboardEvent} event */
function preventSubmitOnEnter(event) {
  const control = /** @type {HTMLElement} */ (event.target);
  if (event.key !== "Enter" || !control.matches("input, select")) return;
  event.preventDefault();
  control.blur();
  control.focus();
}

/** @param {string} name @param {Schema} schema @param {string} [rawValue] */
function renderSettingField(name, schema, rawValue = "") {
  const defaultText = formatRawValue(schema["x-default"] ?? null);
  const choices = getChoices(schema)?.filter((choice) => choice !== defaultText);
  const options = choices?.map((choice) => renderOption(choice, choice, choice === rawValue));
  const control = options
    ? h("select", { name }, renderOption("", defaultText || "automatic"), options)
    : renderInput(name, { placeholder: defaultText, value: rawValue });
  return renderField(h("code", {}, name), control, renderMessage(schema.description ?? ""));
}
