// A user in a fresh browser profile. Any dialog, error or request to another origin fails the test.

import assert from "node:assert/strict";
import { PLACE } from "./chromium.js";
import { eventually } from "./programs.js";
/** @import { TestContext } from "node:test" */
/** @import { Browser, BrowserContextOptions, Locator, Page } from "playwright-core" */

export const PHONE = { viewport: { width: 390, height: 844 }, hasTouch: true, isMobile: true };

/** What Chromium logs by itself for a call that fails. */
const FAILED_CALL = /^Failed to load resource/;

/**
 * @param {TestContext} test
 * @param {Browser} browser
 * @param {string} origin
 * @param {BrowserContextOptions & { callsMayFail?: boolean }} [options]
 */
export async function newVisitor(test, browser, origin, { callsMayFail, ...options } = {}) {
  const context = await browser.newContext({ ...PLACE, baseURL: origin, ...options });
  const page = await context.newPage();
  /** @type {string[]} */
  const faults = [];
  page.on("pageerror", (error) => faults.push(`${error.stack}`));
  page.on("request", (request) => new URL(request.url()).origin === origin || faults.push(request.url()));
  page.on("console", (message) => {
    const isExpected = callsMayFail && FAILED_CALL.test(message.text());
    if (message.type() === "error" && !isExpected) faults.push(`${message.text()} ${message.location().url}`);
  });
  page.on("dialog", (dialog) => {
    faults.push(`dialog: ${dialog.message()}`);
    void dialog.dismiss();
  });
  test.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  return page;
}

/**
 * Waits until the elements that `locator` finds read as expected.
 * @param {Locator} locator
 * @param {(string | RegExp)[]} expected
 */
export function reads(locator, ...expected) {
  return eventually(async () => {
    const texts = await locator.allTextContents();
    const matched = expected.map((want, index) =>
      want instanceof RegExp && want.test(texts[index]) ? texts[index] : want,
    );
    assert.deepEqual(texts, matched);
  });
}

/** @param {Page} page @param {string} name */
export function press(page, name) {
  return page.getByRole("button", { name, exact: true }).click();
}

/** @param {Page} page @param {string} metric */
export function tile(page, metric) {
  return page.locator(".tile").filter({ has: page.getByText(metric, { exact: true }) });
}

/** @param {Page} page @param {string} row @param {string} column */
export function cell(page, row, column) {
  return page
    .locator("tr", { has: page.getByRole("rowheader", { name: row }) })
    .locator(`[data-title="${column}"]`);
}

/** @param {Locator} locator */
export async function boxOf(locator) {
  await locator.scrollIntoViewIfNeeded();
  return (await locator.boundingBox()) ?? assert.fail("it is not on the page");
}

/** @param {Page} page */
export async function assertFitsWidth(page) {
  assert.equal(
    await page.evaluate(() => document.documentElement.scrollWidth),
    page.viewportSize()?.width,
    page.url(),
  );
}
