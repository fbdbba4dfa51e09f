// A page about one thing, which may vanish and come back while it is open.

import { href } from "../address.js";
import { find } from "../api.js";
import { h, patch } from "./dom.js";
import { emptyState, pageHeader } from "./layout.js";

/** @typedef {import("./dom.js").Content} Content */

/**
 * @template T
 * @param {import("../view.js").View} view
 * @param {object} page
 * @param {string[]} page.path In the API. Its first segment is also that of the list's page.
 * @param {string} page.listTitle
 * @param {string} page.title
 * @param {(item: T) => string | null | undefined} [page.titleOf] A better title, once it is loaded.
 * @param {string} [page.vhost]
 * @param {(item: T) => Content} page.badges
 * @param {(item: T) => Content} page.actions
 * @param {Content} page.body
 * @param {(item: T) => void} page.show Brings the body up to date.
 * @param {string} page.missing
 * @param {HTMLElement} [page.remedy] Offered when it is missing.
 */
export function detailPage(view, { path, listTitle, title, titleOf, vhost, badges, actions, body, show, missing, remedy }) {
  const header = h("div");
  const found = h("div", { class: "stack", hidden: true }, body);
  const absent = h("div", { class: "card", hidden: true }, emptyState(missing, remedy));

  /** @param {T | null} item */
  function drawHeader(item) {
    const above = [
      h("a", { href: href([path[0]]) }, listTitle),
      vhost !== undefined && h("a", { class: "name", href: href([path[0]], { vhost }), title: "Virtual host" }, vhost),
    ];
    const parts = item && { title: titleOf?.(item) || title, below: badges(item), actions: actions(item) };
    patch(header, pageHeader({ title, above, ...parts }));
  }

  /** @param {T | null} item */
  function draw(item) {
    drawHeader(item);
    found.hidden = !item;
    absent.hidden = Boolean(item);
    if (item) show(item);
  }

  drawHeader(null);
  view.watch(() => find(path), draw, { everyMs: 1000 });
  return h("div", { class: "stack" }, header, found, absent);
}
