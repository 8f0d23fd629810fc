// Differences from the live version that affect the request format or the meaning of a prediction.

import { describeOutcome, formatList, getLabelColumn, quoteValue } from "../format.js";

/** @param {ValidVersion} version @param {ValidVersion} liveVersion */
export function describeLabelDifference(version, liveVersion) {
  const [column, liveColumn] = [getLabelColumn(version), getLabelColumn(liveVersion)];
  const isOtherColumn = column && liveColumn && column !== liveColumn;
  if (!isOtherColumn && isJsonEqual(version.labels, liveVersion.labels)) return undefined;
  if (isOtherColumn || !isJsonEqual(version.labels[1], liveVersion.labels[1])) {
    return `It gives the probability of ${describeOutcome(version)}, and the live version that of ${describeOutcome(liveVersion)}.`;
  }
  return `Its label for no is ${quoteValue(version.labels[0])}, and the live version's is ${quoteValue(liveVersion.labels[0])}.`;
}

/** @param {ValidVersion} version @param {ValidVersion} liveVersion */
export function describeInputDifference(version, liveVersion) {
  if (!version.recipe !== !liveVersion.recipe) {
    return version.recipe
      ? "It takes births, and the live version columns."
      : "It takes columns, and the live version births.";
  }
  if (version.recipe && liveVersion.recipe) {
    const [versionEntries, liveEntries] = [
      new Map(Object.entries(version.recipe)),
      new Map(Object.entries(liveVersion.recipe)),
    ];
    const changedKeys = [...versionEntries.keys()].filter(
      (key) => !isJsonEqual(versionEntries.get(key), liveEntries.get(key)),
    );
    if (changedKeys.length) return `Its chart recipe differs in ${formatList(changedKeys)}.`;
  }
  const [versionEntries, liveEntries] = [version, liveVersion].map(
    ({ inputs }) => new Map(inputs.map((input) => [input.name, input])),
  );
  const sharedNames = [...versionEntries.keys()].filter((name) => liveEntries.has(name));
  const getEncoding = (/** @type {ModelInput | undefined} */ input) => [input?.kind, input?.categories];
  /** @type {[string, string[]][]} */
  const changes = [
    ["It also needs", [...versionEntries.keys()].filter((name) => !liveEntries.has(name))],
    ["It does not take", [...liveEntries.keys()].filter((name) => !versionEntries.has(name))],
    [
      "It has another kind or other categories for",
      sharedNames.filter(
        (name) => !isJsonEqual(getEncoding(versionEntries.get(name)), getEncoding(liveEntries.get(name))),
      ),
    ],
  ];
  const sentences = changes.flatMap(([prefix, names]) =>
    names.length ? `${prefix} ${formatList(names.map(quoteValue))}.` : [],
  );
  if (sentences.length) return sentences.join(" ");
  return isJsonEqual([...versionEntries.keys()], [...liveEntries.keys()])
    ? undefined
    : "It takes the same columns in another order.";
}

/** @param {unknown} a @param {unknown} b */
function isJsonEqual(a, b) {
  return JSON.stringify(a) === JSON.stringify(b);
}
