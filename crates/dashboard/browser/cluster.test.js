// The pages of the cluster and its gateways, against separate processes, some of which are killed.

import { after, before, test } from "node:test";
import { launchChromium } from "./chromium.js";
import { Programs, eventually } from "./programs.js";
import { PHONE, assertFitsWidth, cell, newVisitor, reads, tile } from "./visitor.js";
/** @import { TestContext } from "node:test" */
/** @import { Gateway } from "../web/api/types.js" */

const [programs, browser] = [new Programs(), await launchChromium()];
let token = "";

before(async () => {
  await programs.cluster("--dc", "eu:2", "--dc", "us:1", "--gateways", "2");
  token = await eventually(() => programs.token("reader", "read"));
});
after(() => Promise.all([browser.close(), programs.close()]));

/** @param {TestContext} t @param {string} section @param {Parameters<typeof newVisitor>[3]} [options] */
async function open(t, section, options) {
  const page = await newVisitor(t, browser, programs.url, options);
  await page.goto(`/#token=${token}`);
  await page.getByRole("link", { name: section }).click();
  return page;
}

test("a gateway that stops is listed first, as silent, with its last report", async (t) => {
  await programs.call("POST", "gateways", { name: "depot" });
  const page = await open(t, "Gateways", PHONE);
  await reads(page.locator(".badge"), "connected", "connected", "invited");
  await programs.kill("gateway-2");
  await reads(page.locator(".badge"), "silent", "connected", "invited");
  await reads(page.getByRole("rowheader"), "gateway-2", "gateway-1", "depot");
  await reads(cell(page, "gateway-2", "Last contact"), /^(just now|\d+ \w+ ago)with \w+-\d$/);
  await reads(cell(page, "gateway-2", "Backlog"), "0");
  await assertFitsWidth(page);
});

test("a gateway's backlog, losses and problems are shown", async (t) => {
  const [report] = (await programs.call("GET", "gateways")).gateways.filter(
    (/** @type {Gateway} */ { state }) => state === "connected",
  );
  Object.assign(report.readings, { pending: 1_250_000, evicted: 3, rejected: 4 });
  Object.assign(report.spool, { bytes: 900 << 20, oldest_seconds: 200_000, hours_left: 5.5 });
  report.problems = ["<b>the spool is nearly full</b>"];
  const page = await open(t, "Devices");
  await page.route("**/v1/gateways", (route) => route.fulfill({ json: { gateways: [report] } }));
  await page.getByRole("link", { name: "Gateways" }).click();
  await reads(cell(page, report.name, "Backlog"), "1,250,000oldest 2 d");
  await reads(cell(page, report.name, "Not stored"), "7");
  await reads(cell(page, report.name, "Spool"), "900 MiB of 1 GiB, room for 5 h");
  await reads(page.locator(".problems"), ...report.problems);
});

test("a device's page says when its node is gone, and goes on when it is back", async (t) => {
  const write = (/** @type {number} */ value) =>
    eventually(() => programs.write([{ device: "well", metric: "depth", value }]));
  await write(1);
  const page = await open(t, "Devices", { callsMayFail: true });
  await page.getByRole("link", { name: "well" }).click();
  await reads(page.getByRole("status"), "Live");
  await programs.kill("eu-1");
  await reads(page.getByRole("status"), "Reconnecting");
  await reads(page.getByRole("alert").first(), /the node does not answer/);
  programs.start("eu-1");
  await write(2);
  await reads(tile(page, "depth").locator(".value"), "2");
  await reads(page.getByRole("status"), "Live");
  await reads(page.getByRole("alert"));
});

test("the ring shows a dead node in its datacenter, and the hints that wait for it", async (t) => {
  const page = await open(t, "Cluster", PHONE);
  const health = (/** @type {string} */ dc) => page.getByLabel(`Datacenter ${dc}`).locator(".badge");
  await reads(health("us"), "up");
  await programs.kill("us-1");
  await programs.write([{ device: "well", metric: "depth", value: 3 }]);
  await reads(health("us"), "down");
  await reads(health("eu"), "up", "up");
  await reads(cell(page, "us-1", "Hints owed"), /^[1-9]/);
  await reads(cell(page, "eu-1", "Hints held"), /^[1-9]/);
  await reads(cell(page, "eu-1", "Repair lag"), /^\d+ (s|min)$/);
  await reads(page.locator(".figure").first(), "2 of 3");
  await assertFitsWidth(page);
});

test("nodes on Cassandra have no ring figures", async (t) => {
  const page = await open(t, "Devices");
  const storage = { cassandra_nodes: 3, cassandra_down: 1 };
  const nodes = [{ name: "eu-1", dc: "eu", up: true, storage, problems: ["Cassandra does not answer"] }];
  await page.route("**/v1/status", (route) => route.fulfill({ json: { version: "1.0.0", nodes } }));
  await page.getByRole("link", { name: "Cluster" }).click();
  await reads(page.getByLabel("Datacenter eu").locator("td"), "up", "2 of 3", "Cassandra does not answer");
  await reads(page.locator(".summary dt"), "Nodes up", "Problems");
});
