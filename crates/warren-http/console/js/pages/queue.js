import { keepInAddress } from "../address.js";
import { get } from "../api.js";
import { getMessages } from "../dialogs/get.js";
import { publish } from "../dialogs/publish.js";
import { changeQueue, declareQueue, deleteQueue, pauseQueue, purgeQueue, resumeQueue } from "../dialogs/queue.js";
import { bytes, count, duration, keyName, plural } from "../format.js";
import { button } from "../ui/button.js";
import { DEPTHS, RATES, historyCharts } from "../ui/chart.js";
import { detailPage } from "../ui/detail.js";
import { h, patch } from "../ui/dom.js";
import { pausedFlag, queueFlags } from "../ui/flags.js";
import { card, notice, tiles } from "../ui/layout.js";
import { plainName } from "../ui/links.js";
import { settings } from "../ui/settings.js";
import { bindingsCard } from "./bindings.js";
import { browser } from "./browse.js";
import { consumersTable, publishersCard } from "./clients.js";
import { findingsPanel } from "./findings.js";
import { keysCard } from "./keys.js";
import { messageCard } from "./message.js";
import { offsetForm, streamCards, streamFigures } from "./stream.js";

/** @typedef {import("../types.js").Queue} Queue */
/** @typedef {"" | import("../types.js").MessageState | "message"} Tab */

/**
 * What the page shows below its tabs. The address holds it.
 * @typedef {object} Place
 * @property {Tab} tab
 * @property {string} [key] The only key whose messages to show.
 * @property {string} [offset] Where in a stream to begin.
 * @property {string} [id] Of the one message to show.
 * @property {import("../message-search.js").Filter} [filter]
 */

/** @type {[Tab, string][]} */
const TABS = [["", "Summary"], ["ready", "Ready messages"], ["unacked", "Unacked messages"], ["delayed", "Delayed messages"]];
/** @type {[Tab, string][]} */
const STREAM_TABS = [["", "Summary"], ["ready", "Messages"], ["delayed", "Delayed messages"]];

/**
 * @param {Record<string, string | undefined>} query
 * @returns {Place}
 */
function placeIn({ tab, key, empty_key, offset, id, contains, header, reason, origin }) {
  if (tab === "message" && id) return { tab, id };
  const known = TABS.find(([each]) => each === tab)?.[0];
  return known ? { tab: known, key: empty_key ? "" : key, offset, filter: { contains, header, reason, origin } } : { tab: "" };
}

/** @param {Place} place */
function keepPlace({ filter, ...place }) {
  // The address leaves out what is empty.
  keepInAddress({ ...place, ...filter, empty_key: place.key === "" ? "1" : "" });
}

/**
 * @param {import("../view.js").View} view
 * @param {string} vhost
 * @param {string} name
 */
export function queuePage(view, vhost, name) {
  const figures = h("div");
  const held = h("div");
  const tabs = h("div", { class: "tabs", role: "group", "aria-label": "Views" });
  const panel = h("div");
  const doctor = findingsPanel(view, { vhost, part: "queue", name });
  const keys = keysCard(view, { vhost, name, browse: (key) => go({ tab: "ready", key }) });
  const summary = summaryPanel(view, vhost, name);
  const ofStream = streamCards(view, { vhost, name, browse: (offset) => go({ tab: "ready", offset: String(offset) }) });
  summary.node.prepend(keys.node, ofStream.node);
  /** @type {Queue | undefined} */
  let latest;
  let visit = new AbortController();
  let place = placeIn(view.query);

  /** @param {Place} next */
  function go(next) {
    place = next;
    keepPlace(place);
    open();
  }

  /**
   * The key and the search go along, since a message that is not in one state may be in another.
   * @param {Tab} tab
   */
  function switchTo(tab) {
    const { contains, header } = place.filter ?? {};
    if (tab !== "message") go(tab ? { tab, key: place.key, filter: { contains, header } } : { tab });
  }

  function open() {
    const { tab, id = "" } = place;
    const isStream = Boolean(latest?.stream);
    visit.abort();
    visit = new AbortController();
    const tabButton = (/** @type {[Tab, string]} */ [each, label]) =>
      h("button", { "aria-pressed": `${each === tab}`, onclick: () => switchTo(each) }, label);
    patch(tabs, (isStream ? STREAM_TABS : TABS).map(tabButton), tab === "message" && tabButton([tab, `Message ${id}`]));
    if (tab === "message") return panel.replaceChildren(messageCard(view, { vhost, name }, id, visit.signal));
    if (tab) return panel.replaceChildren(messagesIn(tab, isStream));
    summary.open(isStream, visit.signal);
    panel.replaceChildren(summary.node);
  }

  /**
   * @param {import("../types.js").MessageState} state
   * @param {boolean} isStream
   */
  function messagesIn(state, isStream) {
    const { key, offset, filter = {} } = place;
    const onFilter = (/** @type {typeof filter} */ changed) => keepPlace(Object.assign(place, { filter: changed }));
    const allKeys = button("Show all keys", () => go({ ...place, key: undefined }));
    const ofKey = key !== undefined && h("div", { class: "row" }, "Only the key", plainName(keyName(key)), allKeys);
    const inStream = isStream && state === "ready" ? { offset, controls: offsetForm(offset, (from) => go({ ...place, offset: from })) } : {};
    const source = { vhost, name, state, key, filter, onFilter, ...inStream, queue: () => latest };
    return h("div", { class: "stack" }, ofKey, browser(view, source, visit.signal));
  }

  /** @param {Queue} queue */
  function show(queue) {
    // The tabs are first drawn for a queue, before its type is known.
    const isOtherType = Boolean(queue.stream) !== Boolean(latest?.stream);
    latest = queue;
    if (isOtherType) open();
    patch(figures, queue.stream ? streamFigures(queue, queue.stream) : figuresOf(queue));
    patch(held, heldNotice(queue));
    keys.show(queue);
    ofStream.show(queue);
    summary.show(queue, doctor.findings());
  }

  view.signal.addEventListener("abort", () => visit.abort());
  open();
  return detailPage(view, {
    path: ["queues", vhost, name],
    listTitle: "Queues",
    title: name,
    vhost,
    badges: (queue) => [pausedFlag(queue), queueFlags(queue)],
    actions,
    body: [doctor.node, figures, held, tabs, panel],
    show,
    missing: "There is no such queue. If a client declares it, it appears here.",
    remedy: button("Declare it", () => declareQueue({ name, vhost }), { icon: "plus" }),
  });
}

/** @param {Queue} queue */
function actions(queue) {
  return [
    button("Publish", () => publish({ vhost: queue.vhost, exchange: "", queue: queue.name }), { icon: "send", class: "primary" }),
    !queue.stream && button("Get", () => getMessages(queue), { icon: "download" }),
    queue.paused && button("Resume", () => resumeQueue(queue), { icon: "play" }),
    !queue.paused && !queue.stream && button("Pause", () => pauseQueue(queue), { icon: "pause" }),
    button("Change", () => changeQueue(queue), { icon: "edit" }),
    !queue.stream && button("Purge", () => purgeQueue(queue), { class: "risky" }),
    button("Delete", () => deleteQueue(queue), { icon: "trash", class: "risky" }),
  ];
}

/** @param {Queue} queue */
function figuresOf(queue) {
  return tiles([
    ["Ready", count(queue.messages_ready), "waiting for a consumer"],
    ["Unacked", count(queue.messages_unacknowledged), "held by consumers"],
    ["Delayed", count(queue.messages_delayed), "not yet due"],
    ["Consumers", count(queue.consumers)],
    ["Oldest", duration(queue.oldest_message_age_ms), "time in the queue"],
    ["Size", bytes(queue.message_bytes), `${count(queue.messages_persistent)} persistent`],
  ]);
}

/** @param {Queue} queue */
function heldNotice({ messages_dlx: held, message_bytes_dlx: size }) {
  if (!held) return null;
  const detail = "Dead letters wait here while they have no queue to go to. Declare or bind one, and they move on.";
  return notice("warn", `${plural(held, "held dead letter")}, ${bytes(size)}`, detail);
}

/**
 * @param {import("../view.js").View} view
 * @param {string} vhost
 * @param {string} name
 */
function summaryPanel(view, vhost, name) {
  const charts = h("div", { class: "columns" });
  const publishers = h("div");
  const args = h("div");
  const consumers = h("div");
  const consumersCard = card("Consumers", consumers);
  const bindings = bindingsCard(view, "Bindings", ["queues", vhost, name, "bindings"], {
    vhost,
    destination: name,
    destination_type: "queue",
  });
  /** @type {import("../types.js").Policy[]} */
  let operatorPolicies = [];
  // The queue tells only what its two policies come to, and not which key is whose.
  let hasBoth = false;
  const loadOperatorPolicies = view.watch(
    async () => (hasBoth ? get(["operator-policies", vhost]) : []),
    (found) => (operatorPolicies = found),
  );

  /**
   * Follows what only this tab shows, until `signal` aborts.
   * @param {boolean} isStream
   * @param {AbortSignal} signal
   */
  function open(isStream, signal) {
    // A stream has no backlog to chart, and does not count what its readers get.
    charts.hidden = consumersCard.hidden = isStream;
    if (!isStream) charts.replaceChildren(...historyCharts(view, ["queues", vhost, name], [DEPTHS, RATES], { signal }));
    publishers.replaceChildren(publishersCard(view, { vhost, name }, signal));
  }

  /**
   * @param {Queue} queue
   * @param {import("../types.js").Finding[]} findings
   */
  function show(queue, findings) {
    const hadBoth = hasBoth;
    hasBoth = Boolean(queue.policy && queue.operator_policy);
    if (hasBoth && !hadBoth) loadOperatorPolicies();
    patch(args, settings(queue, operatorPolicies.find((policy) => policy.name === queue.operator_policy)?.definition));
    patch(consumers, consumersTable(queue.consumer_details ?? [], findings, "queue"));
  }

  const setup = h("div", { class: "columns" }, card("Arguments", args), bindings);
  return { node: h("div", { class: "stack" }, charts, consumersCard, publishers, setup), open, show };
}
