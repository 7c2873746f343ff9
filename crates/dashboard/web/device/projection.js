// Fits fixes into a box, north up, with a pixel as many metres wide as it is high at the middle latitude.

/** @import { Fix } from "./position.js" */

const METRES_A_DEGREE = 111_195;
/** Without it, the jitter of a parked device would fill the box. */
const LEAST_EXTENT_METRES = 100;
const MARGIN_PX = 40;

/** @typedef {ReturnType<typeof fitProjection>} Projection */

/** @param {Fix[]} fixes @param {number} width @param {number} height */
export function fitProjection(fixes, width, height) {
  const [lat, lon] = [extent(fixes.map((fix) => fix.lat)), extent(fixes.map((fix) => fix.lon))];
  const eastward = METRES_A_DEGREE * Math.max(Math.cos((lat.middle * Math.PI) / 180), 0.01);
  const fit = (/** @type {number} */ metres, /** @type {number} */ px) =>
    Math.max(metres, LEAST_EXTENT_METRES) / Math.max(px - 2 * MARGIN_PX, 1);
  const metresAPixel = Math.max(fit(lon.size * eastward, width), fit(lat.size * METRES_A_DEGREE, height));
  const [lonAPixel, latAPixel] = [metresAPixel / eastward, metresAPixel / METRES_A_DEGREE];
  return {
    width,
    height,
    metresAPixel,
    x: (/** @type {number} */ degrees) => width / 2 + (degrees - lon.middle) / lonAPixel,
    y: (/** @type {number} */ degrees) => height / 2 - (degrees - lat.middle) / latAPixel,
    meridians: (/** @type {number} */ mostPx) => multiples(lon.middle, width * lonAPixel, mostPx * lonAPixel),
    parallels: (/** @type {number} */ mostPx) =>
      multiples(lat.middle, height * latAPixel, mostPx * latAPixel),
  };
}

/** The greatest 1, 2 or 5 times a power of ten that is at most `limit`. @param {number} limit */
export function roundDown(limit) {
  const power = 10 ** Math.floor(Math.log10(limit));
  return power * ([5, 2].find((digit) => digit * power <= limit) ?? 1);
}

/**
 * Round values within a range.
 * @param {number} middle
 * @param {number} size
 * @param {number} mostApart
 */
function multiples(middle, size, mostApart) {
  const step = roundDown(mostApart);
  const [first, last] = [Math.ceil((middle - size / 2) / step), Math.floor((middle + size / 2) / step)];
  return Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
}

/** @param {number[]} values */
function extent(values) {
  const [least, greatest] = [Math.min(...values), Math.max(...values)];
  return { middle: (least + greatest) / 2, size: greatest - least };
}
