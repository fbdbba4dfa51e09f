// Who publishes and who consumes, for the pages of a queue and of a connection.

import { find } from "../api.js";
import { ago, count, duration } from "../format.js";
import { h, patch } from "../ui/dom.js";
import { badge, card, emptyState } from "../ui/layout.js";
import { clientLink, link, plainName } from "../ui/links.js";
import { countCell, rateCell, table, twoLines } from "../ui/table.js";

/** @typedef {import("../types.js").Consumer} Consumer */
/** @typedef {import("../types.js").Publisher} Publisher */
/** @typedef {import("../ui/table.js").Column<Consumer>} Column */

const CONSUMERS_SHOWN = 100;

/** @type {Column[]} */
const CLIENT_COLUMNS = [
  {
    title: "Client",
    cell: ({ channel_details: channel, client_name: name }) =>
      channel?.connection_name && twoLines(clientLink(channel.connection_name, name), name && plainName(channel.connection_name)),
  },
];

/** @type {Column[]} */
const QUEUE_COLUMNS = [{ title: "Queue", cell: ({ queue }) => link(["queues", queue.vhost, queue.name]) }];

/** @type {import("../ui/table.js").Column<Publisher>[]} */
const PUBLISHER_COLUMNS = [
  { title: "Client", cell: publisherCell },
  { title: "User", cell: ({ user }) => plainName(user) },
  { title: "Rate", kind: "number", cell: ({ message_stats: stats }) => rateCell(stats.publish_details) },
  { title: "Published", kind: "number", cell: ({ message_stats: stats }) => countCell(stats.publish) },
  { title: "Last", kind: "number", minor: true, cell: (publisher) => ago(publisher.last_published_at) },
];

/** @param {Publisher} publisher */
function publisherCell({ connection_name: connection, client_name: name, peer_host: host }) {
  if (connection) return twoLines(clientLink(connection, name), name && plainName(connection));
  return twoLines(plainName(name ?? host ?? "Other clients"), "Single calls, and closed or hidden connections");
}

/**
 * @param {import("../view.js").View} view
 * @param {{vhost: string, name: string}} queue
 * @param {AbortSignal} signal
 */
export function publishersCard(view, { vhost, name }, signal) {
  const body = h("div", {}, emptyState("Loading…"));
  const key = (/** @type {Publisher} */ row) => [row.connection_name, row.user, row.peer_host, row.client_name];
  view.watch(
    () => find(["queues", vhost, name, "publishers"]),
    (rows) => patch(body, table({ columns: PUBLISHER_COLUMNS, rows: rows ?? [], key, empty: "Nobody has published lately." })),
    { signal },
  );
  return card("Top publishers", body);
}

/**
 * Those that the doctor has found stuck come first, and stand out.
 * @param {Consumer[]} consumers
 * @param {import("../types.js").Finding[]} findings
 * @param {"queue" | "connection"} owner Whose consumers they are.
 */
export function consumersTable(consumers, findings, owner) {
  const stuck = findings.filter(({ kind }) => kind === "stuck_worker").map(({ subject }) => subject);
  const isStuck = (/** @type {Consumer} */ { consumer_tag: tag, queue, channel_details: channel }) =>
    stuck.some((each) => each.consumer_tag === tag && each.queue === queue.name && each.connection === channel?.connection_name);
  /** @type {Column[]} */
  const columns = [
    ...(owner === "queue" ? CLIENT_COLUMNS : QUEUE_COLUMNS),
    { title: "Tag", minor: true, cell: (consumer) => h("span", { class: "tag" }, plainName(consumer.consumer_tag)) },
    { title: "Flags", cell: (consumer) => flags(consumer, isStuck(consumer)) },
    { title: "Unacked", kind: "number", cell: (consumer) => countCell(consumer.messages_unacknowledged) },
    { title: "Oldest unacked", kind: "number", cell: (consumer) => duration(consumer.oldest_unacked_age_ms) },
    { title: "Acks", kind: "number", cell: (consumer) => rateCell(consumer.message_stats?.ack_details) },
    { title: "Prefetch", kind: "number", minor: true, cell: prefetch },
  ];
  const rows = [...consumers.filter(isStuck), ...consumers.filter((consumer) => !isStuck(consumer))];
  return [
    table({
      columns,
      rows: rows.slice(0, CONSUMERS_SHOWN),
      key: (consumer) => [consumer.channel_details?.name, consumer.consumer_tag],
      tone: (consumer) => isStuck(consumer) && "bad",
      empty: "No consumers.",
    }),
    rows.length > CONSUMERS_SHOWN && h("p", { class: "card-footer" }, `And ${count(rows.length - CONSUMERS_SHOWN)} more.`),
  ];
}

/**
 * @param {Consumer} consumer
 * @param {boolean} isStuck
 */
function flags({ active, ack_required, exclusive }, isStuck) {
  const state = active ? badge("active", "good") : badge("standby");
  return h(
    "span",
    { class: "row tight" },
    isStuck ? badge("stuck", "bad", "It holds messages, and settles none") : state,
    badge(ack_required ? "manual ack" : "auto ack"),
    exclusive && badge("exclusive"),
  );
}

/** @param {Consumer} consumer */
function prefetch({ prefetch_count, credit }) {
  if (credit != null) return `Credit: ${count(credit)}`;
  return prefetch_count ? count(prefetch_count) : "No limit";
}
