// The nodes by datacenter, and the keyspaces that they hold.

import { get } from "../api/client.js";
import { poll } from "../tasks.js";
import { h, patch, svg } from "../ui/dom.js";
import { SECOND, formatBytes, formatCount, formatDuration, plural } from "../ui/format.js";
import { note, table } from "../ui/table.js";
import { badge, emptyState, failureBanner, pageHeading, summary } from "../ui/widgets.js";
/** @import { Keyspace, NodeStatus } from "../api/types.js" */
/** @import { Visit } from "../main.js" */
/** @import { Column } from "../ui/table.js" */
/** @import { Tone } from "../ui/widgets.js" */

const REFRESH_MS = 3000;
/** In hundredths of the circle. */
const ARC_GAP = 1.6;
/** A node that owns nothing yet is still drawn. */
const LEAST_SHARE = 0.02;

/** @type {Column<NodeStatus>[]} */
const NODE_COLUMNS = [
  { title: "Node", cell: ({ name, rack }) => [name, note(rack && rack !== "default" && `rack ${rack}`)] },
  {
    title: "Health",
    class: "state",
    cell: (node) => [badge(...health(node)), note(streamingProgress(node))],
  },
];

/** @type {Column<NodeStatus>[]} */
const RING_COLUMNS = [
  {
    title: "Owns",
    help: "Its part of all partitions",
    class: "number",
    cell: ({ ownership }) => figure(ownership, percent),
  },
  {
    title: "Hints held",
    help: "Readings that it keeps for other nodes",
    class: "number",
    cell: ({ hints }) => figure(hints, formatCount),
  },
  {
    title: "Hints owed",
    help: "Readings that other nodes keep for it",
    class: "number",
    cell: ({ hints_owed }) => figure(hints_owed, formatCount),
  },
  {
    title: "Repair lag",
    help: "Since it last compared its data with all its peers",
    class: "number",
    cell: ({ repair_lag_seconds }) => figure(repair_lag_seconds, seconds),
  },
  { title: "On disk", class: "number", cell: (node) => figure(bytesOnDisk(node), formatBytes) },
];

/** @type {Column<NodeStatus>[]} */
const CASSANDRA_COLUMNS = [
  {
    title: "Cassandra nodes in reach",
    class: "number wide",
    cell: ({ storage: { cassandra_nodes: all, cassandra_down: down = 0 } }) =>
      figure(all, (count) => `${count - down} of ${count}`),
  },
];

/** @type {Column<Keyspace>[]} */
const KEYSPACE_COLUMNS = [
  { title: "Keyspace", cell: ({ name }) => name },
  {
    title: "Replicas",
    class: "wide",
    cell: ({ replicas }) =>
      Object.entries(replicas)
        .map(([dc, count]) => `${count} in ${dc}`)
        .join(", "),
  },
  { title: "TTL", cell: ({ ttl }) => ttl },
  { title: "Consistency", class: "wide", cell: ({ consistency }) => consistency },
];

/** @param {Visit} visit */
export function clusterPage({ keyspaces, signal: leaving }) {
  const banner = failureBanner();
  const version = h("span", { class: "note" });
  const content = h("div", { class: "stack" }, emptyState("Loading…"));

  /** @param {AbortSignal} signal */
  async function refresh(signal) {
    const status = await get("status", {}, signal);
    const { nodes } = status;
    const isRing = nodes.some(({ state }) => state);
    const columns = [...NODE_COLUMNS, ...(isRing ? RING_COLUMNS : CASSANDRA_COLUMNS)];
    const names = [...new Set(nodes.map(({ dc }) => dc))].sort();
    patch(version, `Longhaul ${status.version}`);
    patch(
      content,
      summary([...healthFigures(nodes, names.length), ...(isRing ? ringFigures(nodes) : [])]),
      names.map((name) =>
        datacenter(
          name,
          nodes.filter(({ dc }) => dc === name),
          columns,
        ),
      ),
      keyspaces.length > 0 && h("section", { class: "card" }, table(KEYSPACE_COLUMNS, keyspaces)),
    );
  }

  poll(refresh, { everyMs: REFRESH_MS, report: banner.report, signal: leaving });
  return [pageHeading("Cluster", version), banner.element, content];
}

/** @param {NodeStatus[]} nodes @param {number} datacenters @returns {Parameters<typeof summary>[0]} */
function healthFigures(nodes, datacenters) {
  const [up, problems] = [countUp(nodes), nodes.flatMap((node) => node.problems).length];
  return [
    {
      label: "Nodes up",
      value: `${up} of ${nodes.length}`,
      note: `in ${plural(datacenters, "datacenter")}`,
      tone: up < nodes.length && "bad",
    },
    {
      label: "Problems",
      value: formatCount(problems),
      note: "that nodes report",
      tone: problems > 0 && "warning",
    },
  ];
}

/** @param {NodeStatus[]} nodes @returns {Parameters<typeof summary>[0]} */
function ringFigures(nodes) {
  const hints = nodes.reduce((sum, node) => sum + (node.hints ?? 0), 0);
  const lags = nodes.flatMap((node) => node.repair_lag_seconds ?? []);
  return [
    {
      label: "Hints",
      value: formatCount(hints),
      note: "kept for absent nodes",
      tone: hints > 0 && "warning",
    },
    {
      label: "Repair lag",
      value: lags.length > 0 ? seconds(Math.max(...lags)) : "–",
      note: "the longest of any node",
    },
  ];
}

/** @param {string} name @param {NodeStatus[]} nodes @param {Column<NodeStatus>[]} columns */
function datacenter(name, nodes, columns) {
  return h(
    "section",
    { class: "card datacenter", "aria-label": `Datacenter ${name}` },
    h(
      "div",
      { class: "overview" },
      ring(nodes),
      h("div", {}, h("h2", {}, name), note(`${countUp(nodes)} of ${plural(nodes.length, "node")} up`)),
    ),
    table(columns, nodes, ({ problems }) => problems),
  );
}

/** An arc for each node, as long as its share and coloured by its health. @param {NodeStatus[]} nodes */
function ring(nodes) {
  const shares = nodes.map(({ ownership = 1 }) => Math.max(ownership, LEAST_SHARE));
  const total = shares.reduce((sum, share) => sum + share);
  let start = 0;
  const arcs = nodes.map((node, index) => {
    const length = (100 * shares[index]) / total;
    const gap = nodes.length > 1 ? Math.min(ARC_GAP, length / 3) : 0;
    const [tone, word] = health(node);
    const dash = { "stroke-dasharray": `${length - gap} 100`, "stroke-dashoffset": -start - gap / 2 };
    start += length;
    return svg(
      "circle",
      { class: tone, r: 42, pathLength: 100, ...dash },
      svg("title", {}, `${node.name}: ${word}`),
    );
  });
  return svg("svg", { class: "ring", viewBox: "-50 -50 100 100", "aria-hidden": "true" }, arcs);
}

/** @param {NodeStatus} node @returns {[Tone, string]} */
function health({ up, state = "active", problems }) {
  if (state === "lost") return ["bad", "lost"];
  if (!up) return ["bad", "down"];
  if (state !== "active") return ["warning", state];
  return [problems.length > 0 ? "warning" : "good", "up"];
}

/** @param {NodeStatus} node */
function streamingProgress({ streaming }) {
  return streaming && `fetched ${percent(streaming.steps_done / (streaming.steps || 1))}`;
}

/** @param {NodeStatus} node */
function bytesOnDisk({ storage: { segment_bytes, log_bytes = 0 } }) {
  return segment_bytes === undefined ? null : segment_bytes + log_bytes;
}

/** @param {NodeStatus[]} nodes */
function countUp(nodes) {
  return nodes.filter(({ up }) => up).length;
}

/**
 * A node that is down has no figures, which is not the same as 0.
 * @param {number | null | undefined} value
 * @param {(value: number) => string} format
 */
function figure(value, format) {
  return typeof value === "number" && format(value);
}

/** @param {number} part */
function percent(part) {
  return `${Math.round(100 * part)}%`;
}

/** @param {number} count */
function seconds(count) {
  return formatDuration(count * SECOND);
}
