import { deleteExchange } from "../dialogs/exchange.js";
import { publish } from "../dialogs/publish.js";
import { ago, count, exchangeName, literal } from "../format.js";
import { button } from "../ui/button.js";
import { RATES, historyCharts } from "../ui/chart.js";
import { detailPage } from "../ui/detail.js";
import { h, patch } from "../ui/dom.js";
import { exchangeFlags } from "../ui/flags.js";
import { badge, card, emptyState, facts } from "../ui/layout.js";
import { settings } from "../ui/settings.js";
import { bindingsCard } from "./bindings.js";
import { findingsPanel } from "./findings.js";

/** @typedef {import("../types.js").Exchange} Exchange */

/** @type {import("../ui/chart.js").Subject} */
const EXCHANGE_RATES = { ...RATES, series: [["publish_in", "In"], ["publish_out", "Out"], ["unroutable", "Unroutable"]] };

/**
 * @param {import("../view.js").View} view
 * @param {string} vhost
 * @param {string} name
 */
export function exchangePage(view, vhost, name) {
  const path = ["exchanges", vhost, name];
  const isDefault = name === "amq.default";
  const args = h("div");
  const totals = h("div");
  const doctor = findingsPanel(view, { vhost, part: "exchange", name: isDefault ? "" : name });
  const traffic = h("div", { class: "columns" }, historyCharts(view, path, [EXCHANGE_RATES]), card("Totals", totals));
  const routing = isDefault
    ? card("Routes to", emptyState("The queue whose name is the routing key. This exchange takes no bindings."))
    : [
        bindingsCard(view, "Routes to", [...path, "bindings", "source"], { vhost, source: name }),
        h(
          "div",
          { class: "columns" },
          card("Arguments", args),
          bindingsCard(view, "Receives from", [...path, "bindings", "destination"], {
            vhost,
            destination: name,
            destination_type: "exchange",
          }),
        ),
      ];
  return detailPage(view, {
    path,
    listTitle: "Exchanges",
    title: exchangeName(isDefault ? "" : name),
    vhost,
    badges: (/** @type {Exchange} */ exchange) => [badge(exchange.type, "info"), exchangeFlags(exchange)],
    actions,
    body: [doctor.node, traffic, routing],
    show(exchange) {
      patch(args, settings(exchange));
      patch(totals, totalsOf(exchange));
    },
    missing: "There is no such exchange.",
  });
}

/** @param {Exchange} exchange */
function totalsOf({ message_stats: stats, last_unroutable: last }) {
  return facts([
    ["Published to it", count(stats?.publish_in ?? 0)],
    ["Routed on", count(stats?.publish_out ?? 0)],
    ["Unroutable, returned", count(stats?.return_unroutable ?? 0)],
    ["Unroutable, dropped", count(stats?.drop_unroutable ?? 0)],
    ["Last unroutable key", last ? [h("code", {}, literal(last.routing_key)), `, ${ago(last.at)}`] : "–"],
  ]);
}

/** @param {Exchange} exchange */
function actions(exchange) {
  const { vhost, name, internal } = exchange;
  const builtIn = !name || name.startsWith("amq.");
  return [
    !internal && button("Publish", () => publish({ vhost, exchange: name }), { icon: "send", class: "primary" }),
    !builtIn && button("Delete", () => deleteExchange(exchange), { icon: "trash", class: "risky" }),
  ];
}
