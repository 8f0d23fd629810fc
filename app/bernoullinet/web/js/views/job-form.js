// The form that configures and submits a training or study job for one file.

import { buildFormData, extractProblem, fetchJson, fetchSchema } from "../api.js";
import { h, renderHelpText, setChildren } from "../dom.js";
import { quoteValue } from "../format.js";
import {
  clearErrors,
  confirmAction,
  renderErrorBanner,
  renderField,
  renderInput,
  renderOption,
  runAction,
  showFieldError,
} from "../forms.js";
import { FIELD_LABELS, RECIPE_LABELS } from "../messages.js";
import { renderProblem } from "../problem.js";
import { formatRawValue } from "../schemas.js";
import { LatestScope } from "../scope.js";
import { affectsTableParsing, SettingsPanel } from "../settings.js";
import { LabelSelector } from "./label-selector.js";
import { describePreview, getErrorCells, renderPreviewTable } from "./preview.js";
import { buildRoleSettings, formatRole, getRecipe, getRole, isSingleColumnRole, renderRoleSelect } from "./roles.js";

/**
 * @typedef {{label: string, positive_label: string, isStudy: boolean, model: string, rawValues: import("../settings.js").RawValues}} JobFormState
 */

/**
 * This tab's submissions by job id, so that a failed job can be resubmitted.
 * @type {Map<string, {file: File, state: JobFormState}>}
 */
const submissions = new Map();

/** @param {string} jobId */
export const hasSubmission = (jobId) => submissions.has(jobId);

/** @param {string} jobId */
export function restoreJobForm(jobId) {
  const submission = submissions.get(jobId);
  return submission && new JobForm(submission.file).restoreState(submission.state);
}

export class JobForm {
  /** @type {Preview | undefined} */
  preview;
  pendingPreview = Promise.resolve();
  previewScope = new LatestScope();
  /** The roles chosen in the menus, by column name. @type {Map<string, string>} */
  chosenRoles = new Map();
  allowsLabelSuggestion = true;
  /** The recipe that the server chooses if `recipe` is not set. */
  automaticRecipe = "";
  nameInput = renderInput("model", { oninput: () => this.updateModelNameHint() });
  nameField = renderField("Model name", this.nameInput, "An existing model gets a new version.");
  settings = new SettingsPanel("TrainForm", {
    header: h("div", { class: "fields" }, this.nameField),
    onchange: (name) => affectsTableParsing(name) && this.applySettings({}),
  });
  labelSelector = new LabelSelector(() => this.applySettings({}), this.settings);
  /** @type {HTMLSelectElement} */
  readingSelect = h("select", { onchange: () => this.switchReading() });
  readingField = h("div", { class: "fields", hidden: true }, renderField(FIELD_LABELS.recipe, this.readingSelect));
  summary = h("p", { class: "help", role: "status" }, "Reading the file…");
  restoreNotice = renderHelpText();
  previewContainer = h("div");
  errorBanner = renderErrorBanner();
  submitButton = h("button", { class: "primary", hidden: true });
  modelNameHint = renderHelpText();

  /** All state belongs to `file`; another file gets another form. @param {File} file */
  constructor(file, label = "") {
    this.file = file;
    this.labelSelector.selectColumn(label);
    this.title = h("h2", { tabindex: -1 }, file.name);
    const header = h("header", {}, this.title, this.summary, this.restoreNotice);
    const actions = h("div", { class: "actions" }, this.submitButton, this.modelNameHint);
    this.form = h(
      "form",
      { class: "card" },
      header,
      this.readingField,
      this.previewContainer,
      this.errorBanner,
      this.labelSelector.element,
      this.settings.element,
      actions,
    );
    this.form.addEventListener("submit", (event) => {
      event.preventDefault();
      runAction(this.submitButton, this.errorBanner, () => this.submitJob());
    });
  }

  /** @returns {JobFormState} */
  get state() {
    const { column, positiveLabel, isStudy } = this.labelSelector;
    return {
      label: column,
      positive_label: positiveLabel,
      isStudy,
      model: this.nameInput.value.trim(),
      rawValues: { ...this.settings.rawValues },
    };
  }

  /** @param {JobFormState} state */
  restoreState({ label, positive_label, isStudy, model, rawValues }) {
    this.labelSelector.selectColumn(label, isStudy);
    this.labelSelector.positiveLabel = positive_label;
    this.nameInput.value = model;
    this.settings.replaceValues(rawValues);
    return this;
  }

  /**
   * Preview the file. If it may be a corrected copy of `previousForm`'s file, offer that form's choices.
   * @param {JobForm} [previousForm]
   */
  async openFile(previousForm) {
    await this.refreshPreview();
    if (previousForm && this.resemblesFile(previousForm)) {
      const { state } = previousForm;
      const reuseChoices = () => {
        setChildren(this.restoreNotice);
        this.title.focus();
        return this.restoreState(state).applySettings({});
      };
      const text = `Use the choices that you made for ${previousForm.file.name}`;
      setChildren(this.restoreNotice, h("button", { type: "button", class: "link", onclick: reuseChoices }, text));
    }
    this.title.focus({ preventScroll: true });
    this.form.scrollIntoView({ block: "nearest" });
  }

  /** Whether the other form's file has the same name or the same columns. @param {JobForm} other */
  resemblesFile(other) {
    const [names, otherNames] = [this, other].map(({ preview }) => preview?.columns.map(({ name }) => name).join("\n"));
    return this.file.name === other.file.name || (names !== undefined && names === otherNames);
  }

  async collectFields() {
    await this.settings.loadSchema(this.labelSelector.isStudy ? "StudyForm" : "TrainForm");
    return {
      ...(await this.settings.getFormValues()),
      label: this.labelSelector.column,
      positive_label: this.labelSelector.positiveLabel,
    };
  }

  /**
   * Fetch the server's preview with the current settings.
   * @param {CellLocation[]} cells Cells whose rows the preview must include.
   * @returns {Promise<Preview>}
   */
  async fetchPreview(cells) {
    const { properties } = await fetchSchema("PreviewForm");
    const affectsPreview = (/** @type {string} */ name) =>
      name in properties && (name.endsWith("label") || affectsTableParsing(name));
    const fields = Object.fromEntries(
      Object.entries(await this.collectFields()).filter(([name]) => affectsPreview(name)),
    );
    const show_row = cells.map(({ row }) => row).join();
    const flags = { study: String(this.labelSelector.isStudy), suggest_label: String(this.allowsLabelSuggestion) };
    return fetchJson("preview", { body: buildFormData(this.file, { ...fields, ...flags, show_row }) });
  }

  /**
   * Fetch and show the preview, ignoring stale responses.
   * @param {ProblemDocument} [submitProblem] An error to highlight.
   */
  refreshPreview(submitProblem) {
    const showError = (/** @type {ProblemDocument | undefined} */ problem) => {
      clearErrors(this.form);
      if (problem) this.showProblem(problem);
    };
    this.pendingPreview = this.previewScope
      .run(
        () => this.fetchPreview(getErrorCells(submitProblem)),
        (preview) => {
          const problem = submitProblem ?? preview.fault ?? undefined;
          this.showPreview(preview, problem);
          showError(problem ?? this.findRoleMismatch());
        },
      )
      .catch((error) => {
        if (!this.preview) setChildren(this.summary, "This file could not be read.");
        showError(submitProblem ?? extractProblem(error));
      });
    return this.pendingPreview;
  }

  /** @param {Preview} preview @param {ProblemDocument} [problem] */
  showPreview(preview, problem) {
    this.preview = preview;
    this.submitButton.hidden = false;
    this.nameField.hidden = this.modelNameHint.hidden = this.labelSelector.isStudy;
    setChildren(this.submitButton, this.labelSelector.isStudy ? "Start the study" : "Start training");
    const renderMenu = (/** @type {PreviewColumn} */ column) =>
      renderRoleSelect(column, preview, this.settings, this.chosenRoles.get(column.name), (role) =>
        this.assignRole(column, role, preview),
      );
    setChildren(this.summary, describePreview(preview));
    setChildren(this.previewContainer, renderPreviewTable(preview, getErrorCells(problem), renderMenu));
    this.showReading(preview);
    this.labelSelector.showPreview(preview);
    this.nameInput.placeholder = preview.model;
    this.updateModelNameHint();
  }

  /** @param {Preview} preview */
  showReading(preview) {
    const recipe = getRecipe(preview);
    if (!this.settings.rawValues.recipe && !this.settings.rawValues.columns) this.automaticRecipe = recipe;
    this.readingField.hidden = this.labelSelector.isStudy;
    const options = Object.entries(RECIPE_LABELS).map(([name, label]) => renderOption(name, label, name === recipe));
    setChildren(this.readingSelect, !recipe && renderOption("", "Choose"), options);
  }

  switchReading() {
    const recipe = this.readingSelect.value === this.automaticRecipe ? null : this.readingSelect.value;
    return this.applySettings({ recipe, columns: null, categories: null, angles: null });
  }

  /** Return an error if the server gives a column another role than its menu shows. @returns {ProblemDocument | undefined} */
  findRoleMismatch() {
    const column = this.preview?.columns.find(
      (column) => (this.chosenRoles.get(column.name) ?? getRole(column)) !== getRole(column),
    );
    if (!column || this.preview?.fault) return undefined;
    const [chosen, actual] = [this.chosenRoles.get(column.name) ?? "", getRole(column)].map(formatRole);
    const detail = `${quoteValue(column.name)} cannot have the role ${chosen}: it is read as ${actual}. Choose another role.`;
    return { status: 422, code: "unusable_column", detail };
  }

  get modelName() {
    return this.nameInput.value.trim() || this.nameInput.placeholder;
  }

  updateModelNameHint() {
    setChildren(this.modelNameHint, this.preview && `The model will be saved as ${quoteValue(this.modelName)}.`);
  }

  /** @param {PreviewColumn} column @param {string} role @param {Preview} preview */
  assignRole(column, role, preview) {
    if (role === "label") this.labelSelector.selectColumn(column.name);
    else if (column.role === "label") {
      this.labelSelector.selectColumn("");
      this.allowsLabelSuggestion = false;
    }
    if (role === "label" || column.role === "label") this.settings.assignValues({ ignore_labels: null });
    for (const [name, other] of this.chosenRoles)
      if (other === role && isSingleColumnRole(role)) this.chosenRoles.delete(name);
    this.chosenRoles.set(column.name, role);
    this.settings.assignValues(buildRoleSettings(column, role, preview, this.settings));
    return this.refreshPreview();
  }

  /** Apply a change made outside the role menus, which then follow the server. @param {Record<string, unknown>} settings */
  applySettings({ label, positive_label, ...otherSettings }) {
    this.chosenRoles.clear();
    if (label !== undefined) this.labelSelector.selectColumn(formatRawValue(label));
    if (positive_label !== undefined) this.labelSelector.positiveLabel = formatRawValue(positive_label);
    this.settings.assignValues(otherSettings);
    return this.refreshPreview();
  }

  /** Ask the user to confirm a label column that the server suggested. */
  async confirmLabel() {
    const column = this.labelSelector.suggestedColumn;
    if (!column) return true;
    const detail =
      "No column is named label, and this is the last one with two values. The model will learn to predict it.";
    const isConfirmed = await confirmAction(
      `Predict ${quoteValue(column)}?`,
      detail,
      "Yes, train",
      "Choose another column",
      "primary",
    );
    if (isConfirmed && this.preview) this.labelSelector.showPreview({ ...this.preview, is_label_suggested: false });
    else this.labelSelector.element.querySelector("select")?.focus();
    return isConfirmed;
  }

  async submitJob() {
    for (let awaitedPreview; awaitedPreview !== this.pendingPreview;) await (awaitedPreview = this.pendingPreview);
    const mismatch = this.findRoleMismatch();
    if (mismatch) return this.showProblem(mismatch);
    if (!(await this.confirmLabel())) return;
    const state = this.state;
    try {
      const fields = await this.collectFields();
      const job = state.isStudy
        ? await fetchJson("studies", { body: buildFormData(this.file, fields) })
        : await fetchJson("train", { body: buildFormData(this.file, { ...fields, model: this.modelName }) });
      submissions.set(job.id, { file: this.file, state });
      if (this.form.isConnected) location.hash = `#/jobs/${job.id}`;
    } catch (error) {
      const problem = extractProblem(error);
      if (getErrorCells(problem).length) await this.refreshPreview(problem);
      else this.showProblem(problem);
    }
  }

  /**
   * Show an error at the field that it names, or in the banner if it has cells or remedies.
   * @param {ProblemDocument} problem
   */
  showProblem(problem) {
    const { field, detail, remedies } = problem;
    if (!remedies?.length && !getErrorCells(problem).length) {
      if (this.settings.showError(problem)) return;
      const isFormField = field === "model" || (field === "label" && !this.labelSelector.element.hidden);
      if (isFormField && showFieldError(this.form, field, detail)) return;
    }
    const applyRemedy = async (/** @type {Record<string, unknown>} */ settings) => {
      await this.applySettings(settings);
      this.title.focus({ preventScroll: true }); // the focused remedy button has been removed
    };
    setChildren(this.errorBanner, renderProblem(problem, applyRemedy));
    this.previewContainer.querySelector(".faulty")?.scrollIntoView({ block: "nearest", inline: "center" });
    this.errorBanner.scrollIntoView({ block: "nearest" });
  }
}
