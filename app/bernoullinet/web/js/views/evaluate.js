// Evaluates a version on newly labelled rows, optionally against another version.

import { buildFormData, fetchJson, fetchModel, fetchVersion } from "../api.js";
import { h, renderHeading, setChildren } from "../dom.js";
import { getLabelColumn } from "../format.js";
import { renderField, renderInput, renderOption } from "../forms.js";
import { FIELD_LABELS } from "../messages.js";
import { buildReportHash } from "../navigation.js";
import { renderEvaluationReport } from "../report/evaluation.js";
import { renderFileForm } from "./file-form.js";

const MAX_COMPARISON_VERSIONS = 100;

/** @param {string[]} routeParams */
export async function renderEvaluateView([name, versionParam]) {
  const versionNumber = Number(versionParam);
  const version = await fetchVersion(name, versionNumber);
  const model = await fetchModel(name, { limit: MAX_COMPARISON_VERSIONS });
  const otherVersions = (model?.versions ?? []).filter((other) => other.version !== versionNumber).toReversed();
  const comparisonOptions = otherVersions.map((other) =>
    renderOption(String(other.version), `Version ${other.version}${other.version === model?.live ? " (live)" : ""}`),
  );
  const comparisonSelect = h("select", { name: "against" }, renderOption("", "No other version"), comparisonOptions);
  const labelInput = renderInput("label", { placeholder: getLabelColumn(version) ?? "label" });
  const result = h("div", { class: "stack" });

  const form = renderFileForm({
    schema: "EvaluateForm",
    title: "Drop a labelled file here, or choose one",
    hint: "It needs the model's inputs and the true label, for rows that the model did not learn from.",
    fields: h(
      "div",
      { class: "fields" },
      renderField("Label column", labelInput),
      comparisonOptions.length > 0 && renderField(FIELD_LABELS.against, comparisonSelect),
    ),
    fileInputs: [labelInput],
    onstart: () => setChildren(result),
    async sendFile(file, settings) {
      const fields = {
        ...settings,
        model: name,
        version: versionNumber,
        label: labelInput.value.trim(),
        against: comparisonSelect.value,
      };
      const evaluation = await fetchJson("evaluate", { body: buildFormData(file, fields) });
      return () => {
        setChildren(result, renderEvaluationReport(evaluation, version));
        return `${file.name} was tested. The result is below.`;
      };
    },
    resubmitOnChange: true,
  });
  const title = renderHeading(
    `Test ${name}, version ${versionNumber}`,
    "New rows show whether a model still holds. Nothing is trained or stored.",
  );
  const actions = h(
    "div",
    { class: "actions" },
    h("a", { class: "button", href: buildReportHash(name, versionNumber) }, "Its report"),
  );
  return [h("div", { class: "titled" }, title, actions), h("div", { class: "card unprinted" }, form), result];
}
