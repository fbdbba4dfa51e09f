import { declareQueue } from "../dialogs/queue.js";
import { declareStream } from "../dialogs/stream.js";
import { button } from "../ui/button.js";
import { h } from "../ui/dom.js";
import { pausedFlag, queueFlags } from "../ui/flags.js";
import { link } from "../ui/links.js";
import { listPage } from "../ui/list.js";
import { countCell, rateColumn } from "../ui/table.js";

/** @typedef {import("../ui/table.js").Column<import("../types.js").Queue>} Column */

/** @type {Column[]} */
export const QUEUE_FIGURES = [
  counted("Ready", "messages_ready"),
  counted("Unacked", "messages_unacknowledged"),
  counted("Delayed", "messages_delayed"),
  counted("Persistent", "messages_persistent"),
  counted("Consumers", "consumers"),
  rateColumn("In", "publish"),
  rateColumn("Out", "deliver_get"),
];

/** @type {Column[]} */
const COLUMNS = [
  { title: "Name", sort: "name", cell: queueCell },
  { title: "Flags", minor: true, cell: (queue) => h("span", { class: "row tight" }, queueFlags(queue)) },
  ...QUEUE_FIGURES,
];

/** @param {import("../types.js").Queue} queue */
export function queueCell(queue) {
  return [link(["queues", queue.vhost, queue.name]), queue.paused && [" ", pausedFlag(queue)]];
}

/** @param {import("../view.js").View} view */
export function queuesPage(view) {
  return listPage(view, {
    title: "Queues",
    path: ["queues"],
    pathIn: (vhost) => ["queues", vhost],
    columns: COLUMNS,
    empty: "No queues yet. They appear here as soon as a client declares them.",
    action: h(
      "div",
      { class: "row" },
      button("New stream", declareStream, { icon: "plus" }),
      button("New queue", declareQueue, { icon: "plus", class: "primary" }),
    ),
  });
}

/**
 * @param {string} title
 * @param {`messages_${"ready" | "unacknowledged" | "delayed" | "persistent"}` | "consumers"} field
 * @returns {Column}
 */
function counted(title, field) {
  return { title, sort: field, kind: "number", cell: (queue) => countCell(queue[field]) };
}
