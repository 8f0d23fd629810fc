// A study's report: observed and expected birth counts for each feature or sector.

import {
  h,
  renderCard,
  renderDefinitionList,
  renderHelpText,
  renderTable,
  renderWarnings,
  setChildren,
} from "../dom.js";
import {
  capitalize,
  formatCount,
  formatFixed,
  formatPValue,
  renderHypothesisBadge,
  SIGNIFICANCE_LEVEL,
} from "../format.js";
import { renderMessage } from "../messages.js";
import { renderCountsPlot } from "../plots.js";
import {
  formatDroppedRows,
  formatRelease,
  renderAllSettings,
  renderMethodSection,
  renderPlacesSection,
} from "./provenance.js";
import { renderAttemptsNote, renderFeatureName, renderParagraph, renderVerdictText } from "./verdict.js";

/** @type {Record<Verdict, string>} */
const HEADLINES = {
  detected: "The counts differ from chance",
  not_detected: "No sign of a difference from chance",
  too_little_data: "Too little data to tell",
  not_tested: "This could not be tested",
  not_testable: "This cannot be told apart from age and date",
};

/** @param {Study["recipe"]} recipe */
const getRowTitle = (recipe) => (recipe === "event" ? "Events" : "Births");

/** @param {Study} study */
export function renderStudyReport(study) {
  const verdictText = renderVerdictText(
    HEADLINES[study.verdict],
    renderParagraph(study.summary),
    renderAttemptsNote(study.earlier_attempts),
  );
  const limitations = h(
    "div",
    {},
    h("h3", { class: "eyebrow" }, "What this cannot test"),
    renderParagraph(study.cannot_test),
  );
  return [
    h("p", { class: "lead" }, study.question),
    h("section", { class: `card verdict ${study.verdict}` }, verdictText, limitations),
    renderWarnings("Warnings", study.warnings.map(renderMessage)),
    renderHypotheses(study),
    renderSectors(study),
    renderGroups(study),
    renderDataCard(study),
    renderPlacesSection(study.data),
    renderMethodSection(study.method),
    renderAllSettings(study.settings),
  ];
}

/** @param {Study} study */
function renderHypotheses({ hypotheses, data, recipe }) {
  const hasGroups = data.groups.length > 0;
  const rows = hypotheses.map((hypothesis) => [
    renderFeatureName(hypothesis.name),
    ...(hasGroups ? [hypothesis.group] : []),
    formatCount(hypothesis.births),
    formatCount(hypothesis.observed),
    hypothesis.expected == null
      ? "–"
      : `${formatFixed(hypothesis.expected, 1)} ± ${formatFixed(hypothesis.deviation, 1)}`,
    formatPValue(hypothesis.p_value),
    renderHypothesisBadge(hypothesis.verdict),
  ]);
  const headers = [
    "Hypothesis",
    ...(hasGroups ? ["Group"] : []),
    getRowTitle(recipe),
    "Observed",
    "Expected",
    "Corrected p-value",
    "Verdict",
  ];
  const notes = [...new Set(hypotheses.map(({ note }) => note))].map(
    (note) => note && renderHelpText(renderMessage(note)),
  );
  return rows.length > 0 && renderCard("Named in advance", renderTable("Hypotheses", headers, rows), notes);
}

/** Render one group's plots at a time, initially the group with the smallest p-value. @param {Study} study */
function renderSectors({ sectors }) {
  if (!sectors.length) return null;
  const mostSignificant = sectors.reduce((best, entry) => (entry.p_value < best.p_value ? entry : best));
  const groupNames = [...new Set(sectors.map(({ group }) => group))];
  const plots = h("div", { class: "columns three" });
  const table = h("div");
  const showGroup = (/** @type {string | null} */ name) => {
    const groupSectors = sectors.filter(({ group }) => group === name);
    setChildren(plots, groupSectors.map(renderSectorPlot));
    setChildren(table, renderSectorTable(groupSectors));
  };
  const options = groupNames.map((name) => h("option", { selected: name === mostSignificant.group }, name));
  const groupSelect = h("select", {}, options);
  groupSelect.addEventListener("input", () => showGroup(groupNames[groupSelect.selectedIndex]));
  showGroup(mostSignificant.group);
  const sectorCount = mostSignificant.observed.length;
  const helpText =
    `A planet passes through ${sectorCount} sectors a day. It has just risen in sector 1, and has just culminated ` +
    `in sector ${sectorCount / 4 + 1}. ` +
    "Each dot is the number of births observed, and its band is the number expected, give or take two standard " +
    "deviations. About 1 dot in 20 falls outside by chance, so only those that survive the correction are marked.";
  return renderCard(
    "Sectors",
    renderHelpText(helpText),
    groupNames.length > 1 && h("label", { class: "inline" }, "Group", groupSelect),
    plots,
    table,
  );
}

/** @param {PlanetSectors[]} planets */
function renderSectorTable(planets) {
  const rows = planets[0].observed.map((_, i) => [
    i + 1,
    ...planets.map(({ observed, expected, p_values }) => [
      p_values[i] < SIGNIFICANCE_LEVEL ? h("b", {}, `${formatCount(observed[i])}*`) : formatCount(observed[i]),
      h("small", {}, ` (${formatFixed(expected[i], 1)})`),
    ]),
  ]);
  return [
    renderTable("Births by sector", ["Sector", ...planets.map(({ planet }) => capitalize(planet))], rows),
    renderHelpText(
      "Births observed, with the number expected in brackets. A star marks a corrected p-value below 0.05.",
    ),
  ];
}

/** @param {PlanetSectors} sectors */
function renderSectorPlot({ planet, observed, expected, deviation, p_values, p_value }) {
  const counts = observed.map((value, i) => ({
    value,
    expected: expected[i],
    margin: 2 * deviation[i],
    isMarked: p_values[i] < SIGNIFICANCE_LEVEL,
  }));
  const title = h("h3", {}, capitalize(planet), " ", h("small", {}, `corrected p-value ${formatPValue(p_value)}`));
  const ariaLabel = `${capitalize(planet)}: births in sectors 1 to ${observed.length} are ${observed.join(", ")}`;
  return h("figure", {}, title, renderCountsPlot(ariaLabel, { x: "Sector", y: "Births" }, counts));
}

/** @param {Study} study */
function renderGroups({ sectors, data, recipe }) {
  const planets = [...new Set(sectors.map(({ planet }) => planet))];
  const rows = data.groups.map(({ name, births }) => {
    const planetEntries = planets.map((planet) =>
      sectors.find((entry) => entry.group === name && entry.planet === planet),
    );
    return [
      name,
      formatCount(births),
      ...planetEntries.map((entry) =>
        entry?.verdict === "detected" ? h("b", {}, formatPValue(entry.p_value)) : formatPValue(entry?.p_value),
      ),
    ];
  });
  const helpText =
    "The smallest p-value among each planet's sectors, corrected for all groups together. A dash means too few births.";
  return (
    rows.length > 0 &&
    renderCard(
      "Groups",
      planets.length > 0 && renderHelpText(helpText),
      renderTable("Groups", ["Group", getRowTitle(recipe), ...planets.map(capitalize)], rows),
    )
  );
}

/** @param {Study} study */
function renderDataCard({ data, data_fingerprint, earlier_attempts, release, recipe }) {
  return renderCard(
    "The data",
    renderDefinitionList([
      ["File", data.file?.name],
      [getRowTitle(recipe), formatCount(data.rows)],
      ["Rows left out", formatDroppedRows(data)],
      ["Born", data.years.join(" to ")],
      ["Earlier attempts", earlier_attempts],
      ["Fingerprint", h("code", {}, data_fingerprint)],
      ["Release", formatRelease(release)],
    ]),
  );
}
