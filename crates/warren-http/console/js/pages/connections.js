import { duration } from "../format.js";
import { h } from "../ui/dom.js";
import { badge } from "../ui/layout.js";
import { clientLink, plainName } from "../ui/links.js";
import { listPage } from "../ui/list.js";
import { countCell, rateColumn, twoLines } from "../ui/table.js";

/** @typedef {import("../types.js").Connection} Connection */

/** @type {import("../ui/table.js").Column<Connection>[]} */
const COLUMNS = [
  { title: "Client", sort: "client_name", cell: ({ name, client_name: client }) => twoLines(clientLink(name, client), client && plainName(name)) },
  { title: "User", sort: "user", cell: ({ user }) => plainName(user) },
  { title: "State", sort: "state", cell: (connection) => h("span", { class: "row tight" }, connectionFlags(connection)) },
  { title: "Node", sort: "node", minor: true, cell: ({ node }) => node },
  { title: "Channels", sort: "channels", kind: "number", cell: ({ channels }) => countCell(channels) },
  rateColumn("Publish", "publish"),
  rateColumn("Deliver", "deliver_get"),
  rateColumn("Ack", "ack"),
  { title: "Age", kind: "number", minor: true, cell: ({ connected_at }) => duration(connected_at && Date.now() - connected_at) },
];

/** @param {Connection} connection */
export function connectionFlags({ state, protocol, ssl }) {
  return [badge(state, state === "running" ? "good" : "warn"), badge(protocol), ssl && badge("TLS", "info")];
}

/** @param {import("../view.js").View} view */
export function connectionsPage(view) {
  return listPage(view, {
    title: "Connections",
    path: ["connections"],
    pathIn: (vhost) => ["vhosts", vhost, "connections"],
    columns: COLUMNS,
    searchLabel: "Search by client, user or address",
    empty: "No clients are connected.",
  });
}
