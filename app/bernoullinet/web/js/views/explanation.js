// A prediction's explanation: each input's contribution in log-odds.

import { extractProblem, fetchJson } from "../api.js";
import { h, renderHelpText, setChildren } from "../dom.js";
import { formatPercent, formatQuantity } from "../format.js";
import { renderSignedBars } from "../plots.js";

const MAX_CONTRIBUTIONS = 8;

/**
 * The explanation is fetched only when the section is expanded.
 * @param {object} request @param {ValidVersion} version
 */
export function renderExplanationSection(request, version) {
  const content = h("div", { class: "stack" });
  const details = h("details", {}, h("summary", {}, "Why this answer"), content);
  details.addEventListener("toggle", async () => {
    if (!details.open || content.querySelector(".bars")) return;
    try {
      const { explanations } = await fetchJson("predict", { body: { ...request, explain: true } });
      setChildren(content, renderExplanation(explanations[0], version));
    } catch (error) {
      setChildren(content, renderHelpText(extractProblem(error).detail));
    }
  });
  return details;
}

/** @param {Explanation} explanation @param {ValidVersion} version */
function renderExplanation({ base, effects }, { recipe }) {
  const ranked = Object.entries(effects).sort(([, a], [, b]) => Math.abs(b) - Math.abs(a));
  const rows = ranked.slice(0, MAX_CONTRIBUTIONS).map(([name, value]) => ({ name: h("code", {}, name), value }));
  const remaining = ranked.slice(MAX_CONTRIBUTIONS);
  const remainderRow = {
    name: h("span", {}, formatQuantity(remaining.length, "other input")),
    value: remaining.reduce((sum, [, value]) => sum + value, 0),
  };
  return [
    renderHelpText(
      `A typical row gets ${formatPercent(1 / (1 + Math.exp(-base)))}. Each bar is how far an input moves this case from there, in log-odds. `,
      recipe
        ? "These are the model's reasons, and no evidence about the sky."
        : "These are the model's reasons, which need not be causes.",
    ),
    renderSignedBars(remaining.length ? [...rows, remainderRow] : rows),
  ];
}
