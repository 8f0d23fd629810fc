// The default view: file selection and the job list.

import { sendRequest } from "../api.js";
import { h, renderHeading, setChildren } from "../dom.js";
import { renderActionButton, renderDropZone, renderErrorBanner } from "../forms.js";
import { addReconnectListener } from "../navigation.js";
import { LatestScope } from "../scope.js";
import { isModelFile, renderImportForm } from "./import.js";
import { JobForm, restoreJobForm } from "./job-form.js";
import { renderJobList } from "./job-list.js";

const SAMPLES = {
  era: [
    "A false lead",
    "The athletes were simply born later. The score is high, and the sky plays no part.",
    "athlete",
  ],
  mars: [
    "A planted effect",
    "Mars rising or culminating makes an athlete likelier. The score is low, but it is the chart's.",
    "athlete",
  ],
  transit: [
    "When will they marry?",
    "Weddings with a planted transit. Train on them, then see one person's timeline.",
    "",
  ],
};
const SUBTITLE =
  "Train a small network on births, or on any table with a yes/no column. For births, the report says whether the " +
  "chart added anything to era, season, place and clock time.";
const DROP_ZONE_HINT =
  "CSV, Excel, Parquet, JSON Lines or Astro-Databank XML; or a model that you downloaded. " +
  "Births need a date, a time, and a town or its coordinates.";

/** @param {string} name */
async function fetchSample(name) {
  return new File([await (await sendRequest(`samples/${name}`)).blob()], `invented-${name}.csv`);
}

/** The selected file's form, which persists across navigation. @type {JobForm | undefined} */
let currentForm;

/** @param {string[]} routeParams An optional job id, whose submitted file is reopened. @param {AbortSignal} signal */
export async function renderTrainView([jobId], signal) {
  const jobList = await renderJobList(signal);
  if (signal.aborted) return null;
  if (jobId) {
    currentForm = restoreJobForm(jobId);
    currentForm?.refreshPreview();
    history.replaceState(null, "", "#/train");
  }
  const [formContainer, errorBanner] = [h("div", {}, currentForm?.form), renderErrorBanner()];
  const fileScope = new LatestScope();
  addReconnectListener(() => currentForm?.refreshPreview(), signal);

  /** @param {File | Promise<File>} source @param {string} [label] The label column, if it is known. */
  function openFile(source, label = "") {
    return fileScope.run(
      async () => ({ file: await source, isModel: await isModelFile(await source) }),
      async ({ file, isModel }) => {
        const previousForm = currentForm;
        currentForm = isModel ? undefined : new JobForm(file, label);
        setChildren(formContainer, currentForm?.form ?? renderImportForm(file));
        if (currentForm) return currentForm.openFile(previousForm);
        formContainer.querySelector("input")?.focus({ preventScroll: true });
        formContainer.scrollIntoView({ block: "nearest" });
      },
    );
  }

  const samples = Object.entries(SAMPLES).map(([name, [title, description, label]]) => {
    const loadSample = () => openFile(fetchSample(name), label);
    return renderActionButton([h("strong", {}, title), h("span", {}, description)], errorBanner, loadSample, {
      class: "sample",
    });
  });
  return [
    renderHeading("Does the chart predict anything?", SUBTITLE),
    h(
      "div",
      { class: "sources" },
      renderDropZone("Drop a file here, or choose one", DROP_ZONE_HINT, openFile),
      h("section", { class: "samples" }, h("h2", { class: "eyebrow" }, "Or try 3,000 invented births"), samples),
    ),
    errorBanner,
    formContainer,
    jobList,
  ];
}
