// Renders the server's messages, which name settings and fields as the API does.

import { h } from "./dom.js";

/** The page's label for each API field that it does not show by name. */
export const FIELD_LABELS = {
  start: "From",
  end: "Until",
  observed_from: "Observed since",
  positive_label: "Counts as yes",
  against: "Compare with",
  recipe: "Read the file as",
};
/** The options of "Read the file as", by `recipe`. */
export const RECIPE_LABELS = {
  natal: "Births, with a chart for each",
  event: "Births, with the dates of events",
  none: "An ordinary table, with no charts",
};
const PAGE_LABELS = new Map([
  ...Object.entries(FIELD_LABELS).filter(([name]) => name !== "recipe"),
  ...Object.entries(RECIPE_LABELS).map(
    ([name, label]) => /** @type {[string, string]} */ ([`recipe=${name}`, `${FIELD_LABELS.recipe}: ${label}`]),
  ),
  ["birth_times=unknown", "Settings › Chart features › birth_times: unknown"],
  ["sector_count=36", "Settings › Chart features › sector_count: 36"],
]);
// A quoted value, which is the user's text; a backticked name; or a bare name that cannot be an English word.
const TOKEN_PATTERN = /((?<!\w)'(?:[^'\\\n]|\\.)*'(?!\w)|"[^"\n]*"|“[^”\n]*”|`[\w=]+`|\b\w+[_=][\w=]+)/;

let usesPageLabels = false;

/** Name fields by the page's labels from now on. A standalone report has no form, so it keeps the API's names. */
export function enablePageLabels() {
  usesPageLabels = true;
}

/** Render backticked names as <code> or as the page's labels. Quoted values stay as they are. @param {string} text */
export function renderMessage(text) {
  return text.split(TOKEN_PATTERN).map((part, i) => {
    if (i % 2 === 0) return part;
    const name = part.replace(/^`(.+)`$/, "$1");
    if (usesPageLabels && PAGE_LABELS.has(name)) return `“${PAGE_LABELS.get(name)}”`;
    return name === part ? part : h("code", {}, name);
  });
}
