// Imports a downloaded model file.

import { buildFormData, fetchJson } from "../api.js";
import { renderCard, renderHelpText } from "../dom.js";
import { readFormValues, renderField, renderForm, renderInput, showFieldError } from "../forms.js";
import { openNewReport } from "../navigation.js";

const MODEL_NAME_PATTERN = /^[A-Za-z0-9][\w.-]{0,63}$/;
const MODEL_NAME_ERROR =
  "Expected up to 64 letters, digits, dots, hyphens and underscores, starting with a letter or digit.";

/** A safetensors file starts with an 8-byte header length, followed by the JSON header. @param {File} file */
export async function isModelFile(file) {
  const signatureBytes = await file
    .slice(4, 9)
    .text()
    .catch(() => "");
  return signatureBytes === "\0\0\0\0{" || /\.(safetensors|onnx)$/i.test(file.name);
}

/** @param {File} file */
export function renderImportForm(file) {
  if (/\.onnx$/i.test(file.name)) {
    const remedy = "To bring a model back, use the .safetensors file that its Download button gives.";
    return renderCard(file.name, renderHelpText(`ONNX files are for other programs, and hold no report. ${remedy}`));
  }
  const name = file.name.replace(/(-\d+)?( ?\(\d+\))?\.\w+$/, "").replaceAll(" ", "-");
  const nameField = renderField(
    "Model name",
    renderInput("model", { value: name, required: true }),
    "An existing model gets a new version.",
  );
  const form = renderForm("Add this model", nameField, async (form) => {
    const { model = "" } = readFormValues(form);
    // The name is part of the URL, where an invalid one may match no route.
    if (!MODEL_NAME_PATTERN.test(model)) return showFieldError(form, "model", MODEL_NAME_ERROR);
    const { version } = await fetchJson(`models/${model}/versions`, {
      body: buildFormData(file, {}),
    });
    if (form.isConnected) openNewReport(model, version);
  });
  return renderCard(file.name, renderHelpText("This is a saved model."), form);
}
