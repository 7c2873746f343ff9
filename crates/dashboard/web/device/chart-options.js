// How uPlot draws the chart. Its columns are time, value or mean, least and greatest.

import { DAY, MINUTE, SECOND, YEAR, formatNumber, timeFormat } from "../ui/format.js";
/** @import { Span } from "./timeline.js" */

const FONT = "12px Inter, system-ui, sans-serif";
const LEAST_DRAG_PX = 6;
const WHISKER_PX = 5;
const DIGIT_PX = 7.5;
const AXIS_MARGIN_PX = 14;

const CLOCK = /** @type {const} */ ({ hour: "2-digit", minute: "2-digit" });
const DAY_OF_MONTH = timeFormat({ month: "short", day: "numeric" });
/** By the least distance between ticks that each is for. @type {[number, Intl.DateTimeFormat][]} */
const TICK_FORMATS = [
  [YEAR, timeFormat({ year: "numeric" })],
  [28 * DAY, timeFormat({ month: "short", year: "numeric" })],
  [DAY, DAY_OF_MONTH],
  [MINUTE, timeFormat(CLOCK)],
  [SECOND, timeFormat({ ...CLOCK, second: "2-digit" })],
  [0, timeFormat({ minute: "2-digit", second: "2-digit", fractionalSecondDigits: 3 })],
];

/**
 * @param {object} chart
 * @param {boolean} chart.isBoolean
 * @param {() => Span} chart.span
 * @param {(span: Span) => void} chart.onSelect
 * @param {(index: number | null) => void} chart.onPoint
 * @returns {uPlot.Options}
 */
export function chartOptions({ isBoolean, span, onSelect, onPoint }) {
  const paths = isBoolean ? uPlot.paths.stepped?.({ align: 1 }) : uPlot.paths.linear?.();
  const [line, band] = [colour("--accent"), colour("--accent-band")];
  const edge = { paths, stroke: band, width: 0.5, points: { show: false } };
  const axis = {
    font: FONT,
    stroke: colour("--muted"),
    grid: { stroke: colour("--grid"), width: 1 },
    ticks: { show: false },
  };
  const booleanAxis = { splits: [0, 1], values: ["false", "true"] };
  return {
    width: 0,
    height: 0,
    ms: 1,
    padding: [10, 26, 0, 0],
    legend: { show: false },
    scales: {
      x: { range: () => [span().from, span().to] },
      y: { range: isBoolean ? [-0.15, 1.15] : valueRange },
    },
    axes: [
      { ...axis, size: 28, space: 76, values: timeLabels },
      { ...axis, size: widthOfLabels, space: 44, values: valueLabels, ...(isBoolean && booleanAxis) },
    ],
    series: [
      {},
      {
        paths,
        stroke: line,
        width: 1.5,
        points: {
          size: 5,
          space: 14,
          fill: line,
          filter: (plot, _, showsAll) => (showsAll ? null : lonePoints(plot)),
        },
      },
      edge,
      edge,
    ],
    bands: [{ series: [3, 2], fill: band }],
    cursor: {
      y: false,
      drag: { setScale: false, dist: LEAST_DRAG_PX },
      bind: { dblclick: () => null },
      points: { size: (_, series) => (series === 1 ? 8 : 0) },
    },
    hooks: {
      drawAxes: [(plot) => drawWhiskers(plot, band())],
      setCursor: [({ cursor }) => onPoint(cursor.idx ?? null)],
      setSelect: [
        (plot) => {
          const { left, width } = plot.select;
          plot.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
          if (width >= LEAST_DRAG_PX)
            onSelect({ from: plot.posToVal(left, "x"), to: plot.posToVal(left + width, "x") });
        },
      ],
    },
  };
}

/** Looked up at each draw, so that the chart follows the colour scheme. @param {string} name */
function colour(name) {
  return () => getComputedStyle(document.documentElement).getPropertyValue(name);
}

/** uPlot would stretch a constant series from 0 to twice its value. @type {uPlot.Range.Function} */
function valueRange(_, least, greatest) {
  if (least === null) return [0, 1];
  const size = Math.max(Math.abs(least), Math.abs(greatest));
  const margin = greatest - least > size * 1e-12 ? 0.08 * (greatest - least) : 0.05 * size || 1;
  return [least - margin, greatest + margin];
}

/** A point between two gaps has no line, so it needs a dot. @param {uPlot} plot */
function lonePoints({ data: [times, values] }) {
  const has = (/** @type {number} */ index) => typeof values[index] === "number";
  return [...times.keys()].filter((index) => has(index) && !has(index - 1) && !has(index + 1));
}

/**
 * Nor has it a band, and a spike in it must not vanish.
 * @param {uPlot} plot
 * @param {string} fill
 */
function drawWhiskers(plot, fill) {
  const { ctx, bbox, data } = plot;
  const width = WHISKER_PX * uPlot.pxRatio;
  ctx.save();
  ctx.fillStyle = fill;
  for (const index of lonePoints(plot)) {
    const x = plot.valToPos(data[0][index], "x", true);
    const [bottom, top] = [2, 3].map((column) => plot.valToPos(data[column][index] ?? NaN, "y", true));
    if (x >= bbox.left && x <= bbox.left + bbox.width) ctx.fillRect(x - width / 2, top, width, bottom - top);
  }
  ctx.restore();
}

/** @type {uPlot.Axis.DynamicValues} */
function timeLabels(_plot, times, _axis, _space, distance) {
  const format = TICK_FORMATS.find(([least]) => distance >= least)?.[1];
  const isMidnight = (/** @type {number} */ time) => new Date(time).setHours(0, 0, 0, 0) === time;
  return times.map(
    (time) => (distance < DAY && isMidnight(time) ? DAY_OF_MONTH : format)?.format(time) ?? "",
  );
}

/** @type {uPlot.Axis.DynamicValues} */
function valueLabels(_plot, values) {
  return values.map((value) => formatNumber(value, 13));
}

/** @param {uPlot} _plot @param {string[] | null} labels */
function widthOfLabels(_plot, labels) {
  return AXIS_MARGIN_PX + DIGIT_PX * Math.max(2, ...(labels ?? []).map(({ length }) => length));
}
