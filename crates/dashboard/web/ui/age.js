// Ages, such as "3 min ago", that count on by themselves.

import { now } from "../api/clock.js";
import { h, patch } from "./dom.js";
import { DATE_AND_TIME, MINUTE, SECOND, formatDuration } from "./format.js";

const JUST_NOW_MS = 5 * SECOND;
const RECENT_MS = 5 * MINUTE;

/** @param {number} time */
export function age(time) {
  const datetime = new Date(time).toISOString();
  return h("time", { class: "age", datetime, title: DATE_AND_TIME.format(time) }, describeAge(time));
}

/** @param {number} time */
export function isRecent(time) {
  return now() - time < RECENT_MS;
}

export function keepAgesCurrent() {
  setInterval(() => {
    for (const element of document.querySelectorAll("time.age")) {
      patch(element, describeAge(Date.parse(element.getAttribute("datetime") ?? "")));
    }
  }, SECOND);
}

/** @param {number} time */
function describeAge(time) {
  const ms = now() - time;
  if (Math.abs(ms) < JUST_NOW_MS) return "just now";
  return ms > 0 ? `${formatDuration(ms)} ago` : `${formatDuration(-ms)} ahead`;
}
