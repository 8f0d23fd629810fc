// A comparison table of each model's versions, with their actions.

import { extractProblem, fetchModel, fetchModels, sendRequest } from "../api.js";
import { downloadResponse, h, renderBadge, renderEmptyState, renderHeading, renderTable, setChildren } from "../dom.js";
import {
  capitalize,
  describeInputs,
  describeOutcome,
  formatCount,
  formatFixed,
  formatInterval,
  formatLocalTimestamp,
  formatQuantity,
  isEventVersion,
  renderVerdictBadge,
} from "../format.js";
import { confirmAction, renderActionButton, renderErrorBanner } from "../forms.js";
import { renderMessage } from "../messages.js";
import { addRefreshListener, buildReportHash } from "../navigation.js";
import { LatestScope } from "../scope.js";
import { describeInputDifference, describeLabelDifference } from "./version-diff.js";

const [INITIAL_VERSION_LIMIT, MAX_VERSION_LIMIT] = [6, 1000];

/** @type {[string, (version: ValidVersion, live?: ValidVersion) => Child][]} */
const COMPARISON_ROWS = [
  [
    "Held back",
    ({ held_back }) => held_back && h("p", { class: "reason" }, renderMessage(`${capitalize(held_back)}.`)),
  ],
  [
    "Predicts",
    (version, live) => [
      capitalize(describeOutcome(version)),
      renderDifference(live && describeLabelDifference(version, live)),
    ],
  ],
  [
    "Takes",
    (version, live) => [
      capitalize(describeInputs(version)),
      renderDifference(live && describeInputDifference(version, live)),
    ],
  ],
  [
    "Verdict",
    ({ report: { evidence } }) => evidence && evidence.verdict !== "not_tested" && renderVerdictBadge(evidence.verdict),
  ],
  [
    "AUC",
    ({ report: { test } }) =>
      test && [h("b", {}, formatFixed(test.auc)), h("small", {}, ` ${formatInterval(test.auc_interval)}`)],
  ],
  [
    "Baseline AUC",
    ({ report: { evidence, survival } }) =>
      !survival &&
      evidence?.baseline_auc != null && [
        formatFixed(evidence.baseline_auc),
        evidence.combined_auc != null && h("small", {}, ` ${formatFixed(evidence.combined_auc)} with the chart`),
      ],
  ],
  [
    "Log-loss",
    ({ report: { test, base_rate } }) =>
      test && [formatFixed(test.log_loss), h("small", {}, ` base rate ${formatFixed(base_rate?.log_loss)}`)],
  ],
  ["Layers", ({ dims }) => dims.join(" → ")],
  ["Training rows", ({ report }) => report.rows && formatCount(report.population?.rows ?? report.rows.train)],
  ["Made", ({ created }) => formatLocalTimestamp(created)],
];

/** @param {string | undefined} description */
const renderDifference = (description) => description && h("p", { class: "differs" }, description);

/** @param {string[]} _ @param {AbortSignal} signal */
export async function renderModelsView(_, signal) {
  const list = h("div", { class: "stack" });
  const statusMessage = h("p", { class: "help", role: "status", tabindex: -1 });
  /** @type {Map<string, ModelCard>} */
  let cards = new Map();

  const refreshScope = new LatestScope();
  const refreshModels = () => refreshScope.run(fetchModels, showModels);

  /** @param {Model[]} models */
  async function showModels(models) {
    const previousNames = [...cards.keys()].join();
    cards = new Map(models.map(({ name }) => [name, cards.get(name) ?? new ModelCard(name, handleModelDeleted)]));
    await Promise.all(models.map((model) => cards.get(model.name)?.updateIfChanged(model)));
    if (!models.length) setChildren(list, renderEmptyState("There are no models yet."));
    else if ([...cards.keys()].join() !== previousNames)
      setChildren(
        list,
        [...cards.values()].map(({ element }) => element),
      );
  }

  /** @param {string} name */
  async function handleModelDeleted(name) {
    await refreshModels();
    setChildren(statusMessage, `The model ${name} is gone.`).focus();
  }

  await refreshModels();
  addRefreshListener(
    () =>
      refreshModels().then(
        () => setChildren(statusMessage),
        (error) => setChildren(statusMessage, extractProblem(error).detail),
      ),
    signal,
  );
  const subtitle = "The live version answers predictions. Open a version to read its report.";
  const trainLink = h("a", { class: "button", href: "#/train" }, "Train a model, or add a downloaded one");
  return [h("div", { class: "titled" }, renderHeading("Models", subtitle), trainLink), statusMessage, list];
}

/** Another client may have changed the model, so each change refetches it before and after the request. */
class ModelCard {
  errorBanner = renderErrorBanner();
  status = h("p", { class: "help", role: "status" });
  links = h("div", { class: "actions" });
  body = h("div");
  showOlderButton = renderActionButton("Show older versions", this.errorBanner, () => this.showOlderVersions(), {
    class: "small",
  });
  limit = INITIAL_VERSION_LIMIT;
  /** @type {Model | undefined} */
  displayedModel;

  /** @param {string} name @param {(name: string) => Promise<void>} onDeleted */
  constructor(name, onDeleted) {
    this.name = name;
    this.onDeleted = onDeleted;
    this.title = h("h2", { tabindex: -1 }, name);
    const deleteButton = renderActionButton("Delete the model", this.errorBanner, () => this.deleteModel(), {
      class: "small danger",
    });
    const header = h("header", {}, this.title, this.status, this.links);
    this.element = h(
      "section",
      { class: "card versions", "aria-label": name },
      header,
      this.errorBanner,
      this.body,
      h("div", { class: "actions" }, this.showOlderButton, deleteButton),
    );
  }

  loadModel() {
    return fetchModel(this.name, { limit: this.limit, reports: true });
  }

  /** Refetch and re-render the model if its state has changed. @param {Model} listedModel */
  async updateIfChanged(listedModel) {
    if (!this.displayedModel || getStateKey(listedModel) !== getStateKey(this.displayedModel))
      this.showModel((await this.loadModel()) ?? { ...listedModel, versions: [] });
  }

  async showOlderVersions() {
    this.limit = Math.min(2 * this.limit, MAX_VERSION_LIMIT);
    const model = await this.loadModel();
    return model ? this.showModel(model) : this.onDeleted(this.name);
  }

  /** @param {Model} model */
  showModel(model) {
    this.showOlderButton.hidden = model.versions.length >= Math.min(model.total, MAX_VERSION_LIMIT);
    this.displayedModel = model;
    // The live version comes first, where a narrow screen shows it.
    const versions = model.versions
      .toReversed()
      .sort((a, b) => Number(b.version === model.live) - Number(a.version === model.live));
    const live = findValidVersion(model, model.live);
    /** @type {(text: string, view: string) => HTMLElement} */
    const renderLink = (text, view) => h("a", { class: "button small", href: `#/${view}/${this.name}` }, text);
    setChildren(
      this.links,
      !live?.report.survival && renderLink("Predict", "predict"),
      live && isEventVersion(live) && renderLink("See a timeline", "forecast"),
    );
    const headers = versions.map(({ version, error }) => [
      h("a", { href: buildReportHash(this.name, version) }, `Version ${version}`),
      version === model.live && [" ", renderBadge("Live", "live")],
      error && h("p", { class: "fault" }, error),
    ]);
    const rows = COMPARISON_ROWS.flatMap(([title, renderCell]) => {
      const cells = versions.map((version) => version.error === undefined && renderCell(version, live));
      return cells.some(Boolean) ? [[title, ...cells.map((cell) => cell || "–")]] : [];
    });
    const actions = ["Actions", ...versions.map((version) => this.renderActions(model, version))];
    setChildren(this.status);
    setChildren(this.errorBanner, model.error);
    setChildren(this.body, renderTable(`Versions of ${this.name}`, ["", ...headers], [...rows, actions]));
  }

  /** @param {Model} model @param {Version} version */
  renderActions(model, { version, error }) {
    /** @type {(text: string, action: () => Promise<unknown>, variant?: string) => HTMLElement} */
    const renderButton = (text, action, variant = "") =>
      renderActionButton(text, this.errorBanner, action, {
        class: `small ${variant}`,
        "aria-label": `${text}: version ${version}`,
      });
    /** @type {(route: string, extension: string) => () => Promise<void>} */
    const createDownloadAction = (route, extension) => async () =>
      downloadResponse(
        await sendRequest(`models/${this.name}/versions/${version}/${route}`),
        `${this.name}-${version}.${extension}`,
      );
    const isLive = version === model.live;
    const promoteText = version < (model.live ?? 0) ? "Roll back" : "Promote";
    return h(
      "div",
      { class: "actions" },
      !error && [
        renderButton("Download", createDownloadAction("file", "safetensors")),
        renderButton("ONNX", createDownloadAction("onnx", "onnx")),
      ],
      !error && !isLive && renderButton(promoteText, () => this.promoteVersion(model, version, promoteText), "primary"),
      (!isLive || model.total === 1) && renderButton("Delete", () => this.deleteVersion(model, version), "danger"),
    );
  }

  /** @param {Model} model @param {number} version @param {string} confirmText */
  async promoteVersion(model, version, confirmText) {
    const [candidate, live] = [findValidVersion(model, version), findValidVersion(model, model.live)];
    const changes =
      candidate && live
        ? [describeLabelDifference(candidate, live), describeInputDifference(candidate, live)].filter(Boolean)
        : [];
    if (changes.length) changes.push("Programs that use this model may fail, or misread its answers.");
    if (candidate?.held_back) changes.unshift(`It was held back: ${candidate.held_back}.`);
    if (
      changes.length &&
      !(await confirmAction(`Make version ${version} live?`, renderMessage(changes.join(" ")), confirmText, "Leave it"))
    )
      return;
    await this.applyChange(model, "/live", { method: "PUT", body: { version } }, `Version ${version} is now live.`);
  }

  /** @param {Model} model @param {number} version */
  async deleteVersion(model, version) {
    const lastVersionWarning = model.total === 1 ? " It is the only version, so the model will no longer answer." : "";
    const warning = `Its file and its report are removed for good.${lastVersionWarning}`;
    if (!(await confirmAction(`Delete version ${version} of ${this.name}?`, warning, "Delete"))) return;
    await this.applyChange(
      model,
      `/versions/${version}${model.live ? `?live=${model.live}` : ""}`,
      { method: "DELETE" },
      `Version ${version} was deleted.`,
    );
  }

  async deleteModel() {
    const model = this.displayedModel;
    if (!model) return;
    const warning = `Its ${formatQuantity(model.total, "version")} and its jobs are removed for good, and it will no longer answer.`;
    if (await confirmAction(`Delete the model ${this.name}?`, warning, "Delete"))
      await this.applyChange(model, "", { method: "DELETE" }, "");
  }

  /**
   * Send `request` only if the server's model still matches `displayedModel`, then show the server's state.
   * @param {Model} displayedModel @param {string} path @param {Parameters<typeof sendRequest>[1]} request
   * @param {string} successMessage
   */
  async applyChange(displayedModel, path, request, successMessage) {
    let model = await this.loadModel();
    const isUpToDate = model !== null && getStateKey(model) === getStateKey(displayedModel);
    if (isUpToDate) {
      await sendRequest(`models/${this.name}${path}`, request);
      model = await this.loadModel();
    }
    if (!model) return this.onDeleted(this.name);
    this.showModel(model);
    if (isUpToDate) setChildren(this.status, successMessage);
    else
      setChildren(
        this.errorBanner,
        "Nothing was changed, because this page was out of date. It now shows what the server has.",
      );
    this.title.focus();
  }
}

/** Version numbers are never reused, so every change to a model changes this key. @param {Model} model */
function getStateKey({ live, error, total, versions }) {
  return JSON.stringify([live, error, total, versions.at(-1)?.version]);
}

/** @param {Model} model @param {number | null} versionNumber */
function findValidVersion({ versions }, versionNumber) {
  const match = versions.find(({ version }) => version === versionNumber);
  return match?.error === undefined ? match : undefined;
}
