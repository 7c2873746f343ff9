// The frame of a chart, list or track, which keeps its content in step with the timeline and the device.

import { poll, restartable } from "../tasks.js";
import { h } from "../ui/dom.js";
import { failureBanner } from "../ui/widgets.js";
/** @import { Child } from "../ui/dom.js" */
/** @import { Span, Timeline } from "./timeline.js" */

const REFRESH_MS = 500;
/** A pinch moves the span many times a second, and only where it ends is worth fetching. */
const SETTLE_MS = 120;

/**
 * @param {object} options
 * @param {Timeline} options.timeline
 * @param {string[]} options.metrics Those whose new readings call for a load.
 * @param {(span: Span, since: number, signal: AbortSignal) => Promise<void>} options.load Nothing before
 *   `since` has changed since the last load that succeeded.
 * @param {Child} options.title
 * @param {Child} [options.aside]
 * @param {Node} options.body
 * @param {Node} options.caption
 * @param {AbortSignal} options.signal
 */
export function panel({ timeline, metrics, load, title, aside, body, caption, signal: closing }) {
  const banner = failureBanner();
  const element = h(
    "section",
    { class: "card plot", "aria-busy": "true" },
    h("div", { class: "plot-heading" }, h("h2", {}, title), aside),
    banner.element,
    body,
    caption,
  );

  const start = restartable((moving) => {
    let [since, loadedTo] = [-Infinity, NaN];
    timeline.device.changed.listen((readings) => {
      if (!readings) since = -Infinity;
      const { from, to } = timeline.span;
      for (const { metric, time } of readings ?? []) {
        if (time >= from && time < to && metrics.includes(metric)) since = Math.min(since, time);
      }
    }, moving);

    /** @param {AbortSignal} signal */
    async function refresh(signal) {
      const [{ span }, taken] = [timeline, since];
      if (taken === Infinity && span.to === loadedTo) return;
      since = Infinity;
      try {
        // The span jumps back when a silent metric falls out of it.
        await load(span, span.to < loadedTo ? -Infinity : taken, signal);
        [loadedTo, element.ariaBusy] = [span.to, null];
      } catch (error) {
        since = Math.min(since, taken);
        throw error;
      }
    }
    poll(refresh, { everyMs: REFRESH_MS, report: banner.report, signal: moving });
  }, closing);

  timeline.moved.listen(() => {
    element.ariaBusy = "true";
    start(SETTLE_MS);
  }, closing);
  start();
  return element;
}
