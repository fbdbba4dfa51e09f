// Follows the cluster's totals and virtual hosts for as long as the user is logged in.

import { get } from "./api.js";
import { isDown } from "./outage.js";
import { poll } from "./poll.js";
import { session } from "./session.js";

/** @typedef {import("./types.js").Vhost} Vhost */

export class ClusterFeed {
  /** @type {import("./types.js").Overview | undefined} */
  overview;

  /** @type {Vhost[]} Those that the user can see, with only their names and placement. */
  vhosts = [];

  /** @type {Vhost[]} Those of them that are down. Empty while the node does not tell. */
  down = [];

  #changes = new EventTarget();

  /** @param {AbortSignal} signal */
  constructor(signal) {
    const changed = () => this.#changes.dispatchEvent(new Event("change"));
    // Each page reports the failures of its own requests, which have the same causes.
    poll({
      signal,
      report() {},
      everyMs: 1000,
      load: () => get(["overview"]),
      show: (/** @type {import("./types.js").Overview} */ overview) => {
        this.overview = overview;
        changed();
      },
    });
    poll({
      signal,
      everyMs: 5000,
      load: () => get(["vhosts"], { columns: "name,group,cluster_state" }),
      report: (error) => {
        if (!error) return;
        this.down = [];
        changed();
      },
      show: (/** @type {Vhost[]} */ vhosts) => {
        this.vhosts = vhosts;
        this.down = vhosts.filter(isDown);
        session.vhosts = vhosts.map(({ name }) => name);
        changed();
      },
    });
  }

  /**
   * Calls `listener` now and after each answer.
   * @param {() => void} listener
   * @param {AbortSignal} signal
   */
  follow(listener, signal) {
    this.#changes.addEventListener("change", listener, { signal });
    listener();
  }
}
