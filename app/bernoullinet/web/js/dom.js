// DOM helpers. Strings always become text nodes, and the Content Security Policy forbids innerHTML.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} [attributes] @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return populateElement(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} [attributes] @param {Child[]} children
 */
export function createSvgElement(tag, attributes = {}, ...children) {
  return populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Replace an element's children, skipping falsy values other than 0.
 * @template {Element} E @param {E} element @param {Child[]} children
 */
export function setChildren(element, ...children) {
  const flatChildren = /** @type {unknown[]} */ (children).flat(Infinity).filter((child) => child || child === 0);
  element.replaceChildren(...flatChildren.map((child) => (child instanceof Node ? child : String(child))));
  return element;
}

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {Child[]} children */
function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : String(value));
  }
  return setChildren(element, children);
}

let idCounter = 0;

export function generateId() {
  return `id-${++idCounter}`;
}

/** Render a view's heading. @param {string} title @param {Child} [subtitle] */
export function renderHeading(title, subtitle) {
  return h("header", { class: "heading" }, h("h1", { tabindex: -1 }, title), subtitle && h("p", {}, subtitle));
}

/** Emulate a page load: set the title, scroll to the top and move the focus. @param {HTMLElement} view */
export function activateView(view) {
  const title = view.querySelector("h1");
  document.title = `${title?.textContent} · BernoulliNet`;
  scrollTo(0, 0);
  /** @type {HTMLElement | null} */ (view.querySelector("[data-focus]") ?? title)?.focus({ preventScroll: true });
}

/** @param {string} title @param {Child[]} children */
export function renderCard(title, ...children) {
  return h("section", { class: "card" }, h("h2", {}, title), children);
}

/** Render a collapsed section, which is expanded for printing. @param {string} title @param {Child[]} children */
export function renderCollapsible(title, ...children) {
  return h(
    "details",
    { class: "card fold" },
    h("summary", {}, h("h2", {}, title)),
    h("div", { class: "stack" }, children),
  );
}

export function expandCollapsibles() {
  for (const details of document.querySelectorAll("details.fold")) details.setAttribute("open", "");
}

/**
 * Render the truthy `items` as a warning list, or return false if there are none.
 * @param {string} ariaLabel @param {Child[]} items
 */
export function renderWarnings(ariaLabel, items) {
  const listItems = items.filter(Boolean).map((item) => h("li", {}, item));
  return listItems.length > 0 && h("ul", { class: "notes", "aria-label": ariaLabel }, listItems);
}

/** Render name-value pairs, omitting those with no value. @param {[Child, Child][]} pairs */
export function renderDefinitionList(pairs) {
  const nonEmptyPairs = pairs.filter(([, value]) => value || value === 0);
  return h(
    "dl",
    { class: "facts" },
    nonEmptyPairs.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );
}

/** @param {Child[]} children */
export function renderHelpText(...children) {
  return h("p", { class: "help" }, children);
}

/** @param {string} text @param {string} variant */
export function renderBadge(text, variant) {
  return h("span", { class: `badge ${variant}` }, text);
}

/** Render an empty state that links to the train view. @param {string} text */
export function renderEmptyState(text) {
  const trainLink = h("a", { class: "button primary", href: "#/train" }, "Train a model");
  return h("div", { class: "card empty" }, h("p", {}, text), trainLink);
}

/** Wrap wide content in a keyboard-scrollable container. @param {string} ariaLabel @param {Child} content */
export function renderScrollContainer(ariaLabel, content) {
  return h("div", { class: "scroller", tabindex: 0, role: "group", "aria-label": ariaLabel }, content);
}

/**
 * Render a table. The first cell of each row is its header.
 * @param {string} ariaLabel @param {Child[]} headers @param {Child[][]} rows
 */
export function renderTable(ariaLabel, headers, rows) {
  const headerCells = headers.map((cell) => (cell ? h("th", { scope: "col" }, cell) : h("td")));
  const bodyRows = rows.map(([first, ...rest]) =>
    h("tr", {}, h("th", { scope: "row" }, first), ...rest.map((cell) => h("td", {}, cell))),
  );
  return renderScrollContainer(
    ariaLabel,
    h("table", {}, h("thead", {}, h("tr", {}, headerCells)), h("tbody", {}, bodyRows)),
  );
}

/** Download a response body as a file. @param {Response} response @param {string} filename */
export async function downloadResponse(response, filename) {
  downloadBlob(await response.blob(), filename);
}

/** @param {Blob} blob @param {string} filename */
export function downloadBlob(blob, filename) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Excel reads a CSV file as UTF-8 only if it starts with this. */
export const BYTE_ORDER_MARK = "\uFEFF";

/** Download CSV. Text that a spreadsheet would run as a formula is escaped. @param {Label[][]} rows @param {string} filename */
export function downloadCsv(rows, filename) {
  const formatCell = (/** @type {Label} */ cell) =>
    typeof cell === "string" ? `"${cell.replace(/^(?=\s*[-+=@])/, "'").replaceAll('"', '""')}"` : cell;
  const lines = rows.map((row) => `${row.map(formatCell).join()}\r\n`);
  downloadBlob(new Blob([BYTE_ORDER_MARK, ...lines], { type: "text/csv" }), filename);
}
