// What can be done with a queue's messages, and the view of one message by its id.

import { find } from "../api.js";
import { deleteMessages, takeBack } from "../dialogs/chosen.js";
import { editAndPublish } from "../dialogs/edit-message.js";
import { exportChosen } from "../dialogs/message-files.js";
import { moveMessages } from "../dialogs/redrive.js";
import { count } from "../format.js";
import { button } from "../ui/button.js";
import { h } from "../ui/dom.js";
import { emptyState } from "../ui/layout.js";
import { SHOWN_BYTES, messageItem } from "../ui/message.js";
import { attempt } from "../ui/toast.js";

/** @typedef {import("../types.js").Message} Message */
/** @typedef {import("../types.js").QueueName} QueueName */

/**
 * @param {QueueName} queue
 * @param {Message} message
 */
export function messageActions(queue, message) {
  const small = { class: "small" };
  return [
    message.state === "unacked" && button("Take back", () => takeBack(queue, [message]), small),
    button("Edit and publish", () => attempt(() => editAndPublish(queue, message)), small),
    button("Move", () => moveMessages(queue, [message]), small),
    button("Export", () => exportChosen(queue, [message]), small),
    button("Delete message", () => deleteMessages(queue, [message]), { class: "small risky" }),
  ];
}

/**
 * @param {QueueName} queue
 * @param {Message[]} messages
 * @param {() => void} forget Ends the choice.
 */
export function chosenActions(queue, messages, forget) {
  const chosen = `${count(messages.length)} chosen`;
  return [
    messages[0].state === "unacked" && button(`Take back ${chosen}`, () => takeBack(queue, messages, forget)),
    button(`Move ${chosen}`, () => moveMessages(queue, messages, forget), { icon: "return" }),
    button(`Export ${chosen}`, () => exportChosen(queue, messages), { icon: "download" }),
    button(`Delete ${chosen}`, () => deleteMessages(queue, messages, forget), { icon: "trash", class: "risky" }),
    button("Choose none", forget),
  ];
}

/**
 * It finds the message in any state, so also one that loops.
 * @param {import("../view.js").View} view
 * @param {QueueName} queue
 * @param {string} id
 * @param {AbortSignal} signal
 */
export function messageCard(view, queue, id, signal) {
  const node = h("div", { class: "card" }, emptyState("Loading…"));

  /** @param {Message | null} message */
  function show(message) {
    const item = message && messageItem(message, { open: true, actions: messageActions(queue, message) });
    node.replaceChildren(item ? h("ul", { class: "messages" }, item) : emptyState("This message has left the queue."));
  }

  const load = () => find(["queues", queue.vhost, queue.name, "messages", id], { truncate: SHOWN_BYTES });
  view.watch(load, show, { everyMs: Infinity, signal });
  return node;
}
