// The fleet, a page at a time.

import { get } from "../api/client.js";
import { linkTo, remember } from "../route.js";
import { poll, restartable } from "../tasks.js";
import { age, isRecent } from "../ui/age.js";
import { h, patch } from "../ui/dom.js";
import { formatCount, formatValue } from "../ui/format.js";
import { table } from "../ui/table.js";
import { emptyState, failureBanner, pageHeading, searchBox, verbatim } from "../ui/widgets.js";
/** @import { Device, Reading } from "../api/types.js" */
/** @import { Visit } from "../main.js" */
/** @import { Params } from "../route.js" */
/** @import { Column } from "../ui/table.js" */

/** @typedef {Device & { latest: Reading[] }} Row */

const PAGE_DEVICES = 25;
/** A search of a large fleet takes many calls. After this many, the user decides whether it goes on. */
const MOST_CALLS = { withMatches: 5, without: 100 };
/** The values of a device with more metrics are not fetched, since there is no asking for only some. */
const MOST_METRICS_TO_PREVIEW = 64;
const PREVIEWED_VALUES = 8;
const PREVIEWED_CHARACTERS = 24;
const TYPING_PAUSE_MS = 200;
const REFRESH_MS = 3000;

/** @type {Column<Row>[]} */
const COLUMNS = [
  { title: "Device", cell: deviceLink },
  { title: "Latest values", class: "preview", cell: ({ latest }) => latest.map(preview) },
  { title: "Metrics", class: "number count", cell: ({ metrics }) => formatCount(metrics) },
  { title: "Last heard", class: "number heard", cell: ({ last_heard }) => age(Date.parse(last_heard)) },
];

/** @param {Visit} visit */
export function devicesPage({ keyspace, params, signal: leaving }) {
  let search = params.get("search") ?? "";
  /** The cursors that led to this page. @type {string[]} */
  let trail = [];
  /** @type {string | undefined} */
  let next;

  const banner = failureBanner();
  const list = h("section", { class: "card devices" }, emptyState("Loading…"));
  const previousButton = h("button", { onclick: () => turnTo(trail.slice(0, -1)) }, "Previous");
  const nextButton = h("button", { onclick: () => next && turnTo([...trail, next]) }, "Next");
  const pager = h("nav", { class: "pager", "aria-label": "Pages", hidden: true }, previousButton, nextButton);

  /** @param {AbortSignal} signal */
  async function refresh(signal) {
    const page = await findDevices({ keyspace, search }, trail.at(-1), signal);
    const rows = await withLatest(page.devices, keyspace, signal);
    next = page.next;
    patch(list, rows.length > 0 ? table(COLUMNS, rows) : nothingFound(search, next, trail));
    list.ariaBusy = null;
    [previousButton.disabled, nextButton.disabled] = [trail.length === 0, !next];
    pager.hidden = previousButton.disabled && nextButton.disabled;
  }

  const load = restartable((signal) => {
    remember({ search });
    poll(refresh, { everyMs: REFRESH_MS, report: banner.report, signal });
  }, leaving);

  /** @param {string[]} cursors */
  function turnTo(cursors, delayMs = 0) {
    [trail, next, list.ariaBusy] = [cursors, undefined, "true"];
    scrollTo(0, 0);
    load(delayMs);
  }

  const box = searchBox("Search devices", search, (text) => {
    search = text;
    turnTo([], TYPING_PAUSE_MS);
  });
  load();
  return [pageHeading("Devices", box), banner.element, list, pager];
}

/**
 * The node may answer with a short page before it has looked at every device.
 * @param {Params} query
 * @param {string | undefined} cursor
 * @param {AbortSignal} signal
 */
async function findDevices(query, cursor, signal) {
  const devices = [];
  for (let calls = 1; devices.length < PAGE_DEVICES; calls++) {
    /** @type {number} */
    const limit = PAGE_DEVICES - devices.length;
    const page = await get("devices", { ...query, cursor, limit }, signal);
    devices.push(...page.devices);
    cursor = page.next ?? undefined;
    if (!cursor || calls >= (devices.length > 0 ? MOST_CALLS.withMatches : MOST_CALLS.without)) break;
  }
  return { devices, next: cursor };
}

/**
 * @param {Device[]} devices
 * @param {string} keyspace
 * @param {AbortSignal} signal
 * @returns {Promise<Row[]>}
 */
async function withLatest(devices, keyspace, signal) {
  const names = devices
    .filter(({ metrics }) => metrics <= MOST_METRICS_TO_PREVIEW)
    .map(({ device }) => device);
  const readings =
    names.length > 0 ? (await get("latest", { keyspace, device: names }, signal)).readings : [];
  return devices.map((row) => ({
    ...row,
    latest: readings.filter(({ device }) => device === row.device).slice(0, PREVIEWED_VALUES),
  }));
}

/** @param {Row} row */
function deviceLink({ device, last_heard }) {
  const dot = h("span", { class: `dot ${isRecent(Date.parse(last_heard)) ? "good" : "neutral"}` });
  return h("a", { href: linkTo("device", { name: device }) }, dot, verbatim(device));
}

/** @param {Reading} reading */
function preview(reading) {
  return h(
    "span",
    {},
    verbatim(reading.metric),
    " ",
    h("b", {}, verbatim(formatValue(reading, PREVIEWED_CHARACTERS))),
  );
}

/** @param {string} search @param {string | undefined} next @param {string[]} trail */
function nothingFound(search, next, trail) {
  if (next) return emptyState("No match so far", "The fleet is large. Next searches further.");
  if (trail.length > 0) return emptyState("No more devices");
  if (search) return emptyState("No match", "No device has “", verbatim(search), "” in its name.");
  return emptyState("No devices yet", "A device appears here with its first reading.");
}
