import { declareExchange } from "../dialogs/exchange.js";
import { button } from "../ui/button.js";
import { h } from "../ui/dom.js";
import { exchangeFlags } from "../ui/flags.js";
import { exchangeLink } from "../ui/links.js";
import { listPage } from "../ui/list.js";
import { countCell, rateColumn } from "../ui/table.js";

/** @type {import("../ui/table.js").Column<import("../types.js").Exchange>[]} */
const COLUMNS = [
  { title: "Name", sort: "name", cell: ({ vhost, name }) => exchangeLink(vhost, name) },
  { title: "Type", sort: "type", cell: ({ type }) => type },
  { title: "Flags", cell: (exchange) => h("span", { class: "row tight" }, exchangeFlags(exchange)) },
  rateColumn("In", "publish_in"),
  rateColumn("Out", "publish_out"),
  { title: "Unroutable", sort: "message_stats.unroutable", kind: "number", cell: (row) => countCell(row.message_stats?.unroutable) },
];

/** @param {import("../view.js").View} view */
export function exchangesPage(view) {
  return listPage(view, {
    title: "Exchanges",
    path: ["exchanges"],
    pathIn: (vhost) => ["exchanges", vhost],
    columns: COLUMNS,
    empty: "You have permissions in no virtual host.",
    action: button("New exchange", declareExchange, { icon: "plus", class: "primary" }),
  });
}
