// Numbers, sizes and times as text.

/** @import { Reading } from "../api/types.js" */

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;
export const YEAR = 365 * DAY;

/** @type {[number, string][]} */
const TIME_UNITS = [
  [YEAR, "y"],
  [DAY, "d"],
  [HOUR, "h"],
  [MINUTE, "min"],
  [SECOND, "s"],
];
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

/** @param {number} count */
export function formatCount(count) {
  return count.toLocaleString("en");
}

/** @param {number} count @param {string} noun */
export function plural(count, noun) {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** Nine digits keep a coordinate whole, and hide a float's noise. @param {number} number */
export function formatNumber(number, digits = 9) {
  if (Number.isSafeInteger(number)) return String(number);
  const rounded = Number(number.toPrecision(digits));
  return Math.abs(rounded) < 1e15 ? String(rounded) : rounded.toExponential();
}

/** @param {Pick<Reading, "value" | "digits">} reading @param {number} mostCharacters */
export function formatValue({ value, digits }, mostCharacters) {
  if (typeof value !== "string")
    return digits ?? (typeof value === "number" ? formatNumber(value) : `${value}`);
  return value.length > mostCharacters ? `${value.slice(0, mostCharacters)}…` : value || '""';
}

/** @param {number} bytes */
export function formatBytes(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), BYTE_UNITS.length - 1);
  const amount = bytes / 1024 ** power;
  return `${Number(amount.toFixed(amount < 10 ? 1 : 0))} ${BYTE_UNITS[power]}`;
}

/** @param {number} metres */
export function formatDistance(metres) {
  return metres < 1000
    ? `${Math.round(metres)} m`
    : `${formatCount(Number((metres / 1000).toPrecision(3)))} km`;
}

/** In its largest unit, rounded down. @param {number} ms */
export function formatDuration(ms) {
  const [size, unit] = TIME_UNITS.find(([least]) => ms >= least) ?? [SECOND, "s"];
  return `${Math.floor(ms / size)} ${unit}`;
}

/** @param {Intl.DateTimeFormatOptions} fields */
export function timeFormat(fields) {
  return new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...fields });
}

export const DATE_AND_TIME = timeFormat({ dateStyle: "medium", timeStyle: "medium" });
