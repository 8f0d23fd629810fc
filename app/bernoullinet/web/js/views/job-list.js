// An auto-refreshing list of all queued and running jobs, followed by the latest finished jobs.

import { extractProblem, fetchJson, isJobFinished, sendRequest } from "../api.js";
import { h, renderBadge, renderCard, setChildren } from "../dom.js";
import { capitalize, formatLocalTimestamp } from "../format.js";
import { confirmAction, renderActionButton, renderErrorBanner } from "../forms.js";
import { pollWhileVisible } from "../navigation.js";
import { LatestScope } from "../scope.js";

const POLL_INTERVAL_MILLISECONDS = 2000;
const [INITIAL_JOB_LIMIT, JOB_LIMIT_INCREMENT, MAX_JOB_LIMIT] = [5, 20, 1000];

/** @param {AbortSignal} signal */
export async function renderJobList(signal) {
  const [list, errorBanner] = [h("ul", { class: "jobs" }), renderErrorBanner()];
  const actionBanner = renderErrorBanner(); // a refresh clears only `errorBanner`
  const refreshScope = new LatestScope();
  let limit = INITIAL_JOB_LIMIT;
  let renderedStateKey = "";
  const showOlderButton = renderActionButton("Show older jobs", errorBanner, showOlderJobs, { class: "small" });
  const element = renderCard("Jobs", list, errorBanner, actionBanner, h("div", { class: "actions" }, showOlderButton));

  function showOlderJobs() {
    limit = Math.min(limit + JOB_LIMIT_INCREMENT, MAX_JOB_LIMIT - 1);
    return refreshJobs();
  }

  /** @param {Job} job */
  async function deleteJob(job) {
    const consequence =
      job.kind === "study"
        ? "The study's result is removed for good."
        : "Its record is removed for good. Any version that it made is kept.";
    if (!(await confirmAction("Delete this job?", consequence, "Delete"))) return;
    await sendRequest(`jobs/${job.id}`, { method: "DELETE" });
    await refreshJobs();
  }

  function refreshJobs() {
    return refreshScope.run(fetchJobs, showJobs);
  }

  async function fetchJobs() {
    /** @type {Job[]} */
    const unfinishedJobs = await fetchJson(`jobs?state=queued&state=running&limit=${MAX_JOB_LIMIT}`);
    /** @type {Job[]} */
    const latestJobs = await fetchJson(`jobs?limit=${limit + 1}`);
    return { unfinishedJobs, latestJobs };
  }

  /** @param {{unfinishedJobs: Job[], latestJobs: Job[]}} response */
  function showJobs({ unfinishedJobs, latestJobs }) {
    const jobsById = new Map([...unfinishedJobs, ...latestJobs.slice(0, limit)].map((job) => [job.id, job]));
    const jobs = [...jobsById.values()].sort((a, b) => Number(isJobFinished(a)) - Number(isJobFinished(b)));
    element.hidden = !jobs.length;
    showOlderButton.hidden = latestJobs.length <= limit;
    setChildren(errorBanner);
    const stateKey = jobs.map(({ id, state }) => id + state).join();
    // A needless re-render would lose the focus.
    if (stateKey !== renderedStateKey)
      setChildren(
        list,
        jobs.map((job) => renderJobItem(job, actionBanner, deleteJob)),
      );
    renderedStateKey = stateKey;
  }

  // A failure to load the list must not block the rest of the view.
  const refreshOrShowError = () =>
    refreshJobs().catch((error) => setChildren(errorBanner, extractProblem(error).detail));
  await refreshOrShowError();
  pollWhileVisible(refreshOrShowError, POLL_INTERVAL_MILLISECONDS, signal);
  return element;
}

/** @param {Job} job @param {HTMLElement} errorBanner @param {(job: Job) => Promise<void>} deleteJob */
function renderJobItem(job, errorBanner, deleteJob) {
  const name = job.version ? `${job.model}, version ${job.version}` : (job.model ?? "A study");
  const stateBadge = renderBadge(capitalize(job.state), isJobFinished(job) ? job.state : "live");
  return h(
    "li",
    {},
    h("a", { href: `#/jobs/${job.id}` }, name),
    h("time", {}, formatLocalTimestamp(job.created)),
    stateBadge,
    isJobFinished(job) &&
      renderActionButton("Delete", errorBanner, () => deleteJob(job), {
        class: "small danger",
        "aria-label": `Delete the job: ${name}, ${formatLocalTimestamp(job.created)}`,
      }),
  );
}
