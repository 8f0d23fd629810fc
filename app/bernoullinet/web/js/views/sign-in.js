import { apiKeyStore } from "../api.js";
import { h, renderHeading } from "../dom.js";
import { readFormValues, renderField, renderForm, renderInput, showFieldError } from "../forms.js";
import { renderMessage } from "../messages.js";

/** @param {boolean} wasKeyRejected @param {() => Promise<unknown>} onSignIn */
export function renderSignInView(wasKeyRejected, onSignIn) {
  const keyInput = renderInput("key", { type: "password", required: true, "data-focus": true });
  const helpText = [
    renderMessage("It is `BERNOULLINET_API_KEY`, or else what "),
    h("code", {}, "bernoullinet key"),
    " prints. On a terminal, ",
    h("code", {}, "bernoullinet serve"),
    " prints a link that signs you in.",
  ];
  const form = renderForm("Sign in", renderField("API key", keyInput, helpText), async (form) => {
    const apiKey = readFormValues(form).key ?? "";
    if (!/^[ -~]+$/.test(apiKey))
      return showFieldError(form, "key", "A key has only unaccented letters, digits and punctuation.");
    apiKeyStore.set(apiKey);
    return onSignIn();
  });
  if (wasKeyRejected) showFieldError(form, "key", "The server did not accept that key.");
  const subtitle = "This server keeps its models and jobs behind a key. It is remembered until you close this tab.";
  return h("div", { class: "narrow stack" }, renderHeading("Sign in", subtitle), h("div", { class: "card" }, form));
}
