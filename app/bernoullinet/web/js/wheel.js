// The birth chart wheel. The ascendant is on the left, and longitude increases anticlockwise.

import { createSvgElement, h, renderTable } from "./dom.js";
import { capitalize } from "./format.js";

const SIGNS = "Aries Taurus Gemini Cancer Leo Virgo Libra Scorpio Sagittarius Capricorn Aquarius Pisces".split(" ");
/** @type {Record<string, string>} */
const GLYPHS = {
  sun: "☉",
  moon: "☽",
  mercury: "☿",
  venus: "♀",
  mars: "♂",
  jupiter: "♃",
  saturn: "♄",
  uranus: "♅",
  neptune: "♆",
  pluto: "♇",
};
const TEXT_VARIATION_SELECTOR = "\ufe0e"; // prevents phones from rendering the glyphs as emoji
const ASPECTS = { 60: "soft", 90: "hard", 120: "soft", 180: "hard" };
const ORB = 5;
const MIN_GLYPH_SEPARATION_DEGREES = 11;
const [OUTER_RADIUS, ZODIAC_RADIUS, PLANET_RADIUS, HOUSE_RADIUS, INNER_RADIUS] = [172, 144, 119, 92, 74];

/** @param {Chart} chart */
export function renderWheel(chart) {
  /** @type {(longitude: number, radius: number) => Point} */
  const toPoint = (longitude, radius) => {
    const angle = ((longitude - chart.ascendant) * Math.PI) / 180;
    return [-radius * Math.cos(angle), radius * Math.sin(angle)];
  };
  /** @type {(className: string, from: Point, to: Point) => SVGElement} */
  const renderLine = (className, [x1, y1], [x2, y2]) => createSvgElement("line", { class: className, x1, y1, x2, y2 });
  /** @type {(className: string, position: Point, content: Child) => SVGElement} */
  const renderText = (className, [x, y], content) => createSvgElement("text", { class: className, x, y }, content);

  const bodies = Object.entries(chart.bodies).sort(([, a], [, b]) => a.longitude - b.longitude);
  const longitudes = bodies.map(([, body]) => body.longitude);
  const glyphLongitudes = separateLongitudes(longitudes);
  return createSvgElement(
    "svg",
    {
      class: "wheel",
      viewBox: "-200 -200 400 400",
      role: "img",
      "aria-label": "The birth chart. Its positions follow.",
    },
    createSvgElement("circle", {
      class: "band",
      r: (OUTER_RADIUS + ZODIAC_RADIUS) / 2,
      "stroke-width": OUTER_RADIUS - ZODIAC_RADIUS,
    }),
    [OUTER_RADIUS, ZODIAC_RADIUS, HOUSE_RADIUS, INNER_RADIUS].map((r) => createSvgElement("circle", { r })),
    Array.from({ length: 72 }, (_, i) =>
      renderLine("rule", toPoint(5 * i, ZODIAC_RADIUS), toPoint(5 * i, i % 6 ? ZODIAC_RADIUS + 4 : OUTER_RADIUS)),
    ),
    SIGNS.map((_, i) =>
      renderText(
        "sign",
        toPoint(30 * i + 15, ZODIAC_RADIUS + 15),
        String.fromCodePoint(0x2648 + i) + TEXT_VARIATION_SELECTOR,
      ),
    ),
    chart.cusps.map((cusp, i) => [
      renderLine("rule", toPoint(cusp, INNER_RADIUS), toPoint(cusp, ZODIAC_RADIUS)),
      renderText(
        "house",
        toPoint(cusp + normalizeDegrees(chart.cusps[(i + 1) % 12] - cusp) / 2, (INNER_RADIUS + HOUSE_RADIUS) / 2),
        i + 1,
      ),
    ]),
    Object.entries({ AC: chart.ascendant, MC: chart.midheaven }).map(([name, longitude]) => [
      [longitude, longitude + 180].map((end) =>
        renderLine("angle", toPoint(end, HOUSE_RADIUS), toPoint(end, ZODIAC_RADIUS)),
      ),
      renderLine("angle", toPoint(longitude, OUTER_RADIUS), toPoint(longitude, OUTER_RADIUS + 5)),
      renderText("point", toPoint(longitude, OUTER_RADIUS + 16), name),
    ]),
    longitudes.map((a, i) =>
      longitudes.slice(i + 1).map((b) => {
        const aspect = Object.entries(ASPECTS).find(
          ([angle]) => Math.abs(Math.min(b - a, 360 - b + a) - +angle) <= ORB,
        );
        return aspect && renderLine(aspect[1], toPoint(a, INNER_RADIUS), toPoint(b, INNER_RADIUS));
      }),
    ),
    bodies.map(([name, { longitude }], i) => [
      renderLine("pointer", toPoint(longitude, ZODIAC_RADIUS), toPoint(glyphLongitudes[i], PLANET_RADIUS + 13)),
      renderText("planet", toPoint(glyphLongitudes[i], PLANET_RADIUS), GLYPHS[name] + TEXT_VARIATION_SELECTOR),
    ]),
  );
}

/** Render the chart's positions as a table. @param {Chart} chart */
export function renderPositions(chart) {
  const rows = Object.entries(chart.bodies).map(([name, { longitude, speed, house }]) => [
    `${GLYPHS[name]}${TEXT_VARIATION_SELECTOR} ${capitalize(name)}`,
    formatZodiacPosition(longitude) + (speed < 0 ? ", retrograde" : ""),
    house,
  ]);
  rows.push(
    ["Ascendant", formatZodiacPosition(chart.ascendant), ""],
    ["Midheaven", formatZodiacPosition(chart.midheaven), ""],
  );
  return h(
    "details",
    {},
    h("summary", {}, "Positions"),
    renderTable("Positions", ["Body", "Longitude", "House"], rows),
  );
}

/** @param {number} degrees */
const normalizeDegrees = (degrees) => ((degrees % 360) + 360) % 360;

/** @param {number} longitude */
function formatZodiacPosition(longitude) {
  const minutes = String(Math.floor((longitude % 1) * 60)).padStart(2, "0");
  return `${Math.floor(longitude % 30)}°${minutes}′ ${SIGNS[Math.floor(longitude / 30)]}`;
}

/** Move sorted longitudes apart until their glyphs do not overlap. @param {number[]} longitudes */
function separateLongitudes(longitudes) {
  const adjusted = [...longitudes];
  for (let iteration = 0; iteration < 100; iteration++) {
    for (let i = 0; i < adjusted.length; i++) {
      const nextIndex = (i + 1) % adjusted.length;
      const shift =
        Math.max(MIN_GLYPH_SEPARATION_DEGREES - (adjusted[nextIndex] + (nextIndex ? 0 : 360) - adjusted[i]), 0) / 2;
      adjusted[i] -= shift;
      adjusted[nextIndex] += shift;
    }
  }
  return adjusted;
}
