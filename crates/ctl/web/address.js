// The address holds the view and all that is chosen in it, so a reload or a link comes back to the same.

import { keyOf, queryOf } from "./api.js";
import { redraw } from "./redraw.js";

/** @typedef {{path: string, params: Record<string, string | undefined>}} Address */

export let address = parse(location.hash);
let retry = 0;

addEventListener("hashchange", () => {
  clearTimeout(retry);
  address = parse(location.hash);
  redraw();
});

/** @type {(path: string, params?: Params) => string} */
export function href(path, params = {}) {
  const query = queryOf(params);
  return `#/${path}${query && `?${query}`}`;
}

/** @type {(fleet: Named) => string} */
export const fleetHref = (fleet) => href(`fleets/${keyOf(fleet)}`);

/**
 * Changes a choice within the view, which is no step for the browser's Back.
 * @param {Params} changes
 */
export function choose(changes) {
  const hash = href(address.path, { ...address.params, ...changes });
  address = parse(hash);
  replace(hash);
  redraw();
}

/**
 * A held key changes the address more often than browsers allow. Some then throw, and some do nothing.
 * @param {string} hash
 */
function replace(hash) {
  clearTimeout(retry);
  try {
    history.replaceState(null, "", hash);
  } catch {
    // The next line notices either.
  }
  if (location.hash !== hash) retry = setTimeout(replace, 1000, hash);
}

/**
 * @param {string} hash
 * @returns {Address}
 */
function parse(hash) {
  const [path, ...query] = hash.replace(/^#\/?/, "").split("?");
  return { path, params: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}

/** @type {(key: string) => Named} */
export function parseKey(key) {
  const [namespace, name = ""] = key.split("/");
  return { namespace, name };
}
