// Rewrites the README's picture, from a generated drive.

import { resolve } from "node:path";
import { PLACE, launchChromium } from "./chromium.js";
import { Programs, eventually } from "./programs.js";
import { drive } from "./readings.js";

const PICTURE = resolve(import.meta.dirname, "../../../docs/images/dashboard.png");

const [programs, browser] = [new Programs(), await launchChromium()];
try {
  const link = await programs.dev();
  const page = await browser.newPage({
    ...PLACE,
    viewport: { width: 1200, height: 730 },
    deviceScaleFactor: 1.25,
  });
  await page.goto(link);
  await eventually(() => programs.write(drive("truck-7", Date.now())));
  await page.goto(`${programs.url}/#/device?name=truck-7&metric=speed&last=21600`);
  await page.getByText("Mean and range").waitFor();
  await page.locator(".route").waitFor();
  await page.screenshot({ path: PICTURE });
} finally {
  await Promise.all([browser.close(), programs.close()]);
}
