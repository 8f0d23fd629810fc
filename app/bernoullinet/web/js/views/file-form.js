// A form that submits a file on selection, and resubmits it when the user applies a remedy for an error.

import { extractProblem } from "../api.js";
import { h, setChildren } from "../dom.js";
import { clearErrors, renderDropZone, renderErrorBanner, showFieldError } from "../forms.js";
import { renderProblem } from "../problem.js";
import { LatestScope } from "../scope.js";
import { SettingsPanel } from "../settings.js";

/**
 * @typedef {object} FileFormOptions
 * @property {string} schema The form's OpenAPI schema name.
 * @property {string} title
 * @property {string} hint
 * @property {Child} [fields]
 * @property {HTMLInputElement[]} [fileInputs] The inputs in `fields` that describe one file, as the settings do.
 * @property {boolean} [resubmitOnChange] Whether changing a field also resubmits a file that was accepted.
 * @property {() => unknown} [onstart]
 * @property {(file: File, settings: Record<string, string>) => Promise<() => Child>} sendFile Returns a callback that
 *   shows the result and returns the status content. The callback is skipped if a newer request has started.
 */

/** @param {FileFormOptions} options */
export function renderFileForm({ schema, title, hint, fields, fileInputs = [], resubmitOnChange, onstart, sendFile }) {
  const settings = new SettingsPanel(schema, { exclude: ["against", "threshold"] });
  const errorBanner = renderErrorBanner();
  const status = h("div", { class: "help stack", role: "status" });
  const requestScope = new LatestScope();
  /** @type {{file: File, rawValues: Record<string, string>, inputValues: string[], isRefused: boolean} | undefined} */
  let lastSubmission;

  /** Submit a new file, without the values that were sent with the previous one. @param {File} file */
  function openFile(file) {
    const { rawValues = {}, inputValues = [] } = lastSubmission ?? {};
    const unsentEntries = Object.entries(settings.rawValues).filter(([name, text]) => rawValues[name] !== text);
    settings.replaceValues(Object.fromEntries(unsentEntries));
    for (const [i, input] of fileInputs.entries()) if (input.value === inputValues[i]) input.value = "";
    return submitFile(file);
  }

  /** @param {File} file */
  async function submitFile(file) {
    const inputValues = fileInputs.map(({ value }) => value);
    const submission = { file, rawValues: { ...settings.rawValues }, inputValues, isRefused: false };
    lastSubmission = submission;
    clearErrors(form);
    setChildren(status, `Reading ${file.name}…`);
    onstart?.();
    try {
      await requestScope.run(
        async () => sendFile(file, await settings.getFormValues()),
        (showResult) => setChildren(status, showResult()),
      );
    } catch (error) {
      submission.isRefused = true;
      showProblem(file, extractProblem(error));
    }
  }

  /** @param {File} file @param {ProblemDocument} problem */
  function showProblem(file, problem) {
    const retryWithRemedy = (/** @type {Record<string, unknown>} */ remedy) => {
      settings.assignValues(remedy);
      return submitFile(file);
    };
    setChildren(status, `${file.name} was refused.`);
    const { field, detail, remedies } = problem;
    const isShownAtField =
      !remedies?.length && (settings.showError(problem) || showFieldError(fieldContainer, field, detail));
    if (!isShownAtField) setChildren(errorBanner, renderProblem(problem, retryWithRemedy));
  }

  const fieldContainer = h("div", { hidden: !fields }, fields);
  const form = h(
    "form",
    { class: "stack" },
    renderDropZone(title, hint, openFile),
    fieldContainer,
    status,
    errorBanner,
    settings.element,
  );
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("change", ({ target }) => {
    const isFileInput = /** @type {HTMLInputElement} */ (target).type === "file";
    if (lastSubmission && !isFileInput && (resubmitOnChange || lastSubmission.isRefused))
      submitFile(lastSubmission.file);
  });
  return form;
}
