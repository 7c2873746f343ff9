// A tile for each metric, with its value and age. Pressing one shows its history.

import { age } from "../ui/age.js";
import { h, patch } from "../ui/dom.js";
import { formatCount, formatValue } from "../ui/format.js";
import { emptyState, matches, searchBox, verbatim } from "../ui/widgets.js";
/** @import { Reading } from "../api/types.js" */
/** @import { Timeline } from "./timeline.js" */

const FIRST_TILES = 14;
const MORE_TILES = 70;
const TILE_CHARACTERS = 120;
/** A longer value is set smaller. */
const LARGE_CHARACTERS = 10;
/** `r2` comes before `r10`. */
const NATURALLY = new Intl.Collator("en", { numeric: true });

/** @param {Timeline} timeline @param {(metric: string) => void} onSelect @param {AbortSignal} signal */
export function latestPanel(timeline, onSelect, signal) {
  const { device } = timeline;
  let [search, mostTiles, frame] = ["", FIRST_TILES, 0];
  /** Kept, since sorting thousands of names for each frame would be slow. @type {string[]} */
  let order = [];

  const onclick = (/** @type {{ target: Element }} */ { target }) => {
    const metric = target.closest("button")?.value;
    if (metric) onSelect(metric);
  };
  const tiles = h("div", { class: "tiles", onclick });
  const count = h("span", { class: "note" });
  const more = h("button", { onclick: () => draw(search, mostTiles + MORE_TILES) }, "Show more");
  const controls = h(
    "div",
    { class: "controls" },
    searchBox("Filter metrics", search, (text) => draw(text, FIRST_TILES)),
    count,
    more,
  );

  function draw(newSearch = search, newMostTiles = mostTiles) {
    [search, mostTiles, frame] = [newSearch, newMostTiles, 0];
    const { latest } = device;
    if (order.length !== latest.size || !order.every((metric) => latest.has(metric)))
      order = [...latest.keys()].sort(NATURALLY.compare);
    const found = order.flatMap((metric) => (matches(metric, search) && latest.get(metric)) || []);
    const shown = found
      .slice(0, mostTiles)
      .map((reading) => tile(reading, reading.metric === timeline.metric));
    patch(tiles, shown.length > 0 ? shown : emptyState("No metrics to show"));
    patch(count, `${shown.length} of ${formatCount(found.length)}`);
    more.hidden = found.length <= mostTiles;
    controls.hidden = device.latest.size <= FIRST_TILES;
  }

  // A backlog arrives in many more events than there are frames.
  device.changed.listen(() => (frame ||= requestAnimationFrame(() => draw())), signal);
  timeline.selected.listen(() => draw(), signal);
  draw();
  return h("section", { class: "latest", "aria-label": "Latest values" }, controls, tiles);
}

/** @param {Reading} reading @param {boolean} isSelected */
function tile(reading, isSelected) {
  const { metric, time, value, digits } = reading;
  const text = formatValue(reading, TILE_CHARACTERS);
  const exact = typeof value === "number" ? (digits ?? value) : text;
  return h(
    "button",
    { class: "tile", value: metric, "aria-pressed": String(isSelected) },
    h("span", { class: "metric", title: metric }, verbatim(metric)),
    h(
      "span",
      { class: text.length > LARGE_CHARACTERS ? "value long" : "value", title: exact },
      verbatim(text),
    ),
    age(time),
  );
}
