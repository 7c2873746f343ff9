// Gateways with their backlog and last contact, those in trouble first.

import { get } from "../api/client.js";
import { poll } from "../tasks.js";
import { age } from "../ui/age.js";
import { h, patch } from "../ui/dom.js";
import { HOUR, SECOND, formatBytes, formatCount, formatDuration, plural } from "../ui/format.js";
import { note, table } from "../ui/table.js";
import {
  badge,
  emptyState,
  failureBanner,
  matches,
  meter,
  pageHeading,
  searchBox,
  summary,
} from "../ui/widgets.js";
/** @import { Gateway, Spool } from "../api/types.js" */
/** @import { Visit } from "../main.js" */
/** @import { Column } from "../ui/table.js" */
/** @import { Tone } from "../ui/widgets.js" */

const REFRESH_MS = 3000;
const MOST_ROWS = 200;
const LOW_SPOOL_HOURS = 24;
/** @type {Tone[]} */
const MOST_URGENT_FIRST = ["bad", "warning", "good", "neutral"];

/** @type {Column<Gateway>[]} */
const COLUMNS = [
  {
    title: "Gateway",
    cell: ({ name, keyspace }) => [name, note(keyspace !== "default" && `to ${keyspace}`)],
  },
  { title: "State", class: "state", cell: (gateway) => badge(toneOf(gateway), gateway.state) },
  {
    title: "Last contact",
    cell: ({ heard, node }) => heard && [age(Date.parse(heard)), note(`with ${node}`)],
  },
  {
    title: "Backlog",
    help: "Readings that waited in its spool at its last report",
    class: "number",
    cell: backlog,
  },
  {
    title: "Forwarded",
    class: "number",
    cell: ({ readings }) => readings && formatCount(readings.forwarded),
  },
  {
    title: "Not stored",
    help: "Readings that were rejected, evicted or damaged",
    class: "number",
    cell: (gateway) => gateway.readings && formatCount(losses(gateway)),
  },
  { title: "Spool", class: "spool", cell: ({ spool }) => spool && spoolUse(spool) },
];

/** @param {Visit} visit */
export function gatewaysPage({ signal: leaving }) {
  /** @type {Gateway[]} */
  let gateways = [];
  let search = "";
  const banner = failureBanner();
  const content = h("div", { class: "stack" }, emptyState("Loading…"));

  function draw() {
    const found = gateways.filter(({ name }) => matches(name, search));
    const list =
      found.length > 0
        ? table(COLUMNS, found.slice(0, MOST_ROWS), ({ problems }) => problems)
        : search
          ? emptyState("No match")
          : emptyState("No gateways yet", "Add one with ", h("code", {}, "longhaul gateway add NAME"));
    patch(
      content,
      totals(gateways),
      h("section", { class: "card" }, list),
      note(found.length > MOST_ROWS && `${formatCount(found.length - MOST_ROWS)} more. Search to find them.`),
    );
  }

  /** @param {AbortSignal} signal */
  async function refresh(signal) {
    const urgency = (/** @type {Gateway} */ gateway) => MOST_URGENT_FIRST.indexOf(toneOf(gateway));
    gateways = (await get("gateways", {}, signal)).gateways.sort((a, b) => urgency(a) - urgency(b));
    draw();
  }

  const box = searchBox("Search gateways", search, (text) => {
    search = text;
    draw();
  });
  poll(refresh, { everyMs: REFRESH_MS, report: banner.report, signal: leaving });
  return [pageHeading("Gateways", box), banner.element, content];
}

/** @param {Gateway[]} gateways */
function totals(gateways) {
  const sum = (/** @type {(gateway: Gateway) => number} */ of) =>
    gateways.reduce((total, gateway) => total + of(gateway), 0);
  const [connected, silent] = ["connected", "silent"].map((wanted) =>
    sum(({ state }) => Number(state === wanted)),
  );
  const [pending, lost] = [sum(({ readings }) => readings?.pending ?? 0), sum(losses)];
  return summary([
    { label: "Connected", value: formatCount(connected), note: `of ${plural(gateways.length, "gateway")}` },
    { label: "Silent", value: formatCount(silent), note: "no longer reporting", tone: silent > 0 && "bad" },
    { label: "Backlog", value: formatCount(pending), note: "readings, as last reported" },
    {
      label: "Not stored",
      value: formatCount(lost),
      note: "rejected, evicted or damaged",
      tone: lost > 0 && "warning",
    },
  ]);
}

/** @param {Gateway} gateway @returns {Tone} */
function toneOf({ state, problems }) {
  if (state === "connected") return problems?.length ? "warning" : "good";
  return state === "silent" ? "bad" : "neutral";
}

/** @param {Gateway} gateway */
function losses({ readings }) {
  return readings ? readings.rejected + readings.evicted + readings.damaged : 0;
}

/** @param {Gateway} gateway */
function backlog({ readings, spool }) {
  const waited = spool?.oldest_seconds;
  return (
    readings && [
      formatCount(readings.pending),
      note(waited ? `oldest ${formatDuration(waited * SECOND)}` : null),
    ]
  );
}

/** @param {Spool} spool */
function spoolUse({ bytes, max_bytes, hours_left, full }) {
  const tone = full ? "bad" : (hours_left ?? Infinity) < LOW_SPOOL_HOURS ? "warning" : "neutral";
  const left = full ? "full" : hours_left !== null && `room for ${formatDuration(hours_left * HOUR)}`;
  const use = `${formatBytes(bytes)} of ${formatBytes(max_bytes)}`;
  return [meter(bytes / max_bytes, tone), note(left ? `${use}, ${left}` : use)];
}
