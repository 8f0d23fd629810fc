// The preview's role <select> for each column. Roles are stored only in the settings, which a selection edits.

import { h } from "../dom.js";
import { renderOption } from "../forms.js";

/**
 * Roles that several columns can have, mapped to the setting that lists those columns.
 * @type {Record<string, string>}
 */
const LIST_SETTING_BY_ROLE = { unused: "ignore", category: "categories", angle: "angles", covariate: "covariates" };
const SINGLE_COLUMN_ROLES = ["group", "weight", "split_by", "by"];
const FEATURE_ROLES = ["number", "category", "angle"];
const INPUT_ROLES = [...FEATURE_ROLES, "timestamp", "duration"]; // the last two are detected, and cannot be selected
const BIRTH_SETTING_SUFFIX = "_column";

/** @typedef {import("../settings.js").SettingsPanel} SettingsPanel */

/** Return a column's role, or for a birth column the name of its `*_column` setting. @param {PreviewColumn} column */
export function getRole({ role, note }) {
  return role === "birth" ? `${note}${BIRTH_SETTING_SUFFIX}` : role;
}

/** Return the `recipe` by which the server reads the file, or "" if that is undecided. @param {Preview} preview */
export function getRecipe({ read_as, columns }) {
  if (read_as !== "births") return read_as === "table" ? "none" : "";
  return columns.some((column) => getRole(column) === "event_date_column") ? "event" : "natal";
}

/** @param {string} role */
export function formatRole(role) {
  if (role === "by") return "groups to study";
  if (!role.endsWith(BIRTH_SETTING_SUFFIX)) return role.replace("_", " ");
  const part = role.slice(0, -BIRTH_SETTING_SUFFIX.length).replaceAll("_", " ");
  return /^(event|observed)/.test(part) ? part : `birth ${part}`;
}

/** Whether only one column can have `role`. @param {string} role */
export const isSingleColumnRole = (role) => role !== "number" && !(role in LIST_SETTING_BY_ROLE);

/** @param {SettingsPanel} settings */
function getBirthColumnSettings(settings) {
  return Object.keys(settings.properties).filter((name) => name.endsWith(BIRTH_SETTING_SUFFIX));
}

/** @param {Preview} preview */
function getAvailableRoles({ takes, columns }) {
  if (takes === "study") return ["unused", "by"];
  const covariate = columns.some(({ role }) => role === "birth") ? ["covariate"] : [];
  return ["label", ...FEATURE_ROLES, "unused", "group", "weight", "split_by", ...covariate];
}

/**
 * @param {PreviewColumn} column @param {Preview} preview @param {SettingsPanel} settings
 * @param {string | undefined} chosenRole @param {(role: string) => unknown} onSelect
 */
export function renderRoleSelect(column, preview, settings, chosenRole, onSelect) {
  const currentRole = chosenRole ?? getRole(column);
  const roles = [...getAvailableRoles(preview), ...getBirthColumnSettings(settings)];
  const options = [...new Set([...roles, currentRole])].map((role) =>
    renderOption(role, formatRole(role), role === currentRole),
  );
  const select = h("select", { class: `role ${column.role}`, "aria-label": `Role of ${column.name}` }, options);
  select.addEventListener("change", () => onSelect(select.value));
  return select;
}

/**
 * Build the setting changes that move a column from its current role to `role`. Excludes `label`.
 * @param {PreviewColumn} column @param {string} role @param {Preview} preview @param {SettingsPanel} settings
 */
export function buildRoleSettings({ name, ...column }, role, preview, settings) {
  const { columns, read_as } = preview;
  const getOtherColumns = (/** @type {string} */ setting) =>
    settings.getList(setting).filter((other) => other !== name);
  /** @type {Record<string, string | string[] | null>} */
  const changes = {};
  for (const [listRole, setting] of Object.entries(LIST_SETTING_BY_ROLE)) {
    changes[setting] = listRole === role ? [...getOtherColumns(setting), name] : getOtherColumns(setting);
  }
  for (const setting of [...SINGLE_COLUMN_ROLES, ...getBirthColumnSettings(settings)]) {
    if (setting === role) changes[setting] = name;
    else if (settings.rawValues[setting] === name) changes[setting] = null;
  }
  // Only `columns` can include a numeric column that the server excluded, and it must list all other features too.
  const isAutoExcluded = column.role === "unused" && !settings.getList("ignore").includes(name);
  if (read_as === "births" && (settings.rawValues.columns || FEATURE_ROLES.includes(role))) {
    // Without `recipe`, `columns` would replace the chart.
    changes.recipe = getRecipe(preview);
  }
  if (settings.rawValues.columns || changes.recipe) {
    changes.columns = FEATURE_ROLES.includes(role) ? [...getOtherColumns("columns"), name] : getOtherColumns("columns");
  } else if (role === "number" && isAutoExcluded) {
    changes.columns = [...columns.filter(({ role }) => INPUT_ROLES.includes(role)).map(({ name }) => name), name];
  }
  return changes;
}
