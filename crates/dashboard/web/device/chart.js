// A metric over time: a line through its readings, or their means in a band from least to greatest.

import { h, onResize, patch } from "../ui/dom.js";
import { DATE_AND_TIME, formatDuration, formatNumber, formatValue, plural } from "../ui/format.js";
import { emptyState, verbatim } from "../ui/widgets.js";
import { chartOptions } from "./chart-options.js";
import { addGestures } from "./gestures.js";
import { historyLoader, splitAtGaps } from "./history.js";
import { panel } from "./panel.js";
/** @import { Row } from "./history.js" */
/** @import { Span, Timeline } from "./timeline.js" */

const AGGREGATES = ["avg", "min", "max"];
const MOST_WINDOWS = 600;
const MEAN_DIGITS = 6;

/** @param {Timeline} timeline @param {AbortSignal} closing */
export function chartPanel(timeline, closing) {
  const { metric, device } = timeline;
  const loadHistory = historyLoader({
    query: device.query,
    metrics: [metric],
    aggregates: AGGREGATES,
    mostWindows: MOST_WINDOWS,
  });
  /** What is plotted. A row without cells breaks the line. @type {Row[]} */
  let rows = [];

  const nothing = emptyState("No readings in this span");
  nothing.hidden = true;
  const body = h(
    "div",
    { class: "plot-body chart", role: "img", "aria-label": `Chart of ${metric}` },
    nothing,
  );
  const readout = h("span", { class: "readout" });
  const extent = h("span");
  const caption = h(
    "p",
    { class: "note" },
    extent,
    h("span", { class: "for-mouse" }, "Drag to zoom in, double-click to zoom out"),
    h("span", { class: "for-touch" }, "Pinch to zoom"),
  );

  const options = chartOptions({
    isBoolean: typeof device.latest.get(metric)?.value === "boolean",
    span: () => timeline.span,
    onSelect: (span) => timeline.moveTo(span),
    onPoint(index) {
      const row = index === null ? undefined : rows[index];
      patch(readout, row && describeRow(row));
      timeline.pointed.emit(row?.time ?? null);
    },
  });
  const plot = new uPlot(options, toColumns(rows, timeline.span), body);
  addGestures(plot.over, timeline);
  onResize(body, () => plot.setSize({ width: body.clientWidth, height: body.clientHeight }), closing);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw(), {
    signal: closing,
  });
  // What is held stretches at once, and is replaced when the finer readings have come.
  timeline.moved.listen(() => plot.setData(plot.data), closing);
  closing.addEventListener("abort", () => plot.destroy());

  /** @param {Span} span @param {number} since @param {AbortSignal} signal */
  async function load(span, since, signal) {
    const { step, gapMs, rows: all } = await loadHistory(span, since, signal);
    const numeric = all.filter(({ cells: [first] }) => first && typeof first.value !== "string");
    rows = splitAtGaps(numeric, gapMs).flatMap((run, index, runs) =>
      index === 0
        ? run
        : [{ time: (run[0].time + (runs[index - 1].at(-1)?.time ?? 0)) / 2, cells: [] }, ...run],
    );
    plot.setData(toColumns(rows, span));
    nothing.hidden = rows.length > 0;
    patch(
      extent,
      step ? `Mean and range of each ${formatDuration(step)}` : plural(numeric.length, "reading"),
    );
  }

  return panel({
    timeline,
    metrics: [metric],
    load,
    title: verbatim(metric),
    aside: readout,
    body,
    caption,
    signal: closing,
  });
}

/** @param {Row[]} rows @param {Span} span @returns {uPlot.AlignedData} */
function toColumns(rows, span) {
  const column = (/** @type {number} */ index) =>
    rows.map(({ cells }) => (cells[index] ? Number(cells[index].value) : null));
  // The first window may begin before the span.
  const times = rows.map(({ time }) => Math.max(time, span.from));
  return [times, ...AGGREGATES.map((_, index) => column(index))];
}

/** @param {Row} row */
function describeRow({ time, cells: [middle, least, greatest] }) {
  if (!middle) return null;
  const range = least && greatest && ` (${formatValue(least, 0)} to ${formatValue(greatest, 0)})`;
  const value = range ? formatNumber(Number(middle.value), MEAN_DIGITS) : formatValue(middle, 0);
  return [h("b", {}, value), range, ` · ${DATE_AND_TIME.format(time)}`];
}
