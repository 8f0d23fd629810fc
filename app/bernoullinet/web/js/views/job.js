// A job's progress. The URL hash contains the job id, so the view survives a reload.

import { extractProblem, fetchJson, isJobFinished, sendRequest, streamJobEvents } from "../api.js";
import { activateView, downloadResponse, h, renderCard, renderHeading, setChildren } from "../dom.js";
import { formatCount, formatDuration } from "../format.js";
import { confirmAction, renderActionButton, renderErrorBanner } from "../forms.js";
import { renderMessage } from "../messages.js";
import { openNewReport } from "../navigation.js";
import { buildLossPlotSpec, LinePlot } from "../plots.js";
import { renderStudyReport } from "../report/study.js";
import { hasSubmission } from "./job-form.js";

/** @type {Record<string, string>} */
const STAGE_LABELS = {
  training: "Training",
  refining: "Trying a larger network",
  refitting: "Training again, on all the rows",
  screening: "Choosing the chart's features",
  distilling: "Making one network of the many",
  search: "Trying the settings in the search",
  folds: "Cross-validating",
  evidence: "Testing what the chart adds",
  simulation: "Checking the test on simulated labels",
};

/** @param {string[]} routeParams @param {AbortSignal} signal */
export async function renderJobView([id], signal) {
  /** @type {Job} */
  const job = await fetchJson(`jobs/${id}`);
  if (signal.aborted) return null;
  if (isJobFinished(job)) return showJobResult(job);

  const [stage, detail] = [h("strong", { role: "status" }), h("span", { class: "help" })];
  const [progressBar, errorBanner] = [h("progress", { "aria-label": "Epochs finished" }), renderErrorBanner()];
  const cancelButton = renderActionButton("Cancel the job", errorBanner, async () => {
    const warning = "Its work so far is lost, and so is the server's copy of the data.";
    if (await confirmAction("Cancel this job?", warning, "Cancel it", "Let it run"))
      await sendRequest(`jobs/${id}/cancel`, { method: "POST" });
  });
  const plot = new LinePlot("The loss by epoch", buildLossPlotSpec([], []), 320);
  const view = h(
    "div",
    { class: "stack" },
    renderHeading(
      job.model ? `Training ${job.model}` : "Studying the births",
      "The job runs on the server. You can close this page and come back to it.",
    ),
    h(
      "section",
      { class: "card" },
      h("div", { class: "progress" }, h("p", {}, stage, detail), cancelButton),
      progressBar,
      errorBanner,
    ),
    job.model && renderCard("Loss", plot.element),
  );

  /** @param {Job} job */
  function updateProgress(job) {
    const { epoch, epochs, stage: stageName, seconds_left } = job.progress;
    const title = describeStage(job);
    if (stage.textContent !== title) setChildren(stage, title);
    const epochText = stageName === "training" && `Epoch ${formatCount(epoch)} of up to ${formatCount(epochs)}. `;
    setChildren(detail, epochText, seconds_left != null && `Up to ${formatDuration(seconds_left)} left in this step.`);
    if (stageName === "training") progressBar.value = epoch / epochs;
    else progressBar.removeAttribute("value");
  }

  async function followJobEvents() {
    /** @type {[NullableNumber[], NullableNumber[]]} */
    const [training, validation] = [[], []];
    for await (const event of streamJobEvents(id, signal)) {
      if (signal.aborted) return;
      if (!event) {
        setChildren(detail, "Reconnecting…");
        continue;
      }
      for (const [epoch, ...losses] of event.losses) [training[epoch - 1], validation[epoch - 1]] = losses;
      if (event.losses.length) plot.draw(buildLossPlotSpec(training, validation));
      if (isJobFinished(event)) {
        setChildren(view, showJobResult(event));
        if (!signal.aborted) activateView(view);
      } else updateProgress(event);
    }
  }

  updateProgress(job);
  followJobEvents().catch((error) => setChildren(errorBanner, extractProblem(error).detail));
  return view;
}

/** @param {Job} job */
function describeStage({ kind, state, progress: { stage, epoch } }) {
  if (state === "queued") return "Waiting for a worker";
  if (kind === "study") return "Counting, and drawing the controls";
  return STAGE_LABELS[stage?.split("-")[0] ?? ""] ?? (epoch ? "Testing the model and its features" : "Getting ready");
}

/**
 * Redirect a successful training job to its version's report. Render any other result at the job's URL.
 * @param {Job} job
 */
function showJobResult(job) {
  if (job.result) return renderStudyResult(job.id, job.result);
  if (job.model && job.version) {
    openNewReport(job.model, job.version);
    return null;
  }
  const title = `${job.model ? "Training" : "The study"} ${job.state === "failed" ? "failed" : "was cancelled"}`;
  return [
    renderHeading(title, job.model && `${job.model} got no new version.`),
    job.error && h("div", { class: "fault banner" }, h("p", {}, renderMessage(job.error))),
    h("div", { class: "actions" }, renderBackLink(job.id, "primary")),
  ];
}

/** @param {string} id @param {Study} study */
function renderStudyResult(id, study) {
  const errorBanner = renderErrorBanner();
  const downloadReport = async () => downloadResponse(await sendRequest(`jobs/${id}/report`), "study.html");
  const actions = h(
    "div",
    { class: "actions" },
    renderBackLink(id),
    renderActionButton("Download the report", errorBanner, downloadReport),
  );
  return [
    h("div", { class: "titled" }, renderHeading("A study against chance"), actions),
    errorBanner,
    renderStudyReport(study),
  ];
}

/** @param {string} id */
function renderBackLink(id, variant = "") {
  const href = hasSubmission(id) ? `#/train/${id}` : "#/train";
  return h(
    "a",
    { class: `button ${variant}`, href },
    hasSubmission(id) ? "Back to the file and settings" : "Choose a file",
  );
}
