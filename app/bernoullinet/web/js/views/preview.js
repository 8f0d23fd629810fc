// A file's first rows, with the role that the server assigned to each column and invalid cells highlighted.

import { h, renderHelpText, renderScrollContainer } from "../dom.js";
import { formatQuantity, formatUtcTimestamp, quoteValue } from "../format.js";
import { renderMessage } from "../messages.js";
import { selectListedFaults } from "../problem.js";

const MAX_COLUMNS = 40;
const INPUT_DESCRIPTIONS = {
  births: "The model will learn from each birth's chart, and from any column that you mark number, angle or category.",
  events: "The model will learn from the sky on each event's date, against the birth chart.",
  cohort: "The model will forecast when the event happens, from age, the calendar and the sky on each day.",
  features: "The model will learn from the columns marked number, angle or category.",
  study: "The births will be counted by sector, and set against chance.",
};

/** @param {Preview} preview */
export function describePreview({ file, row_count, columns, takes }) {
  const size = `${formatQuantity(row_count, "row")} and ${formatQuantity(columns.length, "column")}`;
  const isCohort =
    takes === "events" && columns.some(({ role, note }) => role === "birth" && note === "observed_until");
  const description = takes ? INPUT_DESCRIPTIONS[isCohort ? "cohort" : takes] : "";
  return `${size}${file.sheet ? ` on the sheet ${file.sheet}` : ""}. ${description}`;
}

/**
 * Return the cells or rows that a problem document refers to.
 * @param {ProblemDocument} [problem] @returns {CellLocation[]}
 */
export function getErrorCells(problem) {
  if (problem?.faults?.length) return selectListedFaults(problem.faults);
  return problem?.row ? [{ row: problem.row, column: problem.column }] : [];
}

/**
 * @param {Preview} preview @param {CellLocation[]} errorCells
 * @param {(column: PreviewColumn) => Child} renderRoleSelect
 */
export function renderPreviewTable({ columns, rows }, errorCells, renderRoleSelect) {
  const errorPositions = errorCells.map(({ row, column }) => ({
    row,
    index: columns.findIndex(({ name }, i) => column === name || column === i + 1),
  }));
  const visibleColumns = [...columns.entries()].filter(
    ([i, { role }]) => i < MAX_COLUMNS || role === "label" || errorPositions.some(({ index }) => index === i),
  );
  const hasBirths = columns.some(({ role }) => role === "birth");
  const headerRow = h(
    "tr",
    {},
    h("th", { scope: "col" }, "Row"),
    visibleColumns.map(([, column]) => h("th", { scope: "col" }, column.name, renderRoleSelect(column))),
    hasBirths && h("th", { scope: "col" }, "Read as", h("small", {}, "Universal Time")),
  );
  const bodyRows = rows.map(({ row, cells, utc }) => {
    const hasError = (/** @type {number} */ index) =>
      errorPositions.some((position) => position.row === row && position.index === index);
    return h(
      "tr",
      {},
      h("th", { scope: "row", class: hasError(-1) && "faulty" }, row),
      visibleColumns.map(([i, { role }]) => h("td", { class: hasError(i) ? "faulty" : role }, cells[i])),
      hasBirths && h("td", { class: "unused" }, utc ? formatUtcTimestamp(utc) : "unusable"),
    );
  });
  const notes = visibleColumns.flatMap(([, { name, role, note }]) =>
    role === "unused" && note ? `${quoteValue(name)} ${note}.` : [],
  );
  if (visibleColumns.length < columns.length)
    notes.push(`Not shown here: ${formatQuantity(columns.length - visibleColumns.length, "column")}.`);
  return [
    renderScrollContainer(
      "The first rows",
      h("table", { class: "preview" }, h("thead", {}, headerRow), h("tbody", {}, bodyRows)),
    ),
    renderHelpText(renderMessage(notes.join(" "))),
  ];
}
