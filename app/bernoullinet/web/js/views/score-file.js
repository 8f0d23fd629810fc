// Scores a file with a version and downloads the result.

import { buildFormData, sendRequest } from "../api.js";
import { BYTE_ORDER_MARK, downloadBlob, h, renderCard, renderWarnings } from "../dom.js";
import { formatCount, formatQuantity } from "../format.js";
import { renderFileForm } from "./file-form.js";
import { buildVersionWarnings, describeThreshold } from "./prediction-result.js";

/** @param {PredictionTarget} target @param {ValidVersion} version */
export function renderScoreFileCard(target, version) {
  const form = renderFileForm({
    schema: "PredictForm",
    title: "Drop a file to score, or choose one",
    hint: "It comes back as CSV, with a probability and a label on each row.",
    async sendFile(file, settings) {
      const thresholdText = describeThreshold(target.threshold, version);
      const body = buildFormData(file, { ...settings, ...target });
      const response = await sendRequest("predict", { body, headers: { Accept: "text/csv" } });
      const filename = `${file.name.replace(/\.\w+$/, "")}-scored.csv`;
      // The server keeps a CSV file's own conventions. Any other format needs a byte-order mark to open in Excel.
      const bytes = await response.arrayBuffer();
      const hasByteOrderMark = new Uint8Array(bytes)[0] === 0xef;
      const prefix = hasByteOrderMark || /\.(csv|tsv|txt)$/i.test(file.name) ? "" : BYTE_ORDER_MARK;
      const warnings = [...buildRowWarnings(response.headers), ...buildVersionWarnings(version)];
      return () => {
        downloadBlob(new Blob([prefix, bytes], { type: "text/csv" }), filename);
        return [
          h("p", {}, `Downloaded ${filename}, scored by version ${target.version}${thresholdText}.`),
          renderWarnings("Cautions", warnings),
        ];
      };
    },
  });
  return renderCard("Score a file", form);
}

/** @param {Headers} headers */
function buildRowWarnings(headers) {
  const droppedCount = Number(headers.get("BernoulliNet-Dropped"));
  const unusualCount = Number(headers.get("BernoulliNet-Unusual"));
  const doubtfulCount = Number(headers.get("BernoulliNet-Doubtful-Times"));
  const unusualRows = headers.get("BernoulliNet-Unusual-Rows")?.split(",").slice(0, 10).join(", ");
  return [
    droppedCount > 0 && `Rows left out: ${formatCount(droppedCount)}.`,
    doubtfulCount > 0 &&
      `Times in doubt: ${formatQuantity(doubtfulCount, "birth")}. Add a zone or a UTC offset for them to the file.`,
    unusualCount > 0 &&
      `Unlike the training rows: ${formatQuantity(unusualCount, "row")}, starting with ${unusualRows}.`,
  ];
}
