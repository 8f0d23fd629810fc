// Form controls, and the display of API errors next to them.

import { extractProblem } from "./api.js";
import { generateId, h, setChildren } from "./dom.js";
import { capitalize } from "./format.js";
import { renderMessage } from "./messages.js";

/**
 * Render a labelled control. An API error whose `field` is the control's `name` appears below it.
 * @param {Child} label @param {HTMLElement} control @param {Child} [helpText]
 */
export function renderField(label, control, helpText) {
  const id = (control.id = generateId());
  control.setAttribute("aria-describedby", `${id}-fault ${id}-help`);
  return h(
    "div",
    { class: "field" },
    h("label", { for: id }, label),
    control,
    h("p", { class: "fault", id: `${id}-fault` }),
    h("p", { class: "help", id: `${id}-help` }, helpText),
  );
}

/** @param {string} name @param {Attributes} [attributes] */
export function renderInput(name, attributes) {
  return h("input", { name, autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });
}

/** @param {string} value @param {Child} [text] */
export function renderOption(value, text = value, selected = false) {
  return h("option", { value, selected }, text);
}

/** Render the container for errors that belong to no field. */
export function renderErrorBanner() {
  return h("div", { class: "fault banner", role: "alert" });
}

/** Read a form's trimmed, non-empty values by control name. @param {HTMLFormElement} form */
export function readFormValues(form) {
  const entries = [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]);
  return /** @type {Record<string, string>} */ (Object.fromEntries(entries.filter(([, value]) => value)));
}

/** @param {Element} root */
export function clearErrors(root) {
  for (const errorElement of root.querySelectorAll(".fault")) setChildren(errorElement);
  for (const control of root.querySelectorAll("[aria-invalid]")) control.removeAttribute("aria-invalid");
}

/**
 * Expand the named control's ancestors and focus it. Returns null if it is absent.
 * @param {Element} root @param {unknown} name
 */
function revealControl(root, name) {
  const control = root.querySelector(`[name="${CSS.escape(String(name))}"]`);
  if (!(control instanceof HTMLElement)) return null;
  for (let details = control.closest("details"); details; details = details.parentElement?.closest("details") ?? null) {
    details.open = true;
  }
  control.focus();
  return control;
}

/**
 * Show `message` below the named control. Returns whether it was shown.
 * @param {Element} root @param {unknown} name @param {string} message
 */
export function showFieldError(root, name, message) {
  const control = name == null ? null : revealControl(root, name);
  const errorElement = control?.closest(".field")?.querySelector(".fault");
  control?.setAttribute("aria-invalid", "true");
  const prefix = `${name}: `; // the field's API name, which its position makes redundant
  const text = message.startsWith(prefix) ? capitalize(message.slice(prefix.length)) : message;
  return Boolean(errorElement && setChildren(errorElement, renderMessage(text)));
}

/**
 * Run `action` unless `button` is busy. An API error appears at the field that it names, or else in `errorBanner`.
 * @param {HTMLElement} button @param {HTMLElement} errorBanner @param {() => Promise<unknown>} action
 */
export async function runAction(button, errorBanner, action) {
  if (button.ariaBusy === "true") return;
  const root = button.closest("form");
  if (root) clearErrors(root);
  setChildren(errorBanner);
  button.ariaBusy = "true";
  try {
    await action();
  } catch (error) {
    const { field, detail } = extractProblem(error);
    if (!root || !showFieldError(root, field, detail)) setChildren(errorBanner, renderMessage(detail));
  } finally {
    button.ariaBusy = null;
  }
}

/**
 * Render a form with one submit button.
 * @param {string} submitText @param {Child} fields @param {(form: HTMLFormElement) => Promise<unknown>} onSubmit
 */
export function renderForm(submitText, fields, onSubmit) {
  const [button, errorBanner] = [h("button", { class: "primary" }, submitText), renderErrorBanner()];
  const form = h("form", { class: "stack" }, fields, errorBanner, h("div", { class: "actions" }, button));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    runAction(button, errorBanner, () => onSubmit(form));
  });
  return form;
}

/**
 * @param {Child} text @param {HTMLElement} errorBanner @param {() => Promise<unknown>} action
 * @param {Attributes} [attributes]
 */
export function renderActionButton(text, errorBanner, action, attributes) {
  const button = h("button", { type: "button", ...attributes }, text);
  button.addEventListener("click", () => runAction(button, errorBanner, action));
  return button;
}

/**
 * Render a file input that also accepts drag and drop.
 * @param {string} title @param {string} hint @param {(file: File) => void} onFile
 */
export function renderDropZone(title, hint, onFile) {
  const fileInput = h("input", { type: "file", class: "unseen" });
  const zone = h("label", { class: "drop" }, fileInput, h("strong", {}, title), h("span", {}, hint));
  fileInput.addEventListener("change", () => {
    const file = fileInput.files?.[0];
    if (file) onFile(file);
    fileInput.value = ""; // so that selecting the same file again, once corrected, fires `change`
  });
  zone.addEventListener("dragover", (event) => {
    event.preventDefault();
    zone.classList.add("over");
  });
  zone.addEventListener("dragleave", () => zone.classList.remove("over"));
  zone.addEventListener("drop", (event) => {
    event.preventDefault();
    zone.classList.remove("over");
    const file = event.dataTransfer?.files[0];
    if (file) onFile(file);
  });
  return zone;
}

/**
 * Ask for confirmation in a modal dialog.
 * @param {string} question @param {Child} detail @param {string} confirmText
 */
export function confirmAction(question, detail, confirmText, cancelText = "Keep it", variant = "danger") {
  const buttons = [
    h("button", { autofocus: true }, cancelText),
    h("button", { class: variant, value: "yes" }, confirmText),
  ];
  const dialog = h(
    "dialog",
    { class: "card", "aria-label": question },
    h("h2", {}, question),
    h("p", {}, detail),
    h("form", { method: "dialog", class: "actions" }, buttons),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      resolve(dialog.returnValue === "yes");
      dialog.remove();
    }),
  );
}
