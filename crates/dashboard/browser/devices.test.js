// Signing in and the pages of devices, against `longhaul dev`.

import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { launchChromium } from "./chromium.js";
import { Programs, eventually } from "./programs.js";
import { series } from "./readings.js";
import { PHONE, assertFitsWidth, boxOf, newVisitor, press, reads, tile } from "./visitor.js";
/** @import { TestContext } from "node:test" */
/** @import { Page } from "playwright-core" */

const SCRIPT = "<script>alert(1)</script>";
const IMAGE = '<img src="/x" onerror="alert(2)">';
const AWKWARD_NAMES = [SCRIPT, "a/b #1?c=50%&d+e", "W".repeat(256), ".."];
const LONG_AGO = Date.parse("2019-05-01T00:00:00Z");
const SPIKE = { index: 3333, value: 900 };

const [programs, browser] = [new Programs(), await launchChromium()];
let link = "";

before(async () => {
  link = await programs.dev();
  const once = { from: LONG_AGO, count: 1 };
  const readings = [
    ...AWKWARD_NAMES.flatMap((name) =>
      series(name, once, () => ({ [IMAGE]: SCRIPT, ["m".repeat(256)]: "x".repeat(65_536) })),
    ),
    ...Array.from({ length: 30 }, (_, index) =>
      series(`Pump-${10 + index}`, once, () => ({ bar: 2 })),
    ).flat(),
    ...series("plc", once, () =>
      Object.fromEntries(Array.from({ length: 2000 }, (_, index) => [`r${index}`, index])),
    ),
    ...series("boiler", { from: LONG_AGO, count: 7200 }, (index) => ({
      heat: index === SPIKE.index ? SPIKE.value : 60,
    })),
    ...series("patchy", { from: LONG_AGO, count: 300 }, (index) =>
      index < 100 || index >= 200 ? { level: 5 } : {},
    ),
    ...[0, 6].flatMap((hour) =>
      series("shifts", { from: LONG_AGO + hour * 3_600_000, count: 2500, everyMs: 2000 }, () => ({
        level: 5,
      })),
    ),
    // At 60° north, this is as far east as north, across the antimeridian, with one lost fix.
    ...series("ferry", { from: LONG_AGO, count: 101 }, (index) => ({
      "gps.Latitude": index === 30 ? 0 : 59.95 + index / 1000,
      "gps.LNG": index === 30 ? 0 : ((359.9 + index / 500) % 360) - 180,
    })),
  ];
  await eventually(() => programs.write(readings));
});
after(() => Promise.all([browser.close(), programs.close()]));

/** @param {TestContext} t @param {Parameters<typeof newVisitor>[3]} [options] */
async function signedIn(t, options) {
  const page = await newVisitor(t, browser, programs.url, options);
  await page.goto(link);
  await reads(page.locator("h1"), "Devices");
  return page;
}

/** @param {Page} page @param {string} name @param {Record<string, string>} [params] */
function openDevice(page, name, params) {
  return page.goto(`/#/device?${new URLSearchParams({ name, ...params })}`);
}

/** @param {Page} page */
function caption(page) {
  return page.locator(".chart + .note > :first-child");
}

describe("signing in", () => {
  test("the link that dev prints signs in, and leaves no token in the URL or the history", async (t) => {
    const page = await signedIn(t);
    assert.equal(page.url(), `${programs.url}/#/devices`);
    await page.reload();
    await reads(page.locator("h1"), "Devices");
    await page.goBack();
    assert.equal(page.url(), "about:blank");
  });

  test("only a token that may read gets in, until it is signed out or revoked", async (t) => {
    const page = await newVisitor(t, browser, programs.url, { callsMayFail: true });
    const submit = async (/** @type {string} */ token) => {
      await page.getByLabel("Token").fill(token);
      await page.keyboard.press("Enter");
    };
    await page.goto("/#/gateways");
    await submit("lh_wrong");
    await reads(page.getByRole("alert"), /does not know that token/);
    await submit(await programs.token("writer", "write"));
    await reads(page.getByRole("alert"), /may not read/);

    const token = await programs.token("reader", "read");
    await submit(token);
    await reads(page.locator("h1"), "Gateways");
    await press(page, "Sign out");
    assert.equal(await page.evaluate(() => sessionStorage.length), 0);

    await submit(token);
    await reads(page.locator("h1"), "Gateways");
    await programs.call("DELETE", "tokens/reader");
    await page.evaluate(() => (location.hash = "#/cluster"));
    await reads(page.getByRole("alert"), /revoked/);
  });
});

describe("devices", () => {
  test("search finds part of a name in any case, a page at a time", async (t) => {
    const page = await signedIn(t);
    const [search, names] = [page.getByLabel("Search devices"), page.getByRole("rowheader")];
    const pumps = Array.from({ length: 30 }, (_, index) => `Pump-${10 + index}`);
    await search.fill("RUCK");
    await reads(names, "truck-1", "truck-2");
    await search.fill("pump");
    await reads(names, ...pumps.slice(0, 25));
    await press(page, "Next");
    await reads(names, ...pumps.slice(25));
    await search.fill("nothing like it");
    await page.getByText("No match").waitFor();
  });

  test("hostile and awkward names are text, lead to their pages, and fit a phone", async (t) => {
    const page = await signedIn(t, PHONE);
    for (const name of AWKWARD_NAMES) {
      await page.getByLabel("Search devices").fill(name);
      await reads(page.getByRole("rowheader"), name);
      await assertFitsWidth(page);
      await page.getByRole("link", { name }).click();
      await reads(page.locator("h1"), name);
      await reads(tile(page, IMAGE).locator(".value"), SCRIPT);
      await reads(page.locator(".texts dd"), SCRIPT);
      await tile(page, "m".repeat(256)).click();
      await reads(page.locator(".texts dd"), "x".repeat(65_536));
      assert.equal(await page.locator("main :is(script, img)").count(), 0);
      await assertFitsWidth(page);
      await page.goBack();
    }
  });

  test("another keyspace has other devices", async (t) => {
    await programs.call("POST", "keyspaces", { name: "lab" });
    await programs.write([{ device: "scale", metric: "grams", value: 12 }], "lab");
    const page = await newVisitor(t, browser, programs.url);
    await page.goto(`/#token=${programs.adminToken}`);
    await page.getByLabel("Keyspace").selectOption("lab");
    await page.getByRole("link", { name: "scale" }).click();
    await reads(tile(page, "grams").locator(".value"), "12");
  });
});

describe("latest values", () => {
  test("they change live, in full, and old backlog reaches only the chart", async (t) => {
    const page = await signedIn(t);
    const write = (/** @type {number} */ agoMs, /** @type {string} */ value, metric = "count") =>
      programs.call(
        "POST",
        "readings",
        `{"readings":[{"device":"meter","metric":"${metric}","time":${Date.now() - agoMs},"value":${value}}]}`,
      );
    await openDevice(page, "meter", { last: "3600" });
    await page.getByText("No readings").waitFor();
    await write(600_000, "1");
    await reads(tile(page, "count"), /^count11[01] min ago$/);
    await write(0, "9007199254740993");
    await reads(tile(page, "count").locator(".value"), "9007199254740993");
    await reads(caption(page), "2 readings");
    await write(1_200_000, "7");
    await write(0, "true", "open");
    await reads(page.locator(".tile .value"), "9007199254740993", "true");
    await reads(caption(page), "3 readings");
  });

  test("ages go by the node's clock", async (t) => {
    await programs.write(
      series("clock", { from: Date.now() - 2.5 * 3_600_000, count: 1 }, () => ({ tick: 1 })),
    );
    const page = await signedIn(t);
    await page.clock.setSystemTime(LONG_AGO);
    await openDevice(page, "clock");
    await reads(tile(page, "tick").locator(".age"), "2 h ago");
  });

  test("thousands of metrics can be filtered", async (t) => {
    const page = await signedIn(t, PHONE);
    await openDevice(page, "plc");
    await page.getByText("14 of 2,000").waitFor();
    await assertFitsWidth(page);
    await page.getByLabel("Filter metrics").fill("r1999");
    await reads(page.locator(".tile .value"), "1999");
  });

  test("the stream closes when the tab is hidden or the page is left", async (t) => {
    const page = await signedIn(t);
    const streams = new Set();
    page.on("request", (request) => request.url().includes("/v1/stream") && streams.add(request));
    page.on("requestfailed", (request) => streams.delete(request));
    const areOpen = (/** @type {number} */ count) => eventually(() => assert.equal(streams.size, count));
    const setHidden = (/** @type {boolean} */ hidden) =>
      page.evaluate((value) => {
        Object.defineProperty(document, "hidden", { value, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
      }, hidden);
    await openDevice(page, "truck-1");
    await areOpen(1);
    await setHidden(true);
    await areOpen(0);
    await setHidden(false);
    await areOpen(1);
    await page.getByRole("link", { name: "Cluster" }).click();
    await areOpen(0);
  });
});

describe("history", () => {
  test("old data opens at its end, a band keeps a spike, and dragging zooms in to it", async (t) => {
    const page = await signedIn(t);
    await openDevice(page, "boiler");
    await reads(caption(page), "900 readings");
    await press(page, "All");
    await reads(caption(page), "Mean and range of each 15 s");

    const { x, y, width } = await boxOf(page.locator(".u-over"));
    const pointAt = (/** @type {number} */ index) =>
      page.mouse.move(x + (width * index) / 7200, y + 50, { steps: 2 });
    await pointAt(SPIKE.index);
    await reads(page.locator(".readout"), /^116 \(60 to 900\)/);
    await pointAt(SPIKE.index - 200);
    await page.mouse.down();
    await pointAt(SPIKE.index + 200);
    await page.mouse.up();
    await reads(caption(page), /^(39|40)\d readings$/);

    const zoomed = await caption(page).innerText();
    await page.waitForURL(/from=2019-05-01T00%3A52/);
    await page.reload();
    await reads(caption(page), zoomed);
    await press(page, "Zoom out");
    await reads(caption(page), /^(7[89]|8[01])\d readings$/);
  });

  test("a pinch zooms in on a phone", async (t) => {
    const page = await signedIn(t, PHONE);
    await openDevice(page, "boiler");
    await reads(caption(page), "900 readings");
    await assertFitsWidth(page);
    const { x, y, width } = await boxOf(page.locator(".u-over"));
    const devtools = await page.context().newCDPSession(page);
    for (const [index, apart] of [30, 50, 70, 90].entries()) {
      const touchPoints = [-apart, apart].map((offset, id) => ({ id, x: x + width / 2 + offset, y: y + 50 }));
      await devtools.send("Input.dispatchTouchEvent", {
        type: index ? "touchMove" : "touchStart",
        touchPoints,
      });
    }
    await devtools.send("Input.dispatchTouchEvent", { type: "touchEnd", touchPoints: [] });
    await reads(caption(page), /^(299|30[01]) readings$/);
  });

  test("no line is drawn across a gap", async (t) => {
    const page = await signedIn(t);
    await openDevice(page, "patchy");
    await reads(caption(page), "200 readings");
    const hasLineAt = (/** @type {number} */ part) =>
      page.locator("canvas").evaluate((/** @type {HTMLCanvasElement} */ canvas, across) => {
        const column =
          canvas.getContext("2d")?.getImageData(across * canvas.width, 0, 1, canvas.height).data ?? [];
        return column.some((red, index) => index % 4 === 0 && column[index + 2] - red > 100);
      }, part);
    const assertGap = () =>
      eventually(async () =>
        assert.deepEqual(await Promise.all([0.1, 0.5, 0.95].map(hasLineAt)), [true, false, true]),
      );
    await assertGap();
    await openDevice(page, "shifts", { last: "all" });
    await reads(caption(page), /^Mean and range/);
    await assertGap();
  });

  test("a track keeps its shape across the antimeridian, and skips lost fixes", async (t) => {
    const page = await signedIn(t, PHONE);
    await openDevice(page, "ferry");
    await page.getByText("60.05°N, 179.9°W").waitFor();
    const [start, end] = await page
      .locator("circle:is(.start, .end)")
      .evaluateAll((markers) => markers.map((marker) => marker.getBoundingClientRect().toJSON()));
    const [east, north] = [end.x - start.x, start.y - end.y];
    assert(east > 100 && Math.abs(east - north) < 2, `${east} px east and ${north} px north`);
    await reads(page.locator(".scale"), "5 km");
    await assertFitsWidth(page);

    await programs.write(
      series("ferry", { from: LONG_AGO + 101_000, count: 1 }, () => ({
        "gps.Latitude": 60.06,
        "gps.LNG": -179.8,
      })),
    );
    await page.getByText("60.06°N, 179.8°W").waitFor();
  });
});
