// The system's Chromium, headless.

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";

const NAMES = ["chromium", "chromium-browser", "google-chrome"];

/** So that times read the same on every machine. */
export const PLACE = { locale: "en-GB", timezoneId: "UTC" };

export function launchChromium() {
  const dirs = (process.env.PATH ?? "").split(delimiter);
  const executablePath = NAMES.flatMap((name) => dirs.map((dir) => join(dir, name))).find(existsSync);
  if (!executablePath) throw new Error(`none of ${NAMES.join(", ")} is on the PATH: install Chromium`);
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}
