// Calls to the node that served the page.

import { queryString } from "../route.js";
import { setClockBy } from "./clock.js";
import { session } from "./session.js";
/** @import { Params } from "../route.js" */
/** @import { Answers } from "./types.js" */

const TIMEOUT_MS = 120_000;
/** Quotes within strings are escaped, so this matches only a real field. */
const LONG_INTEGER = /"value":(-?\d{16,})(?=[,}])/g;

export class ApiError extends Error {
  /** @param {string} detail @param {number} [status] */
  constructor(detail, status) {
    super(detail);
    this.status = status;
  }
}

/**
 * @template {keyof Answers} Call
 * @param {Call} call
 * @param {Params} params
 * @param {AbortSignal} signal
 * @returns {Promise<Answers[Call]>}
 */
export async function get(call, params, signal) {
  const response = await request(call, params, AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]));
  const text = await response.text();
  signal.throwIfAborted();
  return parseAnswer(text);
}

/**
 * Follows the cursor, since the node may end a page early, until it has about `most` readings.
 * @param {"latest" | "readings"} call
 * @param {Params} params
 * @param {number} most
 * @param {AbortSignal} signal
 */
export async function getPages(call, params, most, signal) {
  let { readings, next } = await get(call, params, signal);
  while (next && readings.length < most) {
    const page = await get(call, { ...params, cursor: next }, signal);
    [readings, next] = [readings.concat(page.readings), page.next];
  }
  return { readings, next };
}

/** @param {string} call @param {Params} params @param {AbortSignal} signal */
export async function request(call, params, signal) {
  const [sent, headers] = [Date.now(), { authorization: `Bearer ${session.token}` }];
  const url = `/v1/${call}${queryString(params)}`;
  const response = await fetch(url, { headers, signal, cache: "no-store" }).catch(() => {
    throw new ApiError("the node does not answer");
  });
  setClockBy(response, sent);
  if (response.ok) return response;
  if (response.status === 401)
    session.signOut("The node does not know that token. It may have been revoked.");
  const problem = await response.json().catch(() => ({}));
  throw new ApiError(problem.detail ?? `the node answered ${response.status}`, response.status);
}

/**
 * Keeps what JavaScript would round away: the digits of 64-bit integers, and microseconds.
 * @param {string} text
 */
export function parseAnswer(text) {
  const answer = JSON.parse(text.replace(LONG_INTEGER, '$&,"digits":"$1"'));
  for (const reading of answer.readings ?? []) {
    const [, belowMs = "0"] = /\.\d{3}(\d+)/.exec(reading.time) ?? [];
    reading.time = Date.parse(reading.time) + Number(`0.${belowMs}`);
  }
  return answer;
}
