// Work that waits, repeats or starts over. All of it ends with an AbortSignal.

/** A slow call is followed by a rest this many times as long, so that an open tab cannot keep a node busy. */
const REST_PER_WORK = 3;

/** @template [T=void] */
export class Topic {
  /** @type {Set<(message: T) => void>} */
  #listeners = new Set();

  /** @param {(message: T) => void} listener @param {AbortSignal} [signal] */
  listen(listener, signal) {
    if (signal?.aborted) return;
    this.#listeners.add(listener);
    signal?.addEventListener("abort", () => this.#listeners.delete(listener));
  }

  /** @param {T} message */
  emit(message) {
    for (const listener of [...this.#listeners]) listener(message);
  }
}

/**
 * Ends early, and without an error, on `signal`.
 * @param {number} ms
 * @param {AbortSignal} signal
 */
export function sleep(ms, signal) {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", wake);
      resolve(undefined);
    };
    const timer = setTimeout(wake, signal.aborted ? 0 : ms);
    signal.addEventListener("abort", wake);
  });
}

/**
 * Gives a function that aborts the last run of `task` and begins another.
 * @param {(signal: AbortSignal) => unknown} task
 * @param {AbortSignal} [parent]
 */
export function restartable(task, parent) {
  let run = new AbortController();
  parent?.addEventListener("abort", () => run.abort());
  return (delayMs = 0) => {
    run.abort();
    if (parent?.aborted) return;
    const { signal } = (run = new AbortController());
    if (delayMs) void sleep(delayMs, signal).then(() => signal.aborted || task(signal));
    else task(signal);
  };
}

/**
 * Runs `task` each time that the tab is shown, and aborts it when the tab is hidden.
 * @param {(signal: AbortSignal) => unknown} task
 * @param {AbortSignal} parent
 */
export function whileVisible(task, parent) {
  const restart = restartable((signal) => document.hidden || task(signal), parent);
  document.addEventListener("visibilitychange", () => restart(), { signal: parent });
  restart();
}

/**
 * Repeats `task` while the tab is visible, and tells `report` of each failure, or of none.
 * @param {(signal: AbortSignal) => Promise<void>} task
 * @param {{ everyMs: number, report: (error?: unknown) => void, signal: AbortSignal }} options
 */
export function poll(task, { everyMs, report, signal: parent }) {
  whileVisible(async (signal) => {
    while (!signal.aborted) {
      const began = performance.now();
      const error = await task(signal).catch((/** @type {unknown} */ failure) => failure);
      if (signal.aborted) return;
      report(error);
      await sleep(Math.max(everyMs, REST_PER_WORK * (performance.now() - began)), signal);
    }
  }, parent);
}
