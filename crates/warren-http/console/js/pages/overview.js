import { href } from "../address.js";
import { get } from "../api.js";
import { count, duration, plural } from "../format.js";
import { LINK_TAGS } from "../link-status.js";
import { hasTag } from "../session.js";
import { DEPTHS, RATES, historyCharts } from "../ui/chart.js";
import { h, patch } from "../ui/dom.js";
import { card, pageHeader, tiles } from "../ui/layout.js";
import { table } from "../ui/table.js";
import { findingsPanel } from "./findings.js";
import { stuckLinksNotice } from "./links.js";
import { nodesPanel } from "./nodes.js";
import { QUEUE_FIGURES, queueCell } from "./queues.js";

/** @typedef {import("../types.js").Queue} Queue */

const LONGEST_SHOWN = 5;
/** Streams are left out, since what they retain is no backlog. The list cannot do that, so more are asked for. */
const LONGEST_ASKED = 50;

/** @param {import("../view.js").View} view */
export function overviewPage(view) {
  const about = h("span");
  const totals = h("div");
  const charts = h("div", { class: "columns" }, historyCharts(view, ["overview"], [DEPTHS, RATES]));
  const doctor = findingsPanel(view);
  const hasTrouble = () => doctor.findings().some(({ severity }) => severity !== "notice");
  const nodes = hasTag("monitoring") ? nodesPanel(view, hasTrouble) : undefined;

  view.cluster.follow(() => {
    const { overview } = view.cluster;
    const depth = overview?.queue_totals;
    const objects = overview?.object_totals;
    patch(about, overview && `Build ${overview.warren_version}, seen from ${overview.node}`);
    patch(
      totals,
      tiles([
        ["Ready", count(depth?.messages_ready), "waiting for a consumer"],
        ["Unacked", count(depth?.messages_unacknowledged), "held by consumers"],
        ["Delayed", count(depth?.messages_delayed), "not yet due"],
        ["Queues", count(objects?.queues), objects && plural(objects.exchanges, "exchange")],
        ["Consumers", count(objects?.consumers)],
        ["Connections", count(objects?.connections), objects && plural(objects.channels, "channel")],
      ]),
    );
  }, view.signal);

  const header = pageHeader({ title: "Overview", below: about, actions: nodes?.health });
  const notices = [nodes?.alarms, nodes?.upgrade, LINK_TAGS.some(hasTag) && stuckLinksNotice(view)];
  return h("div", { class: "stack" }, header, notices, doctor.node, totals, charts, nodes?.card, nodes?.groups, longestQueues(view));
}

/** @param {import("../view.js").View} view */
function longestQueues(view) {
  const body = h("div");
  /** @type {import("../ui/table.js").Column<Queue>[]} */
  const columns = [
    { title: "Name", cell: queueCell },
    ...QUEUE_FIGURES,
    { title: "Oldest", kind: "number", minor: true, cell: (queue) => duration(queue.oldest_message_age_ms) },
  ];
  view.watch(
    () => get(["queues"], { page: 1, page_size: LONGEST_ASKED, sort: "messages", sort_reverse: true }),
    (/** @type {import("../types.js").Paged<Queue>} */ { items }) => {
      const rows = items.filter((queue) => !queue.stream).slice(0, LONGEST_SHOWN);
      const empty = items.length ? "The longest are all streams." : "No queues yet.";
      patch(body, table({ columns, rows, key: (queue) => [queue.vhost, queue.name], empty }));
    },
  );
  return card("Longest queues", body, h("a", { href: href(["queues"], { sort: "messages_ready", desc: "1" }) }, "See all"));
}
