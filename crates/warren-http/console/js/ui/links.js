// Links to the things that have a page.

import { href } from "../address.js";
import { exchangeName } from "../format.js";
import { h } from "./dom.js";

/**
 * @param {string[]} path
 * @param {string} [text] The last name in the path, if not given.
 */
export function link(path, text = path[path.length - 1]) {
  return h("a", { class: "name", href: href(path), title: text }, text);
}

/**
 * To a connection, by the name that its client has given itself, if any.
 * @param {string} connection
 * @param {string | null} [clientName]
 */
export function clientLink(connection, clientName) {
  return link(["connections", connection], clientName || connection);
}

/**
 * Of both the page and the API, which cannot take the default exchange's empty name.
 * @param {string} vhost
 * @param {string} name
 */
export function exchangePath(vhost, name) {
  return ["exchanges", vhost, name || "amq.default"];
}

/**
 * @param {string} vhost
 * @param {string} name
 */
export function exchangeLink(vhost, name) {
  return link(exchangePath(vhost, name), exchangeName(name));
}

/**
 * A name that has no page, cut short in the same way.
 * @param {string} text
 */
export function plainName(text) {
  return h("span", { class: "name", title: text }, text);
}
