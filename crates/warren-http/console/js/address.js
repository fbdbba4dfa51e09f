// The part of the address after "#": a path that names the page, and a query that holds its state.

/** @typedef {Record<string, string | undefined>} Query */

/**
 * @param {string[]} path
 * @param {Query} [query] Empty values are left out.
 */
export function href(path, query = {}) {
  const search = String(new URLSearchParams(Object.entries(query).flatMap(([key, value]) => (value ? [[key, value]] : []))));
  return `#/${path.map(encodeURIComponent).join("/")}${search && "?"}${search}`;
}

/** @returns {{path: string[], query: Record<string, string>}} */
export function currentAddress() {
  const [path, ...search] = location.hash.replace(/^#\/?/, "").split("?");
  return { path: path.split("/").map(decode), query: Object.fromEntries(new URLSearchParams(search.join("?"))) };
}

/** @param {string[]} path */
export function go(path) {
  location.hash = href(path);
}

/**
 * Records a page's state for whoever is sent the link, without adding a step to the history.
 * @param {Query} query
 */
export function keepInAddress(query) {
  history.replaceState(null, "", href(currentAddress().path, query));
}

/** @param {string} segment */
function decode(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    // Typed by hand, with a bare "%".
    return segment;
  }
}
