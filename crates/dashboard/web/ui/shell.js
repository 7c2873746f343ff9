// What stands around every page once the user has signed in.

import { session } from "../api/session.js";
import { linkTo } from "../route.js";
import { h } from "./dom.js";
import { logo } from "./widgets.js";
/** @import { Visit } from "../main.js" */

const SECTIONS = { devices: "Devices", cluster: "Cluster", gateways: "Gateways" };

/** @param {string} section @param {Visit} visit @param {Node[]} content */
export function shell(section, visit, content) {
  const links = Object.entries(SECTIONS).map(([path, title]) =>
    h("a", { href: linkTo(path), "aria-current": path === section && "page" }, title),
  );
  const bar = h(
    "div",
    { class: "bar" },
    h("a", { class: "brand", href: linkTo("devices") }, logo(), "Longhaul"),
    h("nav", { "aria-label": "Sections" }, links),
    h(
      "div",
      { class: "account" },
      section === "devices" && visit.keyspaces.length > 1 && keyspacePicker(visit),
      h("button", { class: "quiet", onclick: () => session.signOut() }, "Sign out"),
    ),
  );
  return [h("header", {}, bar), h("main", {}, content)];
}

/** @param {Visit} visit */
function keyspacePicker({ keyspace, keyspaces }) {
  const options = keyspaces.map(({ name }) => h("option", { selected: name === keyspace }, name));
  const select = h("select", { "aria-label": "Keyspace", title: "Keyspace" }, options);
  select.addEventListener("change", () => (location.hash = linkTo("devices", { keyspace: select.value })));
  return select;
}
