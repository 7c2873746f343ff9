// Generated readings.

/** @import { NewReading } from "./programs.js" */

/**
 * @param {string} device
 * @param {{ from: number, count: number, everyMs?: number }} times
 * @param {(index: number) => Record<string, unknown>} sample The values at each time, by metric.
 * @returns {NewReading[]}
 */
export function series(device, { from, count, everyMs = 1000 }, sample) {
  return Array.from({ length: count }, (_, index) => {
    const time = new Date(from + index * everyMs).toISOString();
    return Object.entries(sample(index)).map(([metric, value]) => ({ device, metric, time, value }));
  }).flat();
}

/**
 * A drive through towns and along motorways that ends at `end`, the same each time.
 * @param {string} device
 * @param {number} end
 */
export function drive(device, end, seconds = 6 * 3600, everySeconds = 2) {
  let seed = 11;
  const noise = () => (seed = (seed * 48_271) % 2_147_483_647) / 2_147_483_647 - 0.5;
  const round = (/** @type {number} */ value, digits = 0) => Number(value.toFixed(digits));
  const count = seconds / everySeconds;
  let [lat, lon, speed, fuel, turn] = [51.34, 9.5, 0, 96, 0];
  const times = { from: end - (count - 1) * everySeconds * 1000, count, everyMs: everySeconds * 1000 };
  return series(device, times, (index) => {
    const part = index / count;
    if (part > 0.52 && part < 0.58) return {};
    const isInTown = Math.sin(part * 26 + 3.6) + 0.5 * Math.sin(part * 61) < -0.55;
    const wanted = isInTown ? 32 + 22 * Math.sin(index / 23) : 80 + 5 * Math.sin(index / 170);
    speed = Math.max(0, speed + 0.06 * (wanted - speed) + (isInTown ? 9 : 3.5) * noise());
    turn = 0.997 * turn + 0.06 * noise();
    const heading = 0.95 + 1.1 * Math.sin(part * 8.5) + turn;
    const degrees = (speed * everySeconds) / 3600 / 111;
    lat += degrees * Math.cos(heading);
    lon += (degrees * Math.sin(heading)) / Math.cos((lat * Math.PI) / 180);
    fuel -= 12 * degrees;
    return {
      coolant: round(88 + 2 * noise()),
      fuel: round(fuel, 1),
      lat: round(lat, 6),
      load: round(25 + speed / 2 + 9 * noise(), 1),
      lon: round(lon, 6),
      rpm: round(700 + 8 * speed + 60 * noise()),
      speed: round(speed),
    };
  });
}
