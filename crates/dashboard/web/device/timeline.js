// The metric and the span of time that a device's page shows.

import { get } from "../api/client.js";
import { Topic } from "../tasks.js";
import { DAY, HOUR, MINUTE, SECOND } from "../ui/format.js";
/** @import { LiveDevice } from "./live.js" */

/** In Unix milliseconds, without `to` itself. @typedef {{ from: number, to: number }} Span */

export const PRESETS = Object.entries({
  "5m": 5 * MINUTE,
  "15m": 15 * MINUTE,
  "1h": HOUR,
  "6h": 6 * HOUR,
  "1d": DAY,
  "7d": 7 * DAY,
  "30d": 30 * DAY,
  All: Infinity,
});

const SHORTEST_MS = 20;
/** The page opens on the shortest preset that holds this many of the metric's last readings. */
const OPENING_READINGS = 500;
const EARLIEST = Date.parse("0000-01-01T00:00:00Z");
const LATEST = Date.parse("5399-12-31T23:59:59Z");

export class Timeline {
  /** The user has chosen another span. */
  moved = new Topic();
  /** The user has chosen another metric. */
  selected = new Topic();
  /** The time under the pointer. @type {Topic<number | null>} */
  pointed = new Topic();

  /**
   * A fixed span, or the length of one that ends at the last reading and moves with it.
   * @type {Span | number}
   */
  view = HOUR;
  #first = Infinity;
  #last = -Infinity;

  /** @param {LiveDevice} device @param {string} metric */
  constructor(device, metric) {
    this.device = device;
    this.metric = metric;
    const widen = (/** @type {Iterable<{ time: number }>} */ readings) => {
      for (const { time } of readings) {
        [this.#first, this.#last] = [Math.min(this.#first, time), Math.max(this.#last, time)];
      }
    };
    device.changed.listen((readings) => widen(readings ?? device.latest.values()));
    widen(device.latest.values());
  }

  /**
   * Takes the view from the URL, or else fits one to the readings.
   * @param {URLSearchParams} params
   * @param {AbortSignal} signal
   */
  async open(params, signal) {
    const { query } = this.device;
    const [oldest, newest] = await Promise.all([
      get("readings", { ...query, limit: 1 }, signal),
      get("readings", { ...query, metric: this.metric, order: "desc", limit: OPENING_READINGS }, signal),
    ]);
    this.#first = Math.min(this.#first, oldest.readings[0]?.time ?? Infinity);
    const covered = this.#lastOfMetric - (newest.readings.at(-1)?.time ?? this.#last);
    const fitting = PRESETS.find(([, length]) => length > covered)?.[1] ?? Infinity;
    // A new device would fill only the end of even the shortest preset.
    const isNew = this.#last - this.#first < PRESETS[0][1];
    this.view = viewOf(params) ?? (isNew ? Infinity : fitting);
  }

  /** @returns {Span} */
  get span() {
    if (typeof this.view !== "number") return this.view;
    const length =
      this.view === Infinity ? Math.max(Math.ceil(this.#last - this.#first) + 1, SECOND) : this.view;
    // A metric that fell silent before the others would show an empty chart.
    const last = this.#last - this.#lastOfMetric < length ? this.#last : this.#lastOfMetric;
    const to = Math.floor(last) + 1;
    return { from: Math.max(to - length, EARLIEST), to };
  }

  get isFollowing() {
    return typeof this.view === "number";
  }

  /** The view as parameters of the URL. */
  get params() {
    const { view } = this;
    if (typeof view !== "number") return { last: undefined, ...spanParams(view) };
    return { last: view === Infinity ? "all" : view / SECOND, from: undefined, to: undefined };
  }

  /** @param {string} metric */
  select(metric) {
    this.metric = metric;
    this.selected.emit();
    if (this.isFollowing) this.moved.emit();
  }

  /** @param {Span | number} view */
  show(view) {
    this.view = view;
    this.moved.emit();
  }

  /**
   * Stays within reach of the readings, and follows them again on arriving at the last.
   * @param {Span} wanted
   */
  moveTo(wanted) {
    const length = Math.max(Math.round(wanted.to - wanted.from), SHORTEST_MS);
    const from = Math.floor(Math.max(wanted.from, this.#first - length / 2, EARLIEST));
    if (from + length < this.#last) return this.show({ from, to: from + length });
    const { span } = this;
    const isWidening = length > span.to - span.from;
    this.show(isWidening && length > this.#last - this.#first ? Infinity : length);
  }

  /**
   * @param {number} factor Of the span's length.
   * @param {number} [anchor] The part of the span that stays put.
   */
  zoom(factor, anchor = this.isFollowing ? 1 : 0.5) {
    const { from, to } = this.span;
    const growth = (to - from) * (factor - 1);
    this.moveTo({ from: from - growth * anchor, to: to + growth * (1 - anchor) });
  }

  /** @param {number} lengths */
  pan(lengths) {
    const { from, to } = this.span;
    const shift = (to - from) * lengths;
    this.moveTo({ from: from + shift, to: to + shift });
  }

  get #lastOfMetric() {
    return this.device.latest.get(this.metric)?.time ?? this.#last;
  }
}

/** As the API and the URL take it. @param {Span} span */
export function spanParams({ from, to }) {
  const text = (/** @type {number} */ time) =>
    new Date(Math.min(Math.max(time, EARLIEST), LATEST)).toISOString();
  return { from: text(from), to: text(to) };
}

/** @param {URLSearchParams} params @returns {Span | number | undefined} */
function viewOf(params) {
  const [from, to] = ["from", "to"].map((name) => Date.parse(params.get(name) ?? ""));
  if (to - from >= SHORTEST_MS) return { from, to };
  const length = params.get("last") === "all" ? Infinity : Math.round(Number(params.get("last")) * SECOND);
  return length >= SHORTEST_MS ? length : undefined;
}
