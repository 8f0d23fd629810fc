// Code snippets for a prediction request. They read the API key from the environment and never contain it.

import { h, renderHelpText, renderScrollContainer, setChildren } from "./dom.js";
import { renderMessage } from "./messages.js";

/** Single-quote `text` for a POSIX shell, to prevent expansion. @param {string} text */
const quoteForShell = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** @param {object} request */
export function renderSnippets(request) {
  const url = new URL("predict", location.href).href;
  const body = JSON.stringify(request, null, 2).replaceAll("\n", "\n  ");
  const curlLines = [
    `curl ${quoteForShell(url)}`,
    `-H "Authorization: Bearer $BERNOULLINET_API_KEY"`,
    `-H 'Content-Type: application/json'`,
    `-d ${quoteForShell(body)}`,
  ];
  const fetchLines = [
    `const response = await fetch(${JSON.stringify(url)}, {`,
    `  method: "POST",`,
    `  headers: {`,
    "    Authorization: `Bearer ${process.env.BERNOULLINET_API_KEY}`,",
    `    "Content-Type": "application/json",`,
    `  },`,
    `  body: JSON.stringify(${body}),`,
    `});`,
    `const { probabilities, labels } = await response.json();`,
  ];
  const note =
    "Examples stand in for the boxes that still need a value. Put the key in `BERNOULLINET_API_KEY`, and leave out " +
    "`version` to follow the live one. A browser cannot keep a key secret: for a front end of your own, leave out " +
    "the key, and name the model in the server's `public_models` and the front end in `cors_origins`.";
  return [
    h(
      "div",
      { class: "columns" },
      renderSnippet("curl", curlLines.join(" \\\n  ")),
      renderSnippet("fetch", fetchLines.join("\n")),
    ),
    renderHelpText(renderMessage(note)),
  ];
}

/** @param {string} name @param {string} text */
function renderSnippet(name, text) {
  const code = h("pre", {}, text);
  const copyButton = h("button", { type: "button", class: "small" }, `Copy ${name}`);
  copyButton.addEventListener("click", async () => {
    getSelection()?.selectAllChildren(code); // fallback: the clipboard API requires localhost or HTTPS
    if (!navigator.clipboard) return;
    await navigator.clipboard.writeText(text);
    setChildren(copyButton, "Copied");
  });
  return h(
    "div",
    { class: "snippet" },
    h("header", {}, h("h3", {}, name), copyButton),
    renderScrollContainer(name, code),
  );
}
