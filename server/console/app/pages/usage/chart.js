// A chart of one measure by day: stacked bars if it adds up, and lines otherwise.

import { fill, h, svg } from "../../lib/dom.js";
import { card, tableOf } from "../../ui/layout.js";
import { shown } from "./measures.js";

/** @typedef {import("./measures.js").Measure} Measure */
/** @typedef {{name: string, values: (number | null)[]}} Series A value for each day. */
/** @typedef {{x: (day: number) => number, y: (value: number) => number, slot: number}} Scale */

const HEIGHT = 190;
const MARGIN = { top: 10, right: 12, bottom: 24, left: 54 };
const PIXELS_PER_DATE = 80;

/**
 * @param {Measure} measure
 * @param {import("./measures.js").Group[]} groups
 * @param {string[]} days
 * @param {AbortSignal} signal
 */
export function chartCard(measure, groups, days, signal) {
  const series = groups.map(({ name, rows }) => {
    const byDay = Map.groupBy(rows, (row) => row.day);
    return { name, values: days.map((day) => measure.of(byDay.get(day) ?? [])) };
  });
  const frame = h("div", "chart");
  // Drawn at its true width, since scaling would stretch its text.
  const resizing = new ResizeObserver(() =>
    fill(frame, plot(measure, series, days, frame.clientWidth)),
  );
  resizing.observe(frame);
  signal.addEventListener("abort", () => resizing.disconnect());

  const busyDays = [...days.keys()].filter((day) =>
    series.some((it) => it.values[day] !== measure.of([])),
  );
  /** @type {(it: Series) => [string, (day: number) => Child]} */
  const column = (it) => [it.name, (day) => shown(measure, it.values[day])];
  const numbers = tableOf(busyDays, [["Day", (day) => days[day]], ...series.map(column)]);
  return card(measure.title, [frame, h("details", {}, h("summary", {}, "As a table"), numbers)]);
}

/**
 * @param {Measure} measure
 * @param {Series[]} series
 * @param {string[]} days
 * @param {number} width
 */
function plot(measure, series, days, width) {
  const peaks = days.map((_, day) => {
    const values = series.map((it) => it.values[day] ?? 0);
    return measure.adds ? values.reduce((a, b) => a + b, 0) : Math.max(...values);
  });
  const ticks = ticksUpTo(Math.max(...peaks) || 1, measure.adds ? 1 : 0);
  const [top, right] = [ticks.at(-1) ?? 1, width - MARGIN.right];
  const slot = Math.max(1, right - MARGIN.left) / days.length;
  /** @type {Scale} */
  const scale = {
    slot,
    x: (day) => MARGIN.left + slot * (day + 0.5),
    y: (value) => MARGIN.top + (HEIGHT - MARGIN.top - MARGIN.bottom) * (1 - value / top),
  };

  const grid = ticks.map((tick) => {
    const [y, text] = [scale.y(tick), (measure.tick ?? measure.format)(tick)];
    return [
      svg("line", { x1: MARGIN.left, x2: right, y1: y, y2: y }),
      svg("text", { x: MARGIN.left - 8, y: y + 4, "text-anchor": "end" }, text),
    ];
  });
  const every = Math.ceil(PIXELS_PER_DATE / slot);
  const dates = days.map((day, index) => {
    const place = {
      x: Math.min(scale.x(index), width - 22),
      y: HEIGHT - 6,
      "text-anchor": "middle",
    };
    return (days.length - 1 - index) % every === 0 && svg("text", place, shortDate(day));
  });
  const marks = series.map((it, index) =>
    svg(
      "g",
      { class: `series-${index}` },
      measure.adds ? bars(it, series.slice(0, index), scale) : line(it, scale),
    ),
  );
  const tooltips = days.map((day, index) => {
    const lines = series.map(({ name, values }) => `${name}: ${shown(measure, values[index])}`);
    const area = { x: scale.x(index) - slot / 2, y: 0, width: slot, height: scale.y(0) };
    return svg("rect", { class: "day", ...area }, svg("title", {}, [day, ...lines].join("\n")));
  });
  const label = `${measure.title}, by day and adapter. A table follows.`;
  const picture = { width, height: HEIGHT, role: "img", "aria-label": label };
  return svg("svg", picture, grid, dates, marks, tooltips);
}

/**
 * Round steps from 0 to `peak` or just above it.
 * @param {number} peak
 * @param {number} smallestStep
 */
function ticksUpTo(peak, smallestStep) {
  const power = 10 ** Math.floor(Math.log10(peak / 4));
  const round = [1, 2, 5].map((digit) => digit * power).find((size) => size * 5 >= peak);
  const step = Math.max(round ?? 10 * power, smallestStep);
  return Array.from({ length: Math.ceil(peak / step) + 1 }, (_, index) => index * step);
}

/**
 * @param {Series} series
 * @param {Series[]} below
 * @param {Scale} scale
 */
function bars({ values }, below, { x, y, slot }) {
  const width = Math.min(slot * 0.7, 36);
  return values.map((value, day) => {
    if (!value) return null;
    const floor = below.reduce((sum, it) => sum + (it.values[day] ?? 0), 0);
    const top = y(floor + value);
    return svg("rect", { x: x(day) - width / 2, y: top, width, height: y(floor) - top });
  });
}

/**
 * A day with no replies leaves a gap.
 * @param {Series} series
 * @param {Scale} scale
 */
function line({ values }, { x, y }) {
  const steps = values.map((value, day) =>
    value === null ? "" : `${values[day - 1] == null ? "M" : "L"}${x(day)} ${y(value)}`,
  );
  const dots = values.map((value, day) => {
    const isAlone = values[day - 1] == null && values[day + 1] == null;
    return value !== null && isAlone && svg("circle", { cx: x(day), cy: y(value), r: 3.5 });
  });
  return [svg("path", { d: steps.join("") }), dots];
}

/** @param {string} day */
const shortDate = (day) =>
  new Date(day).toLocaleDateString(undefined, { month: "short", day: "numeric", timeZone: "UTC" });
