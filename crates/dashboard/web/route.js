// Routes are `#/path?params`. Names go in the parameters, where slashes, `#` and `%` need no special care.

/** @typedef {Record<string, string | number | string[] | undefined>} Params */

/**
 * Leaves out what is undefined or empty, and repeats a name for each item of a list.
 * @param {Params} params
 */
export function queryString(params) {
  const pairs = Object.entries(params).flatMap(([name, values]) =>
    [values ?? []].flat().map((value) => [name, String(value)]),
  );
  const query = new URLSearchParams(pairs.filter(([, value]) => value !== "")).toString();
  return query && `?${query}`;
}

export function currentRoute() {
  const [, path, query] = /^#\/([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  return { path: path ?? "", params: new URLSearchParams(query) };
}

/**
 * A link that stays in the chosen keyspace.
 * @param {string} path
 * @param {Params} [params]
 */
export function linkTo(path, params) {
  const keyspace = currentRoute().params.get("keyspace") ?? undefined;
  return `#/${path}${queryString({ keyspace, ...params })}`;
}

/** Keeps a page's state in the URL, without leaving the page. @param {Params} changes */
export function remember(changes) {
  const { path, params } = currentRoute();
  history.replaceState(null, "", linkTo(path, { ...Object.fromEntries(params), ...changes }));
}

/** The token of a sign-in link, which is removed from the URL so that it is not shared or gone back to. */
export function takeLinkToken() {
  if (!location.hash.startsWith("#token=")) return null;
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  history.replaceState(null, "", "#/devices");
  return token;
}
