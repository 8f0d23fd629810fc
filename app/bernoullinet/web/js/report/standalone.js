// The entry point of the standalone report. `reports/html.py` inlines this code and its data.

import { expandCollapsibles, renderHeading, renderHelpText, setChildren } from "../dom.js";
import { renderModelReport } from "./model.js";
import { renderStudyReport } from "./study.js";

/** @type {{title: string, release: string, model?: ValidVersion, study?: Study}} */
const { title, release, model, study } = JSON.parse(document.getElementById("data")?.textContent ?? "");

setChildren(
  /** @type {HTMLElement} */ (document.querySelector("main")),
  renderHeading(title),
  model && renderModelReport(model),
  study && renderStudyReport(study),
  renderHelpText(`Written by BernoulliNet ${release}.`),
);
if (window === top) expandCollapsibles(); // in a notebook's iframe they stay collapsed, to keep the report short
addEventListener("beforeprint", expandCollapsibles);
