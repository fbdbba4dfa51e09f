// Who is logged in, and what the pages share about the cluster.

/** @typedef {"administrator" | "monitoring" | "policymaker"} Tag */

export const session = {
  /** @type {import("./types.js").User} */
  user: { name: "", tags: [] },
  /** @type {string[]} The virtual hosts that the user can see. */
  vhosts: [],
  /** The virtual host to which the last list was narrowed, or "". */
  vhost: "",
  /** How far back charts go, as last chosen. */
  chartAgeS: 0,
};

/**
 * Decides only what is shown. The server decides what is allowed.
 * @param {Tag} tag
 */
export function hasTag(tag) {
  return session.user.tags.includes(tag) || session.user.tags.includes("administrator");
}
