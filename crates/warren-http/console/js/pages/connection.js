import { find } from "../api.js";
import { closeConnection } from "../dialogs/connection.js";
import { bytes, count, moment, rate, spreadOut } from "../format.js";
import { CLIENT_SPANS } from "../history.js";
import { button } from "../ui/button.js";
import { RATES, historyCharts } from "../ui/chart.js";
import { detailPage } from "../ui/detail.js";
import { h, patch } from "../ui/dom.js";
import { badge, card, emptyState, facts, tiles } from "../ui/layout.js";
import { link, plainName } from "../ui/links.js";
import { countCell, rateColumn, table } from "../ui/table.js";
import { consumersTable } from "./clients.js";
import { linksTable } from "./connection-links.js";
import { connectionFlags } from "./connections.js";
import { findingsPanel } from "./findings.js";

/** @typedef {import("../types.js").Channel} Channel */

const AMQP_10 = "AMQP 1-0";
const QUEUES_SHOWN = 100;

const RATE_COLUMNS = [rateColumn("Publish", "publish"), rateColumn("Deliver", "deliver_get"), rateColumn("Ack", "ack")];

/** @type {import("../ui/table.js").Column<import("../types.js").UsedQueue>[]} */
const QUEUE_COLUMNS = [
  { title: "Name", cell: ({ vhost, name, exclusive }) => [link(["queues", vhost, name]), " ", exclusive && badge("exclusive")] },
  { title: "Unacked", kind: "number", cell: (queue) => countCell(queue.messages_unacknowledged) },
  ...RATE_COLUMNS,
];

/** @type {import("../ui/table.js").Column<Channel>[]} */
const COLUMNS = [
  { title: "Number", cell: ({ number }) => number },
  { title: "Mode", cell: ({ confirm, transactional }) => [confirm && badge("confirms"), transactional && badge("transactions")] },
  { title: "Consumers", kind: "number", cell: (channel) => countCell(channel.consumer_count) },
  { title: "Unacked", kind: "number", cell: (channel) => countCell(channel.messages_unacknowledged) },
  { title: "Prefetch", kind: "number", cell: ({ prefetch_count }) => (prefetch_count ? count(prefetch_count) : "No limit") },
  ...RATE_COLUMNS,
];

/**
 * A card that follows the connection's channels, or over AMQP 1.0 its links.
 * @param {import("../view.js").View} view
 * @param {import("../types.js").Connection} connection
 */
function contentsCard(view, { name, protocol, vhost }) {
  const contents = h("div");
  if (protocol === AMQP_10) {
    view.watch(
      () => find(["connections", name, "sessions"]),
      (sessions) => patch(contents, linksTable(sessions ?? [], vhost)),
    );
    return card("Sessions and links", contents);
  }
  view.watch(
    () => find(["connections", name, "channels"]),
    (/** @type {Channel[] | null} */ rows) =>
      patch(contents, table({ columns: COLUMNS, rows: rows ?? [], key: ({ number }) => number, empty: "No channels." })),
  );
  return card("Channels", contents);
}

/**
 * What the connection does: its findings, rates, queues and consumers.
 * @param {import("../view.js").View} view
 * @param {import("../types.js").Connection} connection
 * @param {HTMLElement} figures
 */
function activity(view, { name, vhost }, figures) {
  const path = ["connections", name];
  const doctor = findingsPanel(view, { vhost, part: "connection", name });
  const queues = h("div");
  const consumers = h("div");
  view.watch(
    () => Promise.all([find([...path, "queues"]), find([...path, "consumers"])]),
    ([used, consuming]) => {
      const more = (used?.length ?? 0) - QUEUES_SHOWN;
      patch(
        queues,
        table({ columns: QUEUE_COLUMNS, rows: used?.slice(0, QUEUES_SHOWN) ?? [], key: (queue) => queue.name, empty: "It uses no queue." }),
        more > 0 && h("p", { class: "card-footer" }, `And ${count(more)} more.`),
      );
      patch(consumers, consumersTable(consuming ?? [], doctor.findings(), "connection"));
    },
    { everyMs: 1000 },
  );
  const charts = historyCharts(view, path, [RATES], { spans: CLIENT_SPANS });
  return [doctor.node, figures, h("div", { class: "columns" }, charts, card("Queues", queues)), card("Consumers", consumers)];
}

/** @param {import("../types.js").Connection} connection */
function figuresOf({ message_stats: stats, recv_oct, recv_oct_details, send_oct, send_oct_details }) {
  /** @type {(label: string, flow: import("../types.js").Flow) => [string, string, string]} */
  const messages = (label, flow) => [label, rate(stats?.[`${flow}_details`]?.rate ?? 0), `${count(stats?.[flow] ?? 0)} in all`];
  /** @type {(label: string, total?: number, details?: {rate: number}) => [string, string, string?]} */
  const data = (label, total, details) => (details ? [label, `${bytes(details.rate)}/s`, `${bytes(total)} in all`] : [label, "–"]);
  return tiles([
    messages("Publish", "publish"),
    messages("Deliver", "deliver_get"),
    messages("Ack", "ack"),
    messages("Redeliver", "redeliver"),
    data("From the client", recv_oct, recv_oct_details),
    data("To the client", send_oct, send_oct_details),
  ]);
}

/**
 * @param {import("../view.js").View} view
 * @param {string} name
 */
export function connectionPage(view, name) {
  const details = h("div");
  const client = h("div");
  const figures = h("div");
  const contents = h("div", { class: "stack" });

  /** @param {import("../types.js").Connection} connection */
  function show(connection) {
    // Only now are the protocol and the virtual host known.
    if (!contents.hasChildNodes()) contents.append(...activity(view, connection, figures), contentsCard(view, connection));
    patch(figures, figuresOf(connection));
    const isAmqp10 = connection.protocol === AMQP_10;
    /** @type {[string, string][]} */
    const container = isAmqp10 ? [["Container ID", connection.container_id || "–"]] : [];
    const properties = Object.entries(connection.client_properties ?? {});
    patch(
      details,
      facts([
        ["Client's name", connection.client_name ?? "–"],
        ...container,
        ["User", connection.user],
        ["Virtual host", connection.vhost],
        ["Node", connection.node],
        ["Connected", moment(connection.connected_at)],
        [isAmqp10 ? "Idle timeout" : "Heartbeat", connection.timeout ? `${connection.timeout} s` : "None"],
      ]),
    );
    patch(
      client,
      properties.length ? facts(properties.map(([key, value]) => [key, h("code", {}, spreadOut(value))])) : emptyState("None."),
    );
  }

  return detailPage(view, {
    path: ["connections", name],
    listTitle: "Connections",
    title: name,
    titleOf: (connection) => connection.client_name,
    badges: (connection) => [connection.client_name && plainName(name), connectionFlags(connection)],
    actions: (connection) => button("Close connection", () => closeConnection(connection), { class: "risky" }),
    body: [contents, h("div", { class: "columns" }, card("Details", details), card("Client properties", client))],
    show,
    missing: "This connection has ended.",
  });
}
