// Pages through a queue's messages and searches them, without touching them. It holds still until it is refreshed.

import { exportMessages, loadMessages } from "../dialogs/message-files.js";
import { purgeDelayed } from "../dialogs/queue.js";
import { redrive } from "../dialogs/redrive.js";
import { count, plural } from "../format.js";
import { MessageSearch, isFiltered } from "../message-search.js";
import { button, iconButton } from "../ui/button.js";
import { h, patch } from "../ui/dom.js";
import { textInput } from "../ui/fields.js";
import { icon } from "../ui/icon.js";
import { emptyState } from "../ui/layout.js";
import { SHOWN_BYTES, diedIn, messageItem } from "../ui/message.js";
import { attempt } from "../ui/toast.js";
import { Choice } from "./choice.js";
import { deadLettersPanel } from "./dead-letters.js";
import { chosenActions, messageActions } from "./message.js";

/** @typedef {import("../types.js").Queue} Queue */
/** @typedef {import("../message-search.js").Filter} Filter */

/**
 * @typedef {object} Source
 * @property {string} vhost
 * @property {string} name
 * @property {import("../types.js").MessageState} state
 * @property {() => Queue | undefined} queue
 * @property {Filter} filter The one to begin with.
 * @property {(filter: Filter) => void} onFilter
 * @property {string} [key] It shows only the messages of that key.
 * @property {string} [offset] It shows a stream from there on.
 * @property {HTMLElement} [controls] A stream's, in place of the actions that it lacks.
 */

const PAGE_SIZE = 20;
/** The most that the node takes in one call. */
const MOST_CHOSEN = 10_000;
const LONGEST_SEARCH = 1000;

/** @type {Record<Source["state"], "messages_ready" | "messages_unacknowledged" | "messages_delayed">} */
const DEPTHS = { ready: "messages_ready", unacked: "messages_unacknowledged", delayed: "messages_delayed" };

/**
 * @param {import("../view.js").View} view
 * @param {Source} source
 * @param {AbortSignal} signal
 */
export function browser(view, { vhost, name, state, key, offset, controls, queue, filter, onFilter }, signal) {
  const where = { vhost, name };
  const isStream = Boolean(queue()?.stream);
  const choice = new Choice(drawActions);
  const actions = h("div", { class: "row" });
  const paging = h("div", { class: "row paging" });
  const progress = h("div", { class: "row progress", role: "status" });
  const rows = h("ul", { class: "messages" });
  const nothing = h("div", {}, emptyState("Loading…"));
  const deadLetters = deadLettersPanel(view, { vhost, name, key, chosen: () => filter, choose: narrow }, signal);
  /** @type {string[]} The token of each page that was turned to, the present one last. */
  let trail = [];
  let search = new MessageSearch();
  let sweep = new MessageSearch();
  /** @type {MessageSearch | undefined} The one whose messages the rows are. */
  let listed;

  const query = () => ({ state, key, offset, ...filter });

  async function load() {
    search.stop();
    search = new MessageSearch(trail.at(-1));
    await search.run(where, { ...query(), truncate: SHOWN_BYTES }, PAGE_SIZE, draw);
  }

  function draw() {
    const { found, token, isRunning } = search;
    if (!found.length && !token && trail.length && !isFiltered(filter)) return turnTo([]);
    if (listed !== search) {
      listed = search;
      rows.replaceChildren();
      choice.newPage();
    }
    // Rows are only added, so that one which is being read stays open while the search goes on.
    for (const message of found.slice(rows.childElementCount)) {
      rows.append(messageItem(message, isStream ? {} : { lead: choice.box(message), actions: messageActions(where, message) }));
    }
    if (state === "ready" && !isStream && (filter.reason || filter.origin || found.some(diedIn))) deadLetters.start();
    const none = isFiltered(filter) ? "No message matches" : `No ${controls ? "" : `${state} `}messages`;
    patch(nothing, !found.length && !isRunning && emptyState(`${none}${token || trail.length ? " on this page" : ""}.`));
    patch(progress, isFiltered(filter) && progressOf(search, trail.length ? undefined : queue()?.[DEPTHS[state]]));
    const shown = trail;
    patch(
      paging,
      h("span", { class: "muted" }, `Page ${count(trail.length + 1)}`),
      iconButton("left", "Previous page", () => turnTo(shown.slice(0, -1)), { disabled: !trail.length }),
      iconButton("right", "Next page", () => turnTo([...shown, token ?? ""]), { disabled: !token || isRunning }),
      iconButton("refresh", "Refresh", refresh),
    );
    choice.draw();
  }

  function drawActions() {
    const withQueue = (/** @type {(queue: Queue) => void} */ act) => () => {
      const current = queue();
      if (current) act(current);
    };
    const disabled = !rows.childElementCount;
    // Beside some of the messages, a button that acts on all of them would mislead.
    const showsAll = key === undefined && !isFiltered(filter);
    const hasMore = Boolean(search.token || trail.length);
    const unchosen = [
      showsAll && state === "ready" && !isStream && button("Redrive all", withQueue(redrive), { icon: "return", disabled }),
      showsAll && state === "delayed" && button("Purge delayed", withQueue(purgeDelayed), { class: "risky", disabled }),
      !showsAll && !isStream && hasMore && button("Choose all matches", () => attempt(chooseMatches)),
      button(showsAll ? "Export all" : "Export matches", () => exportMessages(where, query()), { icon: "download", disabled }),
      showsAll && state === "ready" && button("Load a file", () => loadMessages(where), { icon: "upload" }),
    ];
    patch(actions, choice.messages.length ? chosenActions(where, choice.messages, () => choice.clear()) : unchosen);
  }

  async function chooseMatches() {
    sweep.stop();
    const mine = (sweep = new MessageSearch());
    const asked = filter;
    await mine.run(where, { ...query(), truncate: 1 }, MOST_CHOSEN, () => patch(progress, progressOf(mine)));
    if (mine !== sweep || asked !== filter || signal.aborted) return undefined;
    choice.set(mine.found, true);
    patch(progress, progressOf(mine));
    return `Chose ${plural(mine.found.length, "message")}${mine.token ? ". There may be more" : ""}.`;
  }

  /** @param {string[]} tokens */
  function turnTo(tokens) {
    trail = tokens;
    reload();
  }

  /** @param {Filter} changes */
  function narrow(changes) {
    filter = { ...filter, ...changes };
    onFilter(filter);
    sweep.stop();
    // What is chosen and no longer shown would be deleted unseen.
    choice.clear();
    turnTo([]);
  }

  function refresh() {
    reload();
    deadLetters.refresh();
  }

  signal.addEventListener("abort", () => [search, sweep].forEach((each) => each.stop()));
  const reload = view.watch(load, draw, { everyMs: Infinity, signal });
  const toolbars = [
    h("div", { class: "toolbar" }, searchForm(filter, narrow), progress),
    h("div", { class: "toolbar" }, !isStream && choice.all, controls, actions, paging),
  ];
  return h("div", { class: "stack" }, deadLetters.node, h("div", { class: "card" }, toolbars, nothing, rows));
}

/**
 * @param {MessageSearch} search
 * @param {number} [total] How many messages there are to search, if that is known.
 */
function progressOf(search, total) {
  const { examined, found, token, isRunning } = search;
  const tally = `Found ${count(found.length)} in ${plural(examined, "message")}`;
  if (!isRunning) return h("span", { class: "muted" }, token ? `${tally}, with more to search` : tally);
  return [
    total !== undefined && h("progress", { max: Math.max(total, 1), value: examined, "aria-label": "Progress" }),
    h("span", { class: "muted" }, `${tally} so far…`),
    button("Stop", () => search.stop(), { class: "small" }),
  ];
}

/**
 * @param {Filter} filter
 * @param {(changes: Filter) => void} narrow
 */
function searchForm({ contains, header }, narrow) {
  const field = (/** @type {string} */ label, /** @type {import("../ui/dom.js").Attributes} */ attributes) =>
    textInput({ type: "search", "aria-label": label, maxlength: LONGEST_SEARCH, ...attributes });
  const text = field("Text in the body", { value: contains, placeholder: "Text in the body", title: "Letter case counts" });
  const pair = field("Header", { value: header, placeholder: "Header, as name=value", pattern: "[^=]+=.*", title: "name=value" });
  const submit = () => narrow({ contains: text.value || undefined, header: pair.value || undefined });
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    submit();
  };
  const oninput = () => {
    if (!text.value && !pair.value) submit();
  };
  const go = h("button", { class: "button" }, "Search");
  return h("form", { class: "row message-search", onsubmit, oninput }, h("div", { class: "search" }, icon("search"), text), pair, go);
}
