// Keyboard use: keeps the focus when its element is removed or hidden, and lets arrow keys pass a menu's options.

const FOCUSABLE_SELECTOR = "a[href], button, input, select, summary";

/** Move a lost focus to the element's replacement, or else to its nearest visible ancestor. @param {Element} root */
export function preserveFocus(root) {
  /** @type {HTMLElement[]} The last focused element, followed by its ancestors. */
  let path = [];
  root.addEventListener("focusin", (event) => {
    path = event.composedPath().filter((node) => node instanceof HTMLElement);
  });
  new MutationObserver(() => {
    const [element] = path;
    if (!element || element.checkVisibility()) return;
    if (document.activeElement !== document.body && document.activeElement !== element) return;
    const ancestor = path.find((node) => node.checkVisibility());
    if (!ancestor) return;
    const candidates = /** @type {NodeListOf<HTMLElement>} */ (ancestor.querySelectorAll(FOCUSABLE_SELECTOR));
    const replacement = [...candidates].find((other) => other.checkVisibility() && getKey(other) === getKey(element));
    if (!replacement && !ancestor.hasAttribute("tabindex")) ancestor.tabIndex = -1;
    (replacement ?? ancestor).focus({ preventScroll: true });
  }).observe(root, { childList: true, subtree: true, attributeFilter: ["hidden"] });
}

/**
 * Hold back the `change` event that a key fires on a closed <select>, until Enter or blur. Otherwise each option that
 * an arrow key passes would take effect. `input` still fires at once.
 * @param {HTMLElement} root
 */
export function deferKeyboardChanges(root) {
  let isKeyDown = false;
  /** @type {HTMLSelectElement | undefined} */
  let pendingSelect;

  function commitChange() {
    const select = pendingSelect;
    pendingSelect = undefined;
    select?.dispatchEvent(new Event("change", { bubbles: true }));
  }

  /** @param {KeyboardEvent} event */
  function handleKey(event) {
    isKeyDown = event.key !== "Enter" && event.key !== "Tab";
    setTimeout(() => (isKeyDown = false)); // `change` is part of the key's default action
    if (event.key !== "Enter" || !pendingSelect) return;
    event.preventDefault();
    commitChange();
  }

  /** @param {Event} event */
  function handleChange(event) {
    if (!(event.target instanceof HTMLSelectElement)) return;
    pendingSelect = isKeyDown && event.isTrusted ? event.target : undefined;
    if (pendingSelect) event.stopPropagation();
  }

  root.addEventListener("keydown", handleKey, { capture: true });
  root.addEventListener("keypress", handleKey, { capture: true }); // Chromium selects by typed letter on `keypress`
  root.addEventListener("change", handleChange, { capture: true });
  root.addEventListener("focusout", commitChange);
}

/** @param {HTMLElement} element */
const getKey = (element) => element.ariaLabel ?? element.getAttribute("href") ?? element.textContent;
