// Shows the page that the URL names. Each page gets a signal, which ends all its work when it is left.

import { ApiError, get } from "./api/client.js";
import { session } from "./api/session.js";
import { clusterPage } from "./pages/cluster.js";
import { devicePage } from "./pages/device.js";
import { devicesPage } from "./pages/devices.js";
import { gatewaysPage } from "./pages/gateways.js";
import { signInPage } from "./pages/sign-in.js";
import { currentRoute, takeLinkToken } from "./route.js";
import { restartable } from "./tasks.js";
import { keepAgesCurrent } from "./ui/age.js";
import { shell } from "./ui/shell.js";
/** @import { Keyspace } from "./api/types.js" */

/**
 * @typedef {{ keyspace: string, keyspaces: Keyspace[], params: URLSearchParams, signal: AbortSignal }} Visit
 */

const PAGES = [
  { path: "devices", section: "devices", render: devicesPage },
  { path: "device", section: "devices", render: devicePage },
  { path: "cluster", section: "cluster", render: clusterPage },
  { path: "gateways", section: "gateways", render: gatewaysPage },
];

/** @type {Keyspace[] | undefined} */
let keyspaces;

const show = restartable(async (signal) => {
  if (!session.token) return document.body.replaceChildren(signInPage());
  keyspaces ??= await readableKeyspaces(signal);
  if (signal.aborted) return;

  const { path, params } = currentRoute();
  const page = PAGES.find((candidate) => candidate.path === path) ?? PAGES[0];
  const names = (keyspaces ?? []).map(({ name }) => name);
  const keyspace =
    params.get("keyspace") ?? (names.includes("default") ? "default" : (names[0] ?? "default"));
  const visit = { keyspace, keyspaces: keyspaces ?? [], params, signal };
  document.body.replaceChildren(...shell(page.section, visit, page.render(visit)));

  const heading = document.querySelector("h1");
  document.title = `${heading?.textContent} · Longhaul`;
  heading?.focus({ preventScroll: true });
  scrollTo(0, 0);
});

/**
 * Also signs out a token that cannot read. Any other failure lets the user in: the cluster's page is most
 * needed when the cluster is unwell.
 * @param {AbortSignal} signal
 * @returns {Promise<Keyspace[] | undefined>}
 */
async function readableKeyspaces(signal) {
  let listed;
  try {
    listed = (await get("keyspaces", {}, signal)).keyspaces;
    await get("latest", { keyspace: listed[0]?.name, device: "-", limit: 1, consistency: "ONE" }, signal);
  } catch (error) {
    if (error instanceof ApiError && error.status === 403) {
      session.signOut("That token may not read. Use one with the role read or admin.");
    }
  }
  return signal.aborted ? undefined : listed;
}

function navigate() {
  const token = takeLinkToken();
  if (token) session.signIn(token);
  else show();
}

session.changed.listen(() => {
  keyspaces = undefined;
  show();
});
addEventListener("hashchange", navigate);
keepAgesCurrent();
navigate();
