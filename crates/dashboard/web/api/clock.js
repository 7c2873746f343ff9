// The node's time. Ages would be wrong by however much the browser's clock is.

let offsetMs = 0;

export function now() {
  return Date.now() + offsetMs;
}

/**
 * A `Date` header is cut to whole seconds and was written at some point of the round trip, so it only
 * bounds the offset. Moving no further than those bounds leaves a good clock alone, and keeps ages steady.
 * @param {Response} response
 * @param {number} sent By the browser's clock.
 */
export function setClockBy(response, sent) {
  const date = Date.parse(response.headers.get("date") ?? "");
  if (date) offsetMs = Math.min(Math.max(offsetMs, date - Date.now()), date + 1000 - sent);
}
