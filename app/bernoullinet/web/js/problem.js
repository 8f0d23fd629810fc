// A file's validation error: its invalid rows or the server's message, with a button for each remedy.

import { downloadCsv, h } from "./dom.js";
import { capitalize, formatCount, formatQuantity, quoteValue } from "./format.js";
import { renderMessage } from "./messages.js";

const MAX_LISTED_FAULTS = 10;

/** @param {ProblemDocument} problem @param {(settings: Record<string, unknown>) => unknown} applyRemedy */
export function renderProblem(problem, applyRemedy) {
  const buttons = problem.remedies?.map(({ description, settings }) =>
    h("button", { type: "button", class: "small", onclick: () => applyRemedy(settings) }, capitalize(description)),
  );
  const message = problem.faults?.length
    ? renderFaults(problem.faults, problem.reasons ?? {})
    : h("p", { class: "lines" }, renderMessage(problem.detail));
  return [message, buttons];
}

/** @param {Fault[]} faults @param {Record<string, number>} reasons */
function renderFaults(faults, reasons) {
  const rowCount = Object.values(reasons).reduce((sum, count) => sum + count, 0);
  const reasonCounts = Object.entries(reasons).map(([reason, count]) => `${reason}: ${formatCount(count)}`);
  const items = selectListedFaults(faults).map(({ row, column, detail }) =>
    h("li", {}, `Row ${row}${column == null ? "" : `, column ${quoteValue(column)}`}: `, renderMessage(detail)),
  );
  const csvRows = faults.map(({ row, column, reason, detail }) => [row, column ?? "", reason, detail]);
  const downloadFaults = () => downloadCsv([["row", "column", "reason", "detail"], ...csvRows], "invalid-rows.csv");
  const downloadText = `Download the list of ${faults.length < rowCount ? "the first" : "all"} ${formatCount(faults.length)}`;
  return [
    rowCount > 1 && h("p", {}, `${formatQuantity(rowCount, "row")} are invalid (${reasonCounts.join("; ")}).`),
    h("ul", {}, items),
    items.length < faults.length &&
      h("button", { type: "button", class: "small", onclick: downloadFaults }, downloadText),
  ];
}

/** Return the first fault of each reason, and the earliest others. @param {Fault[]} faults */
export function selectListedFaults(faults) {
  const firstFaults = new Set(new Map(faults.toReversed().map((fault) => [fault.reason, fault])).values());
  const otherFaults = faults.filter((fault) => !firstFaults.has(fault));
  return [...firstFaults, ...otherFaults].slice(0, MAX_LISTED_FAULTS).sort((a, b) => a.row - b.row);
}
