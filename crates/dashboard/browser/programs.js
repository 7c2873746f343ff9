// Real Longhaul processes on loopback, each set with its own ports and directory.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
/** @import { ChildProcess } from "node:child_process" */

/** @typedef {{ device: string, metric: string, time?: string, value: unknown }} NewReading */

const PROGRAMS = process.env.LONGHAUL_PROGRAMS ?? resolve(import.meta.dirname, "../../../target/debug");
const PORTS = { first: 10_000, inBlock: 100, blocks: 19 };
const PATIENCE_MS = 30_000;
const RETRY_MS = 100;

export class Programs {
  dir = mkdtempSync(join(tmpdir(), "longhaul-dashboard-"));
  /** All that the processes have printed. */
  output = "";
  /** The first node's. */
  url = "";
  adminToken = "";
  /** @type {Map<string, ChildProcess>} */
  #running = new Map();
  /** @type {Map<string, [program: string, ...args: string[]]>} */
  #commands = new Map();

  constructor() {
    process.once("exit", () => this.#running.forEach((child) => child.kill("SIGKILL")));
  }

  /** Runs `longhaul dev`, and gives the sign-in link that it prints. */
  async dev() {
    this.#commands.set("dev", ["longhaul", "dev", "--dir", this.dir, "--base-port", await freePorts()]);
    this.start("dev");
    const link = await eventually(
      () => /http:\S+#token=\S+(?=\n)/.exec(this.output)?.[0] ?? assert.fail(this.output),
    );
    this.#readClusterFile();
    return link;
  }

  /** Runs each node and gateway as a process of its own. @param {string[]} options Of `longhaul init`. */
  async cluster(...options) {
    execFileSync(resolve(PROGRAMS, "longhaul"), [
      "init",
      this.dir,
      "--base-port",
      await freePorts(),
      ...options,
    ]);
    const { nodes, gateways } = this.#readClusterFile();
    for (const { name, config } of nodes) this.#commands.set(name, ["longhaul", "node", "--config", config]);
    for (const { name, config } of gateways)
      this.#commands.set(name, ["longhaul-gateway", "--config", config]);
    for (const { name } of nodes) this.start(name);
    await eventually(() => this.call("GET", "latest?consistency=ALL"));
    for (const { name } of gateways) this.start(name);
  }

  /** @param {string} name */
  start(name) {
    const [program, ...args] = this.#commands.get(name) ?? assert.fail(`there is no ${name}`);
    const child = spawn(resolve(PROGRAMS, program), args, { stdio: ["ignore", "pipe", "pipe"] });
    for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (this.output += text));
    child.on("exit", () => this.#running.delete(name));
    this.#running.set(name, child);
  }

  /** @param {string} name */
  async kill(name) {
    const child = this.#running.get(name);
    if (child?.kill("SIGKILL")) await once(child, "exit");
  }

  async close() {
    await Promise.all([...this.#running.keys()].map((name) => this.kill(name)));
    rmSync(this.dir, { recursive: true, force: true });
  }

  /** @param {string} method @param {string} path @param {object | string} [body] */
  async call(method, path, body) {
    const response = await fetch(`${this.url}/v1/${path}`, {
      method,
      headers: { authorization: `Bearer ${this.adminToken}` },
      body: typeof body === "object" ? JSON.stringify(body) : body,
    });
    const text = await response.text();
    assert(response.ok, `${method} ${path}: ${text}`);
    return text && JSON.parse(text);
  }

  /** @param {NewReading[]} readings */
  write(readings, keyspace = "default") {
    return this.call("POST", `readings?keyspace=${keyspace}`, { readings });
  }

  /** @param {string} name @param {"read" | "write"} role @returns {Promise<string>} */
  async token(name, role) {
    return (await this.call("POST", "tokens", { name, role, keyspaces: [] })).token;
  }

  #readClusterFile() {
    const cluster = JSON.parse(readFileSync(join(this.dir, "cluster.json"), "utf8"));
    [this.url, this.adminToken] = [cluster.nodes[0].http, cluster.admin_token];
    return cluster;
  }
}

/**
 * Repeats `attempt` until it does not throw.
 * @template T
 * @param {() => T | Promise<T>} attempt
 */
export async function eventually(attempt) {
  const deadline = performance.now() + PATIENCE_MS;
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (performance.now() > deadline) throw error;
      await sleep(RETRY_MS);
    }
  }
}

/** The first of a block of ports that nothing listens on. */
async function freePorts() {
  const offset = Math.floor(Math.random() * PORTS.blocks);
  for (let block = 0; block < PORTS.blocks; block++) {
    const first = PORTS.first + ((offset + block) % PORTS.blocks) * PORTS.inBlock;
    const probes = Array.from({ length: PORTS.inBlock }, (_, index) => isFree(first + index));
    if ((await Promise.all(probes)).every(Boolean)) return String(first);
  }
  throw new Error(`no ${PORTS.inBlock} free ports from ${PORTS.first} on`);
}

/** @param {number} port */
function isFree(port) {
  return new Promise((answer) => {
    const server = createServer().once("error", () => answer(false));
    server.listen(port, "127.0.0.1", () => server.close(() => answer(true)));
  });
}
