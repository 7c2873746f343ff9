// Where a device has been. Map tiles would be requests to outsiders, so a grid and a scale stand in for them.

import { h, onResize, patch, svg } from "../ui/dom.js";
import { formatDistance } from "../ui/format.js";
import { emptyState } from "../ui/widgets.js";
import { historyLoader, splitAtGaps } from "./history.js";
import { panel } from "./panel.js";
import { toFixes, wrapLongitude } from "./position.js";
import { fitProjection, roundDown } from "./projection.js";
/** @import { Fix } from "./position.js" */
/** @import { Projection } from "./projection.js" */
/** @import { Span, Timeline } from "./timeline.js" */

const MOST_WINDOWS = 3000;
const MOST_GRID_PX = 170;
const MOST_SCALE_PX = 110;
const INSET_PX = 12;
/** Labels keep this far from the corners, where they would be cut off or meet others. */
const CORNER_PX = 50;

/**
 * @param {Timeline} timeline
 * @param {string[]} metrics Latitude and longitude.
 * @param {AbortSignal} closing
 */
export function trackPanel(timeline, metrics, closing) {
  // A mean would cut corners, and be far off at the antimeridian.
  const loadHistory = historyLoader({
    query: timeline.device.query,
    metrics,
    aggregates: ["last"],
    mostWindows: MOST_WINDOWS,
    countsOnlyFilled: true,
  });
  /** @type {Fix[] | undefined} */
  let fixes;
  let gapMs = Infinity;
  /** @type {Projection | undefined} */
  let projection;

  const [drawing, pointer] = [svg("g"), svg("g")];
  const nothing = emptyState("No position in this span");
  const body = h(
    "div",
    { class: "plot-body track" },
    svg("svg", { role: "img", "aria-label": "Track" }, drawing, pointer),
    nothing,
  );
  const readout = h("span", { class: "readout" });
  const caption = h("p", { class: "note legend" });

  function draw() {
    const last = fixes?.at(-1);
    nothing.hidden = !fixes || Boolean(last);
    projection = fixes && last && fitProjection(fixes, body.clientWidth, body.clientHeight);
    patch(
      drawing,
      fixes && projection && [...grid(projection), ...route(fixes, gapMs, projection), scaleBar(projection)],
    );
    patch(readout, last && `${latitude(last.lat)}, ${longitude(last.lon)}`);
    patch(
      caption,
      h("span", { class: "start" }, "Start"),
      h("span", { class: "end" }, timeline.isFollowing ? "Latest" : "End"),
    );
  }

  /** @param {Span} span @param {number} since @param {AbortSignal} signal */
  async function load(span, since, signal) {
    const history = await loadHistory(span, since, signal);
    [fixes, gapMs] = [toFixes(history.rows), history.gapMs];
    draw();
  }

  timeline.pointed.listen((time) => {
    const fix = time === null ? undefined : fixes?.findLast((candidate) => candidate.time <= time);
    patch(pointer, fix && projection && marker("pointed", fix, projection));
  }, closing);
  onResize(body, draw, closing);
  draw();
  return panel({ timeline, metrics, load, title: "Track", aside: readout, body, caption, signal: closing });
}

/**
 * Dashed where the device reported nothing.
 * @param {Fix[]} fixes
 * @param {number} gapMs
 * @param {Projection} projection
 */
function route(fixes, gapMs, projection) {
  const point = (/** @type {Fix} */ { lat, lon }) =>
    `${projection.x(lon).toFixed(1)} ${projection.y(lat).toFixed(1)}`;
  const path = (/** @type {Fix[][]} */ lines) =>
    lines.map((line) => `M${[line[0], ...line].map(point).join("L")}`).join("");
  const runs = splitAtGaps(fixes, gapMs);
  const gaps = runs.slice(1).map((run, index) => [...runs[index].slice(-1), run[0]]);
  return [
    svg("path", { class: "gap", d: path(gaps) }),
    svg("path", { class: "route", d: path(runs) }),
    marker("start", fixes[0], projection),
    ...["halo", "end"].map((kind) => marker(kind, fixes[fixes.length - 1], projection)),
  ];
}

/** @param {string} kind @param {Fix} fix @param {Projection} projection */
function marker(kind, { lat, lon }, { x, y }) {
  return svg("circle", { class: kind, cx: x(lon), cy: y(lat), r: kind === "halo" ? 13 : 5.5 });
}

/** @param {Projection} projection */
function grid({ width, height, x, y, meridians, parallels }) {
  const [lons, lats] = [
    meridians(MOST_GRID_PX),
    parallels(MOST_GRID_PX).filter((lat) => Math.abs(lat) <= 90),
  ];
  const lines = [
    ...lons.map((lon) => `M${x(lon)} 0V${height}`),
    ...lats.map((lat) => `M0 ${y(lat)}H${width}`),
  ];
  return [
    svg("path", { class: "grid", d: lines.join("") }),
    ...lons
      .filter((lon) => x(lon) < width - CORNER_PX)
      .map((lon) => svg("text", { x: x(lon) + 4, y: 14 }, longitude(lon))),
    ...lats
      .filter((lat) => y(lat) > CORNER_PX && y(lat) < height - CORNER_PX)
      .map((lat) => svg("text", { x: 6, y: y(lat) - 4 }, latitude(lat))),
  ];
}

/** @param {Projection} projection */
function scaleBar({ height, metresAPixel }) {
  const [metres, y] = [roundDown(MOST_SCALE_PX * metresAPixel), height - INSET_PX];
  return svg(
    "g",
    { class: "scale" },
    svg("path", { d: `M${INSET_PX} ${y - 5}v5h${metres / metresAPixel}v-5` }),
    svg("text", { x: INSET_PX + 5, y: y - 6 }, formatDistance(metres)),
  );
}

/** @param {number} lat */
function latitude(lat) {
  return angle(lat, "N", "S");
}

/** @param {number} lon */
function longitude(lon) {
  return angle(wrapLongitude(lon), "E", "W");
}

/** @param {number} degrees @param {string} positive @param {string} negative */
function angle(degrees, positive, negative) {
  return `${Number(Math.abs(degrees).toFixed(5))}°${degrees < 0 ? negative : positive}`;
}
