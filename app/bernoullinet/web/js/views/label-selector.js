// Selects the label column and its positive value, or a study, which needs neither.

import { h, renderWarnings, setChildren } from "../dom.js";
import { formatList, formatQuantity, quoteValue } from "../format.js";
import { renderField, renderOption } from "../forms.js";
import { FIELD_LABELS } from "../messages.js";

const MAX_LOW_CARDINALITY = 50;
const MAX_CHECKBOX_VALUES = 12;

/** The selection is stored in fields, not in the <select> elements, so a failed preview cannot lose it. */
export class LabelSelector {
  /** The column that the user chose. */
  column = "";
  /** The column that the server suggests, which the user has yet to confirm. */
  suggestedColumn = "";
  positiveLabel = "";
  isStudy = false;
  #columnSelect = h("select", { name: "label" });
  #valueSelect = h("select", { name: "positive_label" });
  #studyOption = renderOption(" ", "None: study these births against chance");
  #helpText = h("span");
  #changeButton = h(
    "button",
    { type: "button", class: "link", onclick: () => this.#revealValueField() },
    "Change what counts as yes",
  );
  #isValueFieldRevealed = false;
  #valueField = renderField(FIELD_LABELS.positive_label, this.#valueSelect, "Every other value counts as no.");
  #otherValues = h("div", { class: "wide stack" });
  element = h(
    "div",
    { class: "fields", hidden: true },
    renderField("Label", this.#columnSelect, this.#helpText),
    this.#valueField,
    this.#otherValues,
  );

  /** @param {() => unknown} onchange @param {import("../settings.js").SettingsPanel} settings */
  constructor(onchange, settings) {
    this.onchange = onchange;
    this.settings = settings;
    this.#columnSelect.addEventListener("change", () => {
      this.selectColumn(this.#studyOption.selected ? "" : this.#columnSelect.value, this.#studyOption.selected);
      settings.assignValues({ ignore_labels: null });
      onchange();
    });
    this.#valueSelect.addEventListener("change", () => {
      this.selectColumn(this.column || this.suggestedColumn);
      this.positiveLabel = this.#valueSelect.value;
      onchange();
    });
  }

  /** @param {string} column */
  selectColumn(column, isStudy = false) {
    this.column = column;
    this.suggestedColumn = "";
    this.positiveLabel = "";
    this.isStudy = isStudy;
  }

  /** @param {Preview} preview */
  showPreview(preview) {
    this.suggestedColumn = preview.is_label_suggested ? (preview.label ?? "") : "";
    if (!preview.is_label_suggested) this.column = preview.label ?? this.column;
    this.element.hidden = false;
    this.#showColumns(preview);
    const allValues = preview.columns.find(({ role }) => role === "label")?.values ?? [];
    const ignoredValues = this.settings.getList("ignore_labels");
    const values = allValues.filter(({ value }) => !ignoredValues.includes(value));
    this.#showOtherValues(allValues, ignoredValues, preview.positive_label);
    const isPositiveLabelResolved =
      values.length === 2 && preview.positive_label !== null && !this.#isValueFieldRevealed;
    this.#showValues(values);
    this.#valueField.hidden = !values.length || isPositiveLabelResolved;
    setChildren(this.#helpText, this.#describeSelection(preview), isPositiveLabelResolved && [" ", this.#changeButton]);
  }

  /**
   * List the values of a column with more than two, so that none counts as no unnoticed.
   * @param {{value: string, rows: number}[]} values @param {string[]} ignoredValues @param {Label | null} positiveLabel
   */
  #showOtherValues(values, ignoredValues, positiveLabel) {
    const otherValues = values.length > 2 ? values.filter(({ value }) => value !== String(positiveLabel)) : [];
    const checkboxes = otherValues.slice(-MAX_CHECKBOX_VALUES).map(({ value, rows }) => {
      const checked = ignoredValues.includes(value);
      const checkbox = h("input", { type: "checkbox", checked, "aria-label": `Leave out ${value}` });
      checkbox.addEventListener("change", () => {
        const others = this.settings.getList("ignore_labels").filter((other) => other !== value);
        this.settings.assignValues({ ignore_labels: checkbox.checked ? [...others, value] : others });
        this.onchange();
      });
      return h("label", { class: "choice" }, checkbox, `${value} (${formatQuantity(rows, "row")})`);
    });
    const negatives = otherValues.filter(({ value }) => !ignoredValues.includes(value));
    const negativeList = formatList(negatives.map(({ value }) => quoteValue(value)));
    setChildren(
      this.#otherValues,
      renderWarnings("Labels", [positiveLabel !== null && negatives.length > 1 && `${negativeList} all count as no.`]),
      checkboxes.length > 0 && h("fieldset", {}, h("legend", {}, "Leave out the rows labelled"), checkboxes),
    );
  }

  #revealValueField() {
    this.#isValueFieldRevealed = true;
    this.#valueField.hidden = false;
    this.#changeButton.remove();
    this.#valueSelect.focus();
  }

  /** @param {Preview} preview */
  #showColumns({ columns, takes }) {
    const candidateColumns = columns.filter(({ role }) => role !== "birth");
    const renderColumnOption = (/** @type {PreviewColumn} */ { name }) => renderOption(name);
    const groups = [true, false].map((isLowCardinality) => {
      const groupColumns = candidateColumns.filter(
        ({ values }) => (values?.length ?? Infinity) <= MAX_LOW_CARDINALITY === isLowCardinality,
      );
      return (
        groupColumns.length > 0 &&
        h(
          "optgroup",
          { label: `${isLowCardinality ? "Few" : "Many"} different values` },
          groupColumns.map(renderColumnOption),
        )
      );
    });
    const emptyOption = renderOption("", takes === "events" ? "None: learn from the event dates" : "Choose a column");
    setChildren(this.#columnSelect, emptyOption, this.#studyOption, groups);
    this.#columnSelect.value = this.isStudy ? this.#studyOption.value : this.column || this.suggestedColumn;
    this.#columnSelect.required = takes !== "events";
  }

  /** @param {{value: string, rows: number}[]} values */
  #showValues(values) {
    const valueOptions = values.map(({ value, rows }) =>
      renderOption(value, `${value} (${formatQuantity(rows, "row")})`),
    );
    const isListed = !this.positiveLabel || values.some(({ value }) => value === this.positiveLabel);
    const emptyOption = renderOption("", values.length > 2 ? "Choose a value" : "Automatic");
    setChildren(this.#valueSelect, emptyOption, !isListed && renderOption(this.positiveLabel), valueOptions);
    this.#valueSelect.value = this.positiveLabel;
  }

  /** @param {Preview} preview */
  #describeSelection({ positive_label, takes }) {
    if (this.isStudy) return "To test a claim that you made beforehand, name it in the setting hypotheses.";
    const guessNotice = this.suggestedColumn && "No column is named label, so this one is a guess. ";
    if (positive_label !== null)
      return `${guessNotice}The model will predict ${quoteValue(this.column || this.suggestedColumn)} being ${quoteValue(positive_label)}.`;
    if (takes === "events" && !this.column) return "A table of events needs no label.";
    const canStudy = takes === "births" && !this.column;
    return `${guessNotice}The column to predict.${canStudy ? " If these people are all of one kind, choose a study instead." : ""}`;
  }
}
