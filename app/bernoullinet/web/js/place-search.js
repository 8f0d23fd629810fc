// The birthplace search: a combobox over GET /places.

import { extractProblem, fetchJson } from "./api.js";
import { generateId, h, setChildren } from "./dom.js";
import { renderField } from "./forms.js";

const DEBOUNCE_MILLISECONDS = 150;
const HINT = "A town, and its country after a comma if you like.";

/**
 * `onSelect` receives null whenever the text is edited.
 * @param {HTMLInputElement} input @param {(place: Place | null) => void} onSelect
 */
export function renderPlaceSearch(input, onSelect) {
  const listbox = h("ul", { id: generateId(), role: "listbox", "aria-label": "Places", hidden: true });
  const status = h("span", { role: "status" }, HINT);
  input.setAttribute("role", "combobox");
  input.setAttribute("aria-autocomplete", "list");
  input.setAttribute("aria-controls", listbox.id);
  input.setAttribute("aria-expanded", "false");
  /** @type {Place[]} */
  let results = [];
  let activeIndex = 0;
  let debounceTimer = 0;

  /** @param {Place[]} places */
  function showResults(places, index = 0) {
    [results, activeIndex] = [places, index];
    listbox.hidden = !places.length;
    input.ariaExpanded = String(!listbox.hidden);
    input.setAttribute("aria-activedescendant", places.length ? `${listbox.id}-${index}` : "");
    const options = places.map((place, i) =>
      h(
        "li",
        {
          id: `${listbox.id}-${i}`,
          role: "option",
          "aria-selected": String(i === index),
          onclick: () => selectPlace(place),
        },
        h("span", {}, h("b", {}, place.name), ` ${place.region}`),
        h("small", {}, formatCoordinates(place)),
      ),
    );
    setChildren(listbox, options);
  }

  /** @param {Place} place */
  function selectPlace(place) {
    input.value = `${place.name}, ${place.region}`;
    showResults([]);
    onSelect(place);
  }

  async function searchPlaces() {
    const query = input.value;
    if (query.trim().length < 2) return setChildren(status, HINT);
    setChildren(status, "Searching…");
    try {
      const { places, credit } = await fetchJson(`places?${new URLSearchParams({ q: query })}`);
      if (query !== input.value) return;
      setChildren(
        status,
        places.length ? credit : "No such town is listed. Try a larger one nearby, or type the coordinates.",
      );
      if (document.activeElement === input) showResults(places);
    } catch (error) {
      setChildren(status, extractProblem(error).detail);
    }
  }

  input.addEventListener("input", () => {
    onSelect(null);
    showResults([]);
    clearTimeout(debounceTimer);
    debounceTimer = setTimeout(searchPlaces, DEBOUNCE_MILLISECONDS);
  });
  input.addEventListener("keydown", (event) => {
    if (!results.length) return;
    if (event.key === "ArrowDown") showResults(results, (activeIndex + 1) % results.length);
    else if (event.key === "ArrowUp") showResults(results, (activeIndex + results.length - 1) % results.length);
    else if (event.key === "Enter") selectPlace(results[activeIndex]);
    else if (event.key === "Escape") showResults([]);
    else return;
    event.preventDefault();
  });
  input.addEventListener("focus", () => input.validity.customError && searchPlaces());
  input.addEventListener("blur", () => showResults([]));
  listbox.addEventListener("mousedown", (event) => event.preventDefault()); // keeps the focus in the input

  const element = renderField("Place of birth", input, status);
  element.classList.add("place", "wide");
  input.after(listbox);
  return element;
}

/** @param {Place} place */
function formatCoordinates({ latitude, longitude }) {
  const formatDegrees = (/** @type {number} */ value, /** @type {string} */ hemispheres) =>
    `${Math.abs(value).toFixed(1)}°${hemispheres[+(value < 0)]}`;
  return `${formatDegrees(latitude, "NS")} ${formatDegrees(longitude, "EW")}`;
}
