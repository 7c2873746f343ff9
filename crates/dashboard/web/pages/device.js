// One device: its latest values, the history of one of them, and its track, over a shared span of time.

import { chartPanel } from "../device/chart.js";
import { latestPanel } from "../device/latest.js";
import { LiveDevice } from "../device/live.js";
import { findPosition } from "../device/position.js";
import { textPanel } from "../device/text.js";
import { Timeline } from "../device/timeline.js";
import { toolbar } from "../device/toolbar.js";
import { trackPanel } from "../device/track.js";
import { linkTo, remember } from "../route.js";
import { restartable, sleep } from "../tasks.js";
import { h, patch } from "../ui/dom.js";
import { badge, emptyState, failureBanner, icon, pageHeading, verbatim } from "../ui/widgets.js";
/** @import { Visit } from "../main.js" */

const RETRY_MS = 3000;

/** @param {Visit} visit */
export function devicePage({ keyspace, params, signal }) {
  const name = params.get("name");
  const back = h("a", { class: "back", href: linkTo("devices") }, icon("earlier"), "Devices");
  if (!name) return [back, pageHeading("No device is named")];

  const device = new LiveDevice(keyspace, name, signal);
  const banner = failureBanner();
  const connection = h("span", { role: "status" });
  const content = h("div", { class: "stack" }, emptyState("Loading…"));
  let isOpen = false;

  device.connection.listen(({ isLive, error }) => {
    patch(connection, isLive ? badge("good", "Live") : badge("warning", "Reconnecting"));
    banner.report(error);
  });
  device.changed.listen(() => {
    if (isOpen) return;
    isOpen = device.latest.size > 0;
    if (isOpen) content.replaceChildren(...panels(device, params, signal));
    else patch(content, emptyState("No readings", "They will appear here as soon as the device sends some."));
  });
  return [back, pageHeading(verbatim(name), connection), banner.element, content];
}

/** @param {LiveDevice} device @param {URLSearchParams} params @param {AbortSignal} leaving */
function panels(device, params, leaving) {
  const asked = params.get("metric");
  const timeline = new Timeline(device, asked && device.latest.has(asked) ? asked : defaultMetric(device));
  const banner = failureBanner();
  const history = h("div", { class: "stack" }, banner.element);

  void (async () => {
    while (!leaving.aborted) {
      try {
        await timeline.open(params, leaving);
        return history.replaceChildren(toolbar(timeline, leaving), plots(timeline, leaving));
      } catch (error) {
        banner.report(error);
        await sleep(RETRY_MS, leaving);
      }
    }
  })();

  const select = (/** @type {string} */ metric) => {
    remember({ metric });
    timeline.select(metric);
    history.querySelector(".plot")?.scrollIntoView({ block: "nearest" });
  };
  return [latestPanel(timeline, select, leaving), history];
}

/** @param {Timeline} timeline @param {AbortSignal} leaving */
function plots(timeline, leaving) {
  const { device } = timeline;
  const slot = h("div");
  const element = h("div", { class: "plots" }, slot);

  const showMetric = restartable((signal) => {
    const isText = typeof device.latest.get(timeline.metric)?.value === "string";
    slot.replaceChildren((isText ? textPanel : chartPanel)(timeline, signal));
  }, leaving);
  timeline.selected.listen(() => showMetric());
  showMetric();

  // A receiver may get its first fix long after the device's other readings began.
  const addTrack = () => {
    const position = element.childElementCount === 1 && findPosition(device.latest);
    if (position) element.append(trackPanel(timeline, position, leaving));
  };
  device.changed.listen(addTrack);
  addTrack();
  return element;
}

/** The first number that is neither a coordinate nor Longhaul's own. @param {LiveDevice} device */
function defaultMetric({ latest }) {
  const position = findPosition(latest);
  const readings = [...latest.values()];
  const measured = readings.find(
    ({ metric, value }) =>
      typeof value === "number" && !position?.includes(metric) && !metric.startsWith("longhaul."),
  );
  return (measured ?? readings[0]).metric;
}
