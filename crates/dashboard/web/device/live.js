// A device's latest values, kept current by the node's stream.

import { getPages, parseAnswer } from "../api/client.js";
import { now } from "../api/clock.js";
import { streamEvents } from "../api/stream.js";
import { Topic, sleep, whileVisible } from "../tasks.js";
import { MINUTE } from "../ui/format.js";
/** @import { Reading } from "../api/types.js" */

const FIRST_RETRY_MS = 500;
const LONGEST_RETRY_MS = 15_000;
const MOST_METRICS = 50_000;
/** As on the node, a reading from further in the future never becomes latest. */
const MOST_AHEAD_MS = 10 * MINUTE;

export class LiveDevice {
  /** By metric. @type {Map<string, Reading>} */
  latest = new Map();
  /** Readings that have arrived, or `null` when any may have, unseen. @type {Topic<Reading[] | null>} */
  changed = new Topic();
  /** @type {Topic<{ isLive: boolean, error?: unknown }>} */
  connection = new Topic();

  /** @param {string} keyspace @param {string} device @param {AbortSignal} leaving */
  constructor(keyspace, device, leaving) {
    this.query = { keyspace, device };
    whileVisible((signal) => this.#follow(signal), leaving);
  }

  /** @param {AbortSignal} signal */
  async #follow(signal) {
    let retryMs = FIRST_RETRY_MS;
    while (!signal.aborted) {
      const began = performance.now();
      // Whatever ended the stream, the fetch below says whether the user has cause to worry.
      await this.#listen(signal).catch(() => {});
      if (signal.aborted) return;
      const error = await this.#fetchLatest(signal).catch((/** @type {unknown} */ failure) => failure);
      if (signal.aborted) return;
      this.connection.emit({ isLive: false, error });
      const hasLasted = performance.now() - began > LONGEST_RETRY_MS;
      retryMs = hasLasted ? FIRST_RETRY_MS : Math.min(2 * retryMs, LONGEST_RETRY_MS);
      await sleep(retryMs * (0.5 + Math.random() / 2), signal);
    }
  }

  /** @param {AbortSignal} signal */
  async #listen(signal) {
    for await (const { name, data } of streamEvents(this.query, signal)) {
      if (name === "message") this.#merge(parseAnswer(data).readings);
      if (name === "open" || name === "gap") {
        // Events wait in the stream meanwhile, so nothing falls between the two.
        await this.#fetchLatest(signal);
        this.connection.emit({ isLive: true });
      }
    }
  }

  /** @param {AbortSignal} signal */
  async #fetchLatest(signal) {
    const { readings } = await getPages("latest", this.query, MOST_METRICS, signal);
    this.latest = new Map(readings.map((reading) => [reading.metric, reading]));
    this.changed.emit(null);
  }

  /**
   * The stream repeats itself and carries old backlog, so only a reading's time counts.
   * @param {Reading[]} readings
   */
  #merge(readings) {
    const dated = readings.filter(({ time }) => time <= now() + MOST_AHEAD_MS);
    for (const reading of dated) {
      const held = this.latest.get(reading.metric);
      if (held ? reading.time >= held.time : this.latest.size < MOST_METRICS)
        this.latest.set(reading.metric, reading);
    }
    this.changed.emit(dated);
  }
}
