// Fetches a span of readings: as stored if they are few, and otherwise aggregated in windows by the node.

import { getPages } from "../api/client.js";
import { DAY, HOUR, MINUTE, SECOND } from "../ui/format.js";
import { spanParams } from "./timeline.js";
/** @import { Reading } from "../api/types.js" */
/** @import { Params } from "../route.js" */
/** @import { Span } from "./timeline.js" */

/**
 * @typedef {object} Source
 * @property {Params} query
 * @property {string[]} metrics
 * @property {string[]} aggregates
 * @property {number} mostWindows
 * @property {boolean} [countsOnlyFilled] Empty windows do not count, so that rare trips keep their detail.
 */

/**
 * @typedef {object} Row
 * @property {number} time
 * @property {(Reading | undefined)[]} cells By metric, and in a window then by aggregate.
 */

/**
 * @typedef {object} History
 * @property {number} step The length of a window, or 0 for readings as stored.
 * @property {number} gapMs Rows that are further apart have readings missing between them.
 * @property {Row[]} rows
 */

const MOST_ROWS = 4000;
const STEPS = [
  ...[1, 2, 5, 10, 15, 30].flatMap((count) => [count * SECOND, count * MINUTE]),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
].sort((a, b) => a - b);
/** A pause is a gap if it is this many times as long as the usual one. */
const GAP_FACTOR = 4;

/**
 * Gives a function that fetches a span. It keeps what it had from before `since`, so that following a long
 * series costs only its last window.
 * @param {Source} source
 */
export function historyLoader(source) {
  /** @type {History | undefined} */
  let held;
  let heldScale = 0;

  return async (/** @type {Span} */ span, /** @type {number} */ since, /** @type {AbortSignal} */ signal) => {
    const scale = stepFor((span.to - span.from) / source.mostWindows);
    const base = since > span.from && scale === heldScale && held;
    held =
      (base && (await fetchTail(source, base, span, since, signal))) ||
      (await fetchWhole(source, span, scale, signal));
    heldScale = scale;
    return held;
  };
}

/**
 * Splits where readings are missing, so that no line is drawn across.
 * @template {{ time: number }} Point
 * @param {Point[]} points
 * @param {number} gapMs
 */
export function splitAtGaps(points, gapMs) {
  /** @type {Point[][]} */
  const runs = [];
  points.forEach((point, index) => {
    if (index === 0 || point.time - points[index - 1].time > gapMs) runs.push([]);
    runs[runs.length - 1].push(point);
  });
  return runs;
}

/**
 * @param {Source} source
 * @param {Span} span
 * @param {number} step For use if the readings are too many.
 * @param {AbortSignal} signal
 * @returns {Promise<History>}
 */
async function fetchWhole(source, span, step, signal) {
  const stored = await fetchRows(source, span, 0, signal);
  // Windows hide how often the device reports, so that is taken from the first page of its readings.
  const gapMs = shortestGap(stored.rows);
  if (stored.isWhole) return { step: 0, gapMs, rows: stored.rows };

  let { rows } = await fetchRows(source, span, step, signal);
  const finer = stepFor((rows.length * step) / source.mostWindows);
  if (source.countsOnlyFilled && 4 * finer < step) {
    step = finer;
    ({ rows } = await fetchRows(source, span, step, signal));
  }
  return { step, gapMs: step + gapMs, rows };
}

/**
 * @param {Source} source
 * @param {History} held
 * @param {Span} span
 * @param {number} since
 * @param {AbortSignal} signal
 * @returns {Promise<History | null>} `null` if the rows have become too many.
 */
async function fetchTail(source, { step, gapMs, rows: old }, span, since, signal) {
  const start = alignDown(span.from, step);
  const from = Math.max(alignDown(Math.min(since, old.at(-1)?.time ?? start), step), start);
  const tail = await fetchRows(source, { from, to: span.to }, step, signal);
  const rows = [...old.filter(({ time }) => time >= start && time < from), ...tail.rows];
  if (!tail.isWhole || rows.length > MOST_ROWS) return null;
  return { step, gapMs: step ? gapMs : shortestGap(rows), rows };
}

/** @param {Source} source @param {Span} span @param {number} step @param {AbortSignal} signal */
async function fetchRows({ query, metrics, aggregates }, { from, to }, step, signal) {
  const params = {
    ...query,
    ...spanParams({ from: alignDown(from, step), to }),
    metric: metrics,
    limit: MOST_ROWS * metrics.length,
  };
  const variants = step ? aggregates.map((agg) => ({ step: `${step / SECOND}s`, agg })) : [{}];
  const pages = await Promise.all(
    variants.map((variant) => getPages("readings", { ...params, ...variant }, params.limit, signal)),
  );

  /** @type {Map<number, Row>} */
  const rows = new Map();
  pages.forEach(({ readings }, variant) => {
    for (const reading of readings) {
      const row = rows.get(reading.time) ?? { time: reading.time, cells: [] };
      row.cells[metrics.indexOf(reading.metric) * pages.length + variant] = reading;
      rows.set(row.time, row);
    }
  });
  return {
    rows: [...rows.values()].sort((a, b) => a.time - b.time),
    isWhole: pages.every(({ next }) => !next),
  };
}

/**
 * By the upper quartile of the pauses, since many devices report in bursts or only on a change.
 * @param {Row[]} rows
 */
function shortestGap(rows) {
  const pauses = rows
    .slice(1)
    .map(({ time }, index) => time - rows[index].time)
    .sort((a, b) => a - b);
  return GAP_FACTOR * (pauses[Math.floor(0.75 * (pauses.length - 1))] ?? Infinity);
}

/** @param {number} leastMs */
function stepFor(leastMs) {
  return STEPS.find((step) => step >= leastMs) ?? Math.ceil(leastMs / DAY) * DAY;
}

/**
 * Windows start at multiples of their length, so that they stay the same as the span moves.
 * @param {number} time
 * @param {number} step
 */
function alignDown(time, step) {
  return Math.floor(time / (step || 1)) * (step || 1);
}
