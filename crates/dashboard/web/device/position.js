// Finding a device's position among its metrics, and pairing coordinates into fixes.

/** @import { Reading } from "../api/types.js" */
/** @import { Row } from "./history.js" */

/** @typedef {{ time: number, lat: number, lon: number }} Fix */

const COORDINATE = /^(|.*[._/ -])(?:(lat|latitude)|lon|lng|long|longitude)$/i;
/** Some devices send each coordinate in a message of its own. */
const MOST_APART_MS = 5000;

/**
 * The names of a latitude and a longitude that are nested alike, such as `gps.lat` and `gps.lng`.
 * @param {Map<string, Reading>} latest
 */
export function findPosition(latest) {
  /** @type {Map<string, string[]>} */
  const pairs = new Map();
  for (const { metric, value } of latest.values()) {
    const match = typeof value === "number" && COORDINATE.exec(metric);
    if (!match) continue;
    const [, prefix, latitude] = match;
    const pair = pairs.get(prefix) ?? [];
    pair[latitude ? 0 : 1] = metric;
    if (pair[0] && pair[1]) return pair;
    pairs.set(prefix, pair);
  }
  return null;
}

/**
 * Longitudes run on past ±180°, so that crossing the antimeridian is a short step.
 * @param {Row[]} rows Of latitude and longitude.
 */
export function toFixes(rows) {
  /** @type {Fix[]} */
  const fixes = [];
  /** @type {Row | undefined} */
  let half;
  for (const row of rows) {
    const other = half && row.time - half.time <= MOST_APART_MS ? half.cells : [];
    const [lat, lon] = [0, 1].map((index) => (row.cells[index] ?? other[index])?.value);
    half = lat === undefined || lon === undefined ? row : undefined;
    if (typeof lat !== "number" || typeof lon !== "number") continue;
    // Receivers report 0, 0 while they have no fix.
    if ((lat === 0 && lon === 0) || Math.abs(lat) > 90 || Math.abs(lon) > 360) continue;
    const before = fixes.at(-1)?.lon ?? lon;
    fixes.push({ time: row.time, lat, lon: before + wrapLongitude(lon - before) });
  }
  return fixes;
}

/** @param {number} degrees */
export function wrapLongitude(degrees) {
  return degrees - 360 * Math.round(degrees / 360);
}
