// A queue's dead letters, counted by why and where they died.

import { find } from "../api.js";
import { ago, count, plural } from "../format.js";
import { button } from "../ui/button.js";
import { h, patch } from "../ui/dom.js";
import { card } from "../ui/layout.js";
import { link } from "../ui/links.js";
import { countCell, table } from "../ui/table.js";

/** @typedef {import("../types.js").DeadLetterGroup} Group */
/** @typedef {{reason?: string, origin?: string}} Cause */

const GROUPS_SHOWN = 10;
/** Counting reads the whole queue, about a second a step. After so many steps it waits to be asked for more. */
const STEPS_AT_ONCE = 10;

/** @type {Record<string, string>} */
const REASONS = {
  rejected: "Rejected by a consumer",
  expired: "Expired",
  maxlen: "Over the length limit",
  delivery_limit: "Over the delivery limit",
};

/**
 * The card is not there, and counts nothing, until it is started.
 * @param {import("../view.js").View} view
 * @param {{vhost: string, name: string, key?: string, chosen: () => Cause, choose: (cause: Cause) => void}} source
 * @param {AbortSignal} signal
 */
export function deadLettersPanel(view, { vhost, name, key, chosen, choose }, signal) {
  const node = h("div");
  let tally = emptyTally();
  /** @type {(() => void) | undefined} */
  let recount;
  let goesOn = false;

  const isChosen = (/** @type {Group} */ { reason, origin }) => reason === chosen().reason && origin === chosen().origin;

  /** @type {import("../ui/table.js").Column<Group>[]} */
  const columns = [
    { title: "Reason", cell: ({ reason }) => REASONS[reason] ?? reason },
    { title: "Died in", cell: ({ origin }) => link(["queues", vhost, origin]) },
    { title: "Messages", kind: "number", cell: ({ messages }) => countCell(messages) },
    { title: "Oldest", kind: "number", minor: true, cell: (group) => ago(group.oldest_at) },
    { title: "Newest", kind: "number", minor: true, cell: (group) => ago(group.newest_at) },
    { title: "Actions", kind: "actions", cell: (group) => !isChosen(group) && narrowButton("Show only these", group) },
  ];

  /**
   * @param {string} label
   * @param {Cause} cause
   */
  function narrowButton(label, { reason, origin }) {
    const narrow = () => {
      choose({ reason, origin });
      draw();
    };
    return button(label, narrow, { class: "small" });
  }

  async function load() {
    const mine = goesOn ? { ...tally, groups: new Map(tally.groups), isCounting: true } : emptyTally();
    tally = mine;
    goesOn = false;
    for (let step = 0; step < STEPS_AT_ONCE && tally === mine && !signal.aborted; step++) {
      const found = await find(["queues", vhost, name, "dead-letters"], { key, page_token: mine.token });
      if (found) add(mine, found);
      if (!found || !mine.token) break;
      if (tally === mine) draw();
    }
    mine.isCounting = false;
  }

  function countOn() {
    goesOn = true;
    recount?.();
  }

  function draw() {
    const groups = [...tally.groups.values()].sort((one, other) => other.messages - one.messages);
    const rows = groups.filter((group, index) => index < GROUPS_SHOWN || isChosen(group));
    const others = groups.reduce((sum, group) => sum + (rows.includes(group) ? 0 : group.messages), tally.ungrouped);
    const isNarrowed = Boolean(chosen().reason || chosen().origin);
    const aside = h(
      "div",
      { class: "row" },
      tally.token && h("span", { class: "muted" }, `Among the first ${plural(tally.examined, "message")}${tally.isCounting ? "…" : ""}`),
      tally.token && !tally.isCounting && button("Count more", countOn, { class: "small" }),
      isNarrowed && narrowButton("Show all messages", {}),
    );
    const body = [
      table({ columns, rows, key: keyOf, tone: (group) => isChosen(group) && "info", empty: "No dead letters." }),
      others > 0 && h("p", { class: "card-footer" }, `And ${count(others)} in smaller groups.`),
    ];
    patch(node, (groups.length > 0 || isNarrowed) && card("Dead letters", body, aside));
  }

  function start() {
    recount ??= view.watch(load, draw, { everyMs: Infinity, signal });
  }

  return { node, start, refresh: () => recount?.() };
}

/** @param {Group} group */
const keyOf = ({ reason, origin }) => `${reason} ${origin}`;

/** @returns {{groups: Map<string, Group>, ungrouped: number, examined: number, token: string | null, isCounting: boolean}} */
function emptyTally() {
  return { groups: new Map(), ungrouped: 0, examined: 0, token: null, isCounting: true };
}

/**
 * @param {ReturnType<typeof emptyTally>} tally
 * @param {{groups: Group[], ungrouped: number, examined: number, next_page_token: string | null}} step
 */
function add(tally, step) {
  for (const more of step.groups) {
    const known = tally.groups.get(keyOf(more)) ?? { ...more, messages: 0 };
    tally.groups.set(keyOf(more), {
      ...more,
      messages: known.messages + more.messages,
      oldest_at: Math.min(known.oldest_at, more.oldest_at),
      newest_at: Math.max(known.newest_at, more.newest_at),
    });
  }
  tally.ungrouped += step.ungrouped;
  tally.examined += step.examined;
  tally.token = step.next_page_token;
}
