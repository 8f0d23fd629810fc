// A version's report, with its action buttons.

import { fetchModel, fetchVersion, sendRequest } from "../api.js";
import { downloadResponse, h, renderBadge, renderHeading, renderWarnings } from "../dom.js";
import { isEventVersion } from "../format.js";
import { renderActionButton, renderErrorBanner } from "../forms.js";
import { renderMessage } from "../messages.js";
import { isNewReport } from "../navigation.js";
import { renderModelReport } from "../report/model.js";

/** @param {string[]} routeParams */
export async function renderReportView([name, versionParam]) {
  const [model, version] = await Promise.all([fetchModel(name), fetchVersion(name, Number(versionParam))]);
  const isLive = model?.live === version.version;
  const canForecast = isEventVersion(version);
  const errorBanner = renderErrorBanner();
  const downloadReport = async () =>
    downloadResponse(
      await sendRequest(`models/${name}/versions/${versionParam}/report`),
      `${name}-${versionParam}.html`,
    );
  const actions = h(
    "div",
    { class: "actions" },
    h("a", { class: "button", href: "#/models" }, "All versions"),
    !version.report.survival &&
      h("a", { class: "button", href: `#/evaluate/${name}/${versionParam}` }, "Test on new rows"),
    renderActionButton("Download the report", errorBanner, downloadReport),
    !version.report.survival &&
      h(
        "a",
        { class: `button ${canForecast ? "" : "primary"}`, href: `#/predict/${name}/${versionParam}` },
        "Try a prediction",
      ),
    canForecast && h("a", { class: "button primary", href: `#/forecast/${name}/${versionParam}` }, "See a timeline"),
  );
  const title = renderHeading(
    `${name}, version ${versionParam}`,
    renderBadge(isLive ? "Live" : "Not live", isLive ? "live" : ""),
  );
  const notice = isLive
    ? isNewReport() && `Version ${versionParam} is now live: it answers every prediction for ${name}.`
    : version.held_back && renderMessage(`This version did not go live: ${version.held_back}.`);
  return [
    h("div", { class: "titled" }, title, actions),
    errorBanner,
    renderWarnings("Activation", [notice]),
    renderModelReport(version),
  ];
}
