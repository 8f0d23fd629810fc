// SVG plots, rendered at their on-screen size so that text is not scaled.

import { createSvgElement, h, setChildren } from "./dom.js";
import { formatSignificant } from "./format.js";

const [MARGIN_LEFT, MARGIN_RIGHT, MARGIN_TOP, MARGIN_BOTTOM] = [52, 14, 10, 42];
const [MIN_WIDTH, INITIAL_WIDTH] = [120, 320];
const MAX_POINTS = 600;
const TICK_LABEL_WIDTH = 80;

/** @typedef {{name: string, tone: string, points: Point[], dots?: boolean}} Series */
/** @typedef {{x: string, y: string, series: Series[], unit?: boolean, mark?: number}} LinePlotSpec */

/**
 * Zip `xs` and `ys`, skipping points with a null coordinate.
 * @param {NullableNumber[]} xs @param {NullableNumber[]} ys
 */
export function zipPoints(xs, ys) {
  return xs.flatMap((x, i) => (x == null || ys[i] == null ? [] : [/** @type {Point} */ ([x, ys[i]])]));
}

/**
 * @param {NullableNumber[]} training @param {NullableNumber[]} validation @param {number} [bestEpoch]
 * @returns {LinePlotSpec}
 */
export function buildLossPlotSpec(training, validation, bestEpoch) {
  const epochs = training.map((_, i) => i + 1);
  const series = [
    { name: "Training rows", tone: "first", points: zipPoints(epochs, training) },
    { name: "Validation rows", tone: "second", points: zipPoints(epochs, validation) },
  ];
  return { x: "Epoch", y: "Loss", series: series.filter(({ points }) => points.length), mark: bestEpoch };
}

/** An SVG that is redrawn when its width changes. Printing triggers no redraw, so it is scaled by its viewBox. */
class ResponsiveSvg {
  width = INITIAL_WIDTH;
  legend = h("div", { class: "legend" });

  /** @param {string} ariaLabel @param {number} height @param {(width: number) => Child} renderContent */
  constructor(ariaLabel, height, renderContent) {
    this.height = height;
    this.renderContent = renderContent;
    this.svgElement = createSvgElement("svg", { role: "img", "aria-label": ariaLabel });
    this.element = h("div", { class: "plot" }, this.svgElement, this.legend);
    new ResizeObserver(([{ contentRect }]) => {
      if (contentRect.width < MIN_WIDTH || contentRect.width === this.width) return;
      this.width = contentRect.width;
      requestAnimationFrame(() => this.draw());
    }).observe(this.element);
  }

  draw() {
    this.svgElement.setAttribute("viewBox", `0 0 ${this.width} ${this.height}`);
    setChildren(this.svgElement, this.renderContent(this.width));
  }
}

/** A line plot. `spec.unit` sets both axes to [0, 1] and adds a diagonal. */
export class LinePlot {
  /** @param {string} ariaLabel @param {LinePlotSpec} spec */
  constructor(ariaLabel, spec, height = 250) {
    this.spec = spec;
    this.responsiveSvg = new ResponsiveSvg(ariaLabel, height, (width) =>
      renderLines(this.spec, width - MARGIN_RIGHT, height - MARGIN_BOTTOM),
    );
    this.element = this.responsiveSvg.element;
    this.draw(spec);
  }

  /** @param {LinePlotSpec} spec */
  draw(spec) {
    this.spec = spec;
    this.responsiveSvg.draw();
    setChildren(
      this.responsiveSvg.legend,
      !spec.unit && spec.series.map(({ name, tone }) => h("span", { class: tone }, name)),
    );
  }
}

/** @param {LinePlotSpec} spec @param {number} right @param {number} bottom */
function renderLines({ series, unit, mark, ...titles }, right, bottom) {
  const points = series.flatMap((oneSeries) => oneSeries.points);
  const xAxis = buildAxis(unit ? [0, 1] : [0, 5, ...points.map(([x]) => x)], MARGIN_LEFT, right, right < 420 ? 4 : 7);
  const yAxis = buildAxis(unit || !points.length ? [0, 1] : points.map(([, y]) => y), bottom, MARGIN_TOP, 5);
  return [
    renderAxes(titles, yAxis, right, bottom),
    xAxis.ticks.map((x) =>
      createSvgElement("text", { x: xAxis.toPixel(x), y: bottom + 18, "text-anchor": "middle" }, x),
    ),
    unit && createSvgElement("line", { class: "guide", x1: MARGIN_LEFT, y1: bottom, x2: right, y2: MARGIN_TOP }),
    !!mark &&
      createSvgElement("line", {
        class: "guide",
        x1: xAxis.toPixel(mark),
        x2: xAxis.toPixel(mark),
        y1: MARGIN_TOP,
        y2: bottom,
      }),
    series.map(({ tone, points, dots }) => {
      const pixelPoints = downsamplePoints(points).map(([x, y]) => [xAxis.toPixel(x), yAxis.toPixel(y)]);
      const markerPoints = dots || pixelPoints.length === 1 ? pixelPoints : [];
      return createSvgElement(
        "g",
        { class: `series ${tone}` },
        createSvgElement("polyline", { points: pixelPoints.join(" ") }),
        markerPoints.map(([cx, cy]) => createSvgElement("circle", { cx, cy, r: 3.5 })),
      );
    }),
  ];
}

/** A step plot of each period's probability over its baseline. Clicking it selects a period. */
export class Timeline {
  #markedIndex = 0;

  /**
   * @param {Period[]} periods @param {number[]} probabilities @param {number[]} baseline
   * @param {(index: number) => unknown} onSelect
   */
  constructor(periods, probabilities, baseline, onSelect, height = 300) {
    this.periods = periods;
    this.series = [
      { name: "With the chart", tone: "first", percents: probabilities.map((value) => 100 * value) },
      { name: "Baseline, without the chart", tone: "second", percents: baseline.map((value) => 100 * value) },
    ];
    this.responsiveSvg = new ResponsiveSvg(
      "The chance in each period. The table below has the figures.",
      height,
      (width) => this.#renderSteps(width - MARGIN_RIGHT, height - MARGIN_BOTTOM),
    );
    const { element, svgElement, legend } = this.responsiveSvg;
    this.element = element;
    setChildren(
      legend,
      this.series.map(({ name, tone }) => h("span", { class: tone }, name)),
    );
    svgElement.addEventListener("click", ({ clientX }) => {
      const { left, width } = svgElement.getBoundingClientRect();
      const fraction = (clientX - left - MARGIN_LEFT) / (width - MARGIN_LEFT - MARGIN_RIGHT);
      onSelect(Math.min(Math.max(Math.floor(fraction * periods.length), 0), periods.length - 1));
    });
  }

  /** @param {number} index */
  markPeriod(index) {
    this.#markedIndex = index;
    this.responsiveSvg.draw();
  }

  /** @param {number} right @param {number} bottom */
  #renderSteps(right, bottom) {
    const { periods, series } = this;
    const yAxis = buildAxis([0, ...series.flatMap(({ percents }) => percents)], bottom, MARGIN_TOP, 5);
    const step = (right - MARGIN_LEFT) / periods.length;
    const toPixel = (/** @type {number} */ index) => MARGIN_LEFT + index * step;
    const ticks = selectDateTicks(periods, Math.max(Math.floor((right - MARGIN_LEFT) / TICK_LABEL_WIDTH), 1));
    const markerWidth = Math.max(step, 2);
    return [
      createSvgElement("rect", {
        class: "band",
        x: toPixel(this.#markedIndex),
        y: MARGIN_TOP,
        width: markerWidth,
        height: bottom - MARGIN_TOP,
      }),
      renderAxes({ x: "Date", y: "Chance in the period, %" }, yAxis, right, bottom),
      ticks.map(({ index, text }) => [
        createSvgElement("line", {
          class: "expected",
          x1: toPixel(index),
          x2: toPixel(index),
          y1: bottom,
          y2: bottom + 5,
        }),
        toPixel(index) < right - 3 * text.length + MARGIN_RIGHT &&
          createSvgElement("text", { x: toPixel(index), y: bottom + 18, "text-anchor": "middle" }, text),
      ]),
      series.map(({ tone, percents }) => {
        const points = percents.flatMap((y, i) => [i, i + 1].map((index) => `${toPixel(index)},${yAxis.toPixel(y)}`));
        return createSvgElement(
          "g",
          { class: `series ${tone}` },
          createSvgElement("polyline", { points: points.join(" ") }),
        );
      }),
    ];
  }
}

/**
 * Label the starts of years, or else of months or of periods, whichever first gives at least two labels.
 * @param {Period[]} periods @param {number} maxCount
 */
function selectDateTicks(periods, maxCount) {
  const candidates = ["YYYY", "YYYY-MM", "YYYY-MM-DD"].map(({ length }) =>
    periods.flatMap(({ start }, index) => {
      const text = start.slice(0, length);
      const isBoundary = index ? !periods[index - 1].start.startsWith(text) : /^(-01)*$/.test(start.slice(length));
      return isBoundary ? [{ index, text }] : [];
    }),
  );
  const ticks = candidates.find(({ length }) => length >= 2) ?? candidates[2];
  return ticks.filter((_, i) => i % Math.ceil(ticks.length / maxCount) === 0);
}

/** @typedef {{value: number, expected: number, margin: number, isMarked: boolean}} CountPoint */

/**
 * Plot each observed count, numbered from 1, as a dot over the band `expected` ± `margin`.
 * @param {string} ariaLabel @param {{x: string, y: string}} titles @param {CountPoint[]} counts
 */
export function renderCountsPlot(ariaLabel, titles, counts, height = 210) {
  const responsiveSvg = new ResponsiveSvg(ariaLabel, height, (width) =>
    renderCounts(titles, counts, width - MARGIN_RIGHT, height - MARGIN_BOTTOM),
  );
  responsiveSvg.draw();
  return responsiveSvg.element;
}

/** @param {{x: string, y: string}} titles @param {CountPoint[]} counts @param {number} right @param {number} bottom */
function renderCounts(titles, counts, right, bottom) {
  const extremes = counts.flatMap(({ value, expected, margin }) => [
    value,
    Math.max(expected - margin, 0),
    expected + margin,
  ]);
  const yAxis = buildAxis(extremes, bottom, MARGIN_TOP, 4);
  const step = (right - MARGIN_LEFT) / counts.length;
  const columns = counts.map(({ value, expected, margin, isMarked }, i) => {
    const centerX = MARGIN_LEFT + (i + 0.5) * step;
    const [x1, x2] = [centerX - 0.36 * step, centerX + 0.36 * step];
    const [bandTop, bandBottom] = [yAxis.toPixel(expected + margin), yAxis.toPixel(Math.max(expected - margin, 0))];
    return createSvgElement(
      "g",
      { class: isMarked ? "second" : "first" },
      createSvgElement("title", {}, `${titles.x} ${i + 1}: ${value} observed, ${expected.toFixed(1)} expected`),
      createSvgElement("rect", {
        class: "band",
        x: x1,
        y: bandTop,
        width: x2 - x1,
        height: bandBottom - bandTop,
        rx: 2,
      }),
      createSvgElement("line", { class: "expected", x1, x2, y1: yAxis.toPixel(expected), y2: yAxis.toPixel(expected) }),
      createSvgElement("circle", { cx: centerX, cy: yAxis.toPixel(value), r: isMarked ? 6 : 3.5 }),
      createSvgElement("text", { x: centerX, y: bottom + 18, "text-anchor": "middle" }, i + 1),
    );
  });
  return [renderAxes(titles, yAxis, right, bottom), columns];
}

/**
 * Render the grid lines, y tick labels and axis titles.
 * @param {{x: string, y: string}} titles @param {ReturnType<typeof buildAxis>} yAxis @param {number} right
 * @param {number} bottom
 */
function renderAxes(titles, yAxis, right, bottom) {
  return [
    yAxis.ticks.map((y) => [
      createSvgElement("line", {
        class: "grid",
        x1: MARGIN_LEFT,
        x2: right,
        y1: yAxis.toPixel(y),
        y2: yAxis.toPixel(y),
      }),
      createSvgElement("text", { x: MARGIN_LEFT - 8, y: yAxis.toPixel(y) + 4, "text-anchor": "end" }, y),
    ]),
    createSvgElement("text", { x: (MARGIN_LEFT + right) / 2, y: bottom + 37, "text-anchor": "middle" }, titles.x),
    createSvgElement(
      "text",
      { transform: `translate(11 ${(MARGIN_TOP + bottom) / 2}) rotate(-90)`, "text-anchor": "middle" },
      titles.y,
    ),
  ];
}

/** @param {Point[]} points */
function downsamplePoints(points) {
  const step = Math.ceil(points.length / MAX_POINTS);
  return points.filter((_, i) => i % step === 0 || i === points.length - 1);
}

/**
 * Compute round ticks that span `values`, and a value-to-pixel mapping.
 * @param {number[]} values @param {number} startPixel @param {number} endPixel @param {number} targetTickCount
 */
function buildAxis(values, startPixel, endPixel, targetTickCount) {
  const [min, max] = [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
  const rawStep = Math.max(max - min, 0.005, Math.abs(max) * 1e-3) / targetTickCount;
  const power = 10 ** Math.floor(Math.log10(rawStep));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rawStep * 0.999) ?? 10);
  const firstTickIndex = Math.floor(min / step);
  const stepCount = Math.max(Math.ceil(max / step) - firstTickIndex, 1);
  return {
    ticks: Array.from({ length: stepCount + 1 }, (_, i) => Number(((firstTickIndex + i) * step).toPrecision(8))),
    toPixel: (/** @type {number} */ value) =>
      startPixel + ((endPixel - startPixel) * (value / step - firstTickIndex)) / stepCount,
  };
}

/**
 * Render labelled bars on a scale from `min` to `max`, each with an optional error bar.
 * @param {{name: Child, value: number, from?: number, text?: string, ends?: number[], tone: string}[]} rows
 * @param {number} min @param {number} max
 */
export function renderBars(rows, min, max) {
  const toPercent = (/** @type {number} */ value) => 100 * Math.min(Math.max((value - min) / (max - min), 0), 1);
  const toCssPercent = (/** @type {number} */ value) => `${toPercent(value)}%`;
  const items = rows.map(({ name, value, from = min, text, ends, tone }) => {
    const bar = createSvgElement(
      "svg",
      { class: tone, width: "100%", height: 14, "aria-hidden": "true" },
      createSvgElement("rect", { class: "track", width: "100%", y: 2, height: 10, rx: 3 }),
      createSvgElement("rect", {
        class: "value",
        x: toCssPercent(Math.min(from, value)),
        width: `${Math.abs(toPercent(value) - toPercent(from))}%`,
        y: 2,
        height: 10,
        rx: 3,
      }),
      ends && createSvgElement("line", { x1: toCssPercent(ends[0]), x2: toCssPercent(ends[1]), y1: 7, y2: 7 }),
      ends?.map((end) => createSvgElement("line", { x1: toCssPercent(end), x2: toCssPercent(end), y1: 0, y2: 14 })),
    );
    return h("li", {}, h("span", {}, name), h("b", {}, text ?? formatSignificant(value)), bar);
  });
  return h("ul", { class: "bars" }, items);
}

/** Render labelled bars that diverge from zero. @param {{name: Child, value: number}[]} rows */
export function renderSignedBars(rows) {
  const maxMagnitude = Math.max(1e-6, ...rows.map(({ value }) => Math.abs(value)));
  const signedRows = rows.map(({ name, value }) => ({
    name,
    value,
    from: 0,
    text: `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(2)}`,
    tone: value < 0 ? "second" : "first",
  }));
  return renderBars(signedRows, -maxMagnitude, maxMagnitude);
}
