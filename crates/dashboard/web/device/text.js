// The history of a metric whose values are text, newest first.

import { get } from "../api/client.js";
import { h, patch } from "../ui/dom.js";
import { DATE_AND_TIME, formatValue, plural } from "../ui/format.js";
import { emptyState, verbatim } from "../ui/widgets.js";
import { panel } from "./panel.js";
import { spanParams } from "./timeline.js";
/** @import { Span, Timeline } from "./timeline.js" */

const MOST_READINGS = 50;
/** Only the newest value is shown whole, as each may have 64 KiB. */
const OLDER_CHARACTERS = 1000;

/** @param {Timeline} timeline @param {AbortSignal} closing */
export function textPanel(timeline, closing) {
  const { metric, device } = timeline;
  const body = h("div", { class: "plot-body texts", tabindex: 0, role: "group", "aria-label": "Readings" });
  const caption = h("p", { class: "note" });

  /** @param {Span} span @param {number} _since @param {AbortSignal} signal */
  async function load(span, _since, signal) {
    const params = { ...device.query, metric, ...spanParams(span), order: "desc", limit: MOST_READINGS };
    const { readings, next } = await get("readings", params, signal);
    const entries = readings.flatMap((reading, index) => [
      h("dt", {}, DATE_AND_TIME.format(reading.time)),
      h("dd", {}, verbatim(formatValue(reading, index === 0 ? Infinity : OLDER_CHARACTERS))),
    ]);
    patch(body, entries.length > 0 ? h("dl", {}, entries) : emptyState("No readings in this span"));
    patch(caption, `${next ? "The last " : ""}${plural(readings.length, "reading")}`);
  }

  return panel({
    timeline,
    metrics: [metric],
    load,
    title: verbatim(metric),
    body,
    caption,
    signal: closing,
  });
}
