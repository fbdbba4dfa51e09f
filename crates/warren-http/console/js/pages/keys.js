// A keyed queue's keys: those with the most waiting, and who blocks them.

import { ApiError, get } from "../api.js";
import { purgeKey } from "../dialogs/queue.js";
import { clock, count, duration, keyName, plural } from "../format.js";
import { iconButton } from "../ui/button.js";
import { h, patch } from "../ui/dom.js";
import { icon } from "../ui/icon.js";
import { badge, card, emptyState } from "../ui/layout.js";
import { clientLink, plainName } from "../ui/links.js";
import { countCell, table } from "../ui/table.js";

/** @typedef {import("../types.js").Queue} Queue */
/** @typedef {import("../types.js").QueueKey} QueueKey */

const KEYS_SHOWN = 20;
const HOLDERS_SHOWN = 3;
const TYPING_PAUSE_MS = 250;

/**
 * The card is hidden, and asks for nothing, while the queue has no keys.
 * @param {import("../view.js").View} view
 * @param {{vhost: string, name: string, browse: (key: string) => void}} source
 */
export function keysCard(view, { vhost, name, browse }) {
  const totals = h("span", { class: "muted" });
  const rows = h("div", {}, emptyState("Loading…"));
  const search = h("input", { type: "search", placeholder: "Look up a key", "aria-label": "Look up a key", spellcheck: "false" });
  const onlyBlocked = h("input", { type: "checkbox" });
  const toolbar = h(
    "div",
    { class: "toolbar" },
    h("div", { class: "search" }, icon("search"), search),
    h("label", { class: "row tight" }, onlyBlocked, "Only blocked"),
  );
  const node = card("Keys", [toolbar, rows], totals);
  node.hidden = true;
  let timer = 0;

  /** @type {import("../ui/table.js").Column<QueueKey>[]} */
  const columns = [
    { title: "Key", cell: ({ key }) => (key ? plainName(key) : h("em", { class: "muted" }, keyName(key))) },
    { title: "State", cell: stateBadge },
    { title: "Held by", cell: holdersOf },
    { title: "Ready", kind: "number", cell: (row) => countCell(row.messages_ready) },
    { title: "Unsettled", kind: "number", cell: (row) => countCell(row.messages_unsettled) },
    { title: "Oldest", kind: "number", minor: true, cell: (row) => duration(row.oldest_message_age_ms) },
    {
      title: "Actions",
      kind: "actions",
      cell: ({ key, messages_ready: ready }) =>
        key !== null && [
          iconButton("search", "Browse", () => browse(key)),
          iconButton("trash", "Purge key", () => purgeKey({ vhost, name }, key, ready)),
        ],
    },
  ];

  /** @returns {Promise<{keys: QueueKey[], empty: string} | null>} */
  async function load() {
    if (node.hidden || !node.isConnected) return null;
    const query = search.value ? { key: search.value } : { blocked: onlyBlocked.checked, count: KEYS_SHOWN };
    const empty = onlyBlocked.checked ? "No key is blocked." : "No key is waiting.";
    try {
      return { keys: await get(["queues", vhost, name, "keys"], query), empty };
    } catch (error) {
      // The rest of the page is as good as ever for a user who may not read the queue, or has typed too long a key.
      if (error instanceof ApiError && [400, 401, 404].includes(error.status)) return { keys: [], empty: error.message };
      throw error;
    }
  }

  const reload = view.watch(load, (found) => {
    if (found) patch(rows, table({ columns, rows: found.keys, key: ({ key }) => [key], empty: found.empty }));
  });
  onlyBlocked.onchange = reload;
  search.oninput = () => {
    onlyBlocked.disabled = Boolean(search.value);
    clearTimeout(timer);
    timer = setTimeout(reload, TYPING_PAUSE_MS);
  };

  /** @param {Queue} queue */
  function show({ keys }) {
    const wasHidden = node.hidden;
    node.hidden = !keys;
    if (!keys) return;
    const note = keys.indexing && ". Older messages are still being indexed";
    patch(totals, "By ", h("code", {}, keys.header), `: ${plural(keys.waiting, "key")} waiting, ${count(keys.blocked)} blocked`, note);
    if (wasHidden) reload();
  }

  return { node, show };
}

/** @param {QueueKey} row */
function stateBadge({ state, limited_until: until }) {
  if (state === "blocked") return badge(state, "warn", "It has as many unsettled messages as its concurrency allows");
  if (until) return badge(state, "info", `Its rate allows the next delivery at ${clock(until)}`);
  return badge(state, "good");
}

/** @param {QueueKey} row */
function holdersOf({ holders, messages_unsettled: unsettled }) {
  const shown = holders.slice(0, HOLDERS_SHOWN);
  const more = unsettled - shown.length;
  return [...shown.map(holderLine), shown.length > 0 && more > 0 && h("small", {}, `And ${count(more)} more`)];
}

/** @param {import("../types.js").Holder} holder */
function holderLine({ retry_at: retryAt, leased, channel_details: channel, client_name: client, consumer_tag: tag, delivered_at: since }) {
  if (retryAt) return h("div", {}, `A retry at ${clock(retryAt)}`);
  const who = channel ? clientLink(channel.connection_name, client) : leased ? "A pull's lease" : "A client";
  const detail = [channel?.user, tag, `since ${clock(since)}`].filter(Boolean).join(" · ");
  return h("div", {}, h("div", {}, who), h("small", {}, plainName(detail)));
}
