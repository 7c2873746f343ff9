// The buttons that choose the span, which is also kept in the URL.

import { remember } from "../route.js";
import { restartable } from "../tasks.js";
import { h, patch } from "../ui/dom.js";
import { DATE_AND_TIME } from "../ui/format.js";
import { iconButton } from "../ui/widgets.js";
import { PRESETS } from "./timeline.js";
/** @import { Timeline } from "./timeline.js" */

/** Browsers limit how often the URL may change, and a pinch would exceed that. */
const URL_PAUSE_MS = 100;

/** @param {Timeline} timeline @param {AbortSignal} signal */
export function toolbar(timeline, signal) {
  const presets = PRESETS.map(([label, length]) =>
    h("button", { onclick: () => timeline.show(length) }, label),
  );
  const description = h("span", { class: "note span" });
  const follow = () => timeline.show(timeline.span.to - timeline.span.from);
  const latest = h("button", { onclick: follow, title: "Follow the latest readings" }, "Latest");

  function draw() {
    const { span, view, isFollowing } = timeline;
    presets.forEach((button, index) => (button.ariaPressed = String(view === PRESETS[index][1])));
    latest.ariaPressed = String(isFollowing);
    patch(description, DATE_AND_TIME.formatRange(span.from, span.to));
  }

  const updateUrl = restartable(() => remember(timeline.params), signal);
  timeline.moved.listen(() => updateUrl(URL_PAUSE_MS), signal);
  timeline.moved.listen(draw, signal);
  timeline.device.changed.listen(draw, signal);
  draw();
  return h(
    "div",
    { class: "toolbar" },
    h("div", { class: "buttons", role: "group", "aria-label": "Span" }, presets),
    description,
    h(
      "div",
      { class: "buttons", role: "group", "aria-label": "Move" },
      iconButton("earlier", "Earlier", () => timeline.pan(-0.5)),
      iconButton("minus", "Zoom out", () => timeline.zoom(2)),
      iconButton("plus", "Zoom in", () => timeline.zoom(0.5)),
      iconButton("later", "Later", () => timeline.pan(0.5)),
      latest,
    ),
  );
}
