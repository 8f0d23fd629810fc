// Forecasts when the event will happen for one birth.

import { fetchJson, fetchModels } from "../api.js";
import { h, renderCard, renderEmptyState, renderHeading, setChildren } from "../dom.js";
import { isEventVersion } from "../format.js";
import { readFormValues, renderField, renderForm, renderInput, renderOption } from "../forms.js";
import { FIELD_LABELS } from "../messages.js";
import { LatestScope } from "../scope.js";
import { createInputs, persistFormValues, showInputError } from "../views/inputs.js";
import { loadSelectedVersion } from "../views/version-picker.js";
import { renderForecast } from "./result.js";

const DEFAULT_YEAR_COUNT = 5;
const PERIODS = ["day", "week", "month", "year"];

/** @param {string[]} routeParams @param {AbortSignal} signal */
export async function renderForecastView(routeParams, signal) {
  const models = (await fetchModels()).filter(({ versions }) => versions.some(isEventVersion));
  const title = renderHeading("Forecast", "When is the event likely for one person, with and without the chart?");
  if (!models.length) {
    return [title, renderEmptyState("A forecast needs a model of events. Train one on the sample of weddings.")];
  }
  const selection = await loadSelectedVersion("forecast", title, models, routeParams, signal);
  if (!selection.version) return selection.header;

  const { header, version, target, checkLiveVersion } = selection;
  if (!isEventVersion(version))
    return [header, renderEmptyState("This version was not trained on events, so it cannot forecast.")];
  const inputs = createInputs(version, { hasEventDate: false });
  const year = new Date().getFullYear();
  const startInput = renderInput("start", { type: "date", required: true, value: `${year}-01-01` });
  const lastYear = year + DEFAULT_YEAR_COUNT - 1;
  const endInput = renderInput("end", { type: "date", required: true, value: `${lastYear}-12-31` });
  const entryInput = renderInput("observed_from", { type: "date" });
  const hasEntry = version.time_features?.includes("years_observed");
  const entryHelp = `When this person's observation began, as in the training file. Left empty, it is “${FIELD_LABELS.start}”.`;
  const periodOptions = PERIODS.map((period) => renderOption(period, period, period === "month"));
  const periodSelect = h("select", { name: "period" }, periodOptions);
  const rangeFields = h(
    "div",
    { class: "fields pairs" },
    renderField(FIELD_LABELS.start, startInput),
    renderField(FIELD_LABELS.end, endInput),
    renderField("One point for each", periodSelect),
    hasEntry && renderField(FIELD_LABELS.observed_from, entryInput, entryHelp),
  );
  const result = h("div", { class: "stack" });
  const requestScope = new LatestScope();

  const form = renderForm("Forecast", h("div", { class: "columns" }, inputs.fields, rangeFields), async (form) => {
    const request = { ...target, ...inputs.buildRequest(form) };
    const chartRequest = { ...target, ...inputs.buildChartRequest?.(form) };
    const births = request.births?.map((birth) => ({ ...birth, observed_from: entryInput.value || undefined }));
    const context = { version, birthDate: readFormValues(form).date, request, chartRequest };
    const body = { ...request, births, start: startInput.value, end: endInput.value, period: periodSelect.value };
    checkLiveVersion();
    await requestScope
      .run(
        () => fetchJson("forecast", { body }),
        (forecast) => {
          setChildren(result, renderForecast(forecast, context));
          result.querySelector("h2")?.focus({ preventScroll: true });
          result.scrollIntoView({ block: "start" });
        },
      )
      .catch((error) => showInputError(form, inputs, error));
  });
  persistFormValues(form);
  form.addEventListener("input", () => {
    requestScope.start();
    setChildren(result);
  });
  return [header, renderCard("Birth and dates", form), result];
}
