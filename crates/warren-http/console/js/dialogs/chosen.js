// Deleting chosen messages, and taking them from their workers.

import { send } from "../api.js";
import { count, plural } from "../format.js";
import { confirmDialog, formDialog, subject } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { selectField } from "../ui/fields.js";
import { previewOf } from "../ui/message.js";

/** @typedef {import("../types.js").Message} Message */
/** @typedef {import("../types.js").QueueName} QueueName */

/**
 * Throws if any message was left, or if none was there.
 * @param {QueueName} queue
 * @param {"delete" | "take-back"} route
 * @param {{messages: Message[], verb: string, to?: string}} request `verb` begins the report.
 */
export async function handleMessages({ vhost, name }, route, { messages, verb, to }) {
  const body = { ids: messages.map(({ id }) => id), to };
  /** @type {import("../types.js").ChosenReport} */
  const { done, missing, left, reason } = await send("POST", ["queues", vhost, name, "messages", route], { body });
  const tally = `${verb} ${plural(done.length, "message")}`;
  if (left.length) throw new Error(`${tally}, and left ${count(left.length)}: ${reason}`);
  if (!done.length) throw new Error(`${missing.length === 1 ? "It is" : "They are"} no longer in the queue.`);
  return missing.length ? `${tally}. ${count(missing.length)} had already left the queue.` : `${tally}.`;
}

/**
 * @param {QueueName} queue
 * @param {Message[]} messages
 */
function named(queue, messages) {
  return messages.length === 1 ? previewOf(messages[0]) : `${plural(messages.length, "message")} of ${queue.name}`;
}

/**
 * @param {QueueName} queue
 * @param {Message[]} messages
 * @param {() => void} [onDone]
 */
export function deleteMessages(queue, messages, onDone) {
  const isOne = messages.length === 1;
  confirmDialog({
    title: isOne ? "Delete message" : "Delete messages",
    name: named(queue, messages),
    consequence: `${isOne ? "It is" : "They are"} dropped for good, and not dead-lettered, even if a worker holds ${isOne ? "it" : "them"}.`,
    async action() {
      const report = await handleMessages(queue, "delete", { messages, verb: "Deleted" });
      onDone?.();
      return report;
    },
  });
}

/**
 * @param {QueueName} queue
 * @param {Message[]} messages
 * @param {() => void} [onDone]
 */
export function takeBack(queue, messages, onDone) {
  const to = selectField("Send to", [["requeue", "The queue, to be delivered again"], ["dead_letter", "The dead-letter exchange"]]);
  const consequence = "The worker is not told, and may still finish the job. Its ack then does nothing.";
  formDialog({
    title: "Take from the worker",
    body: [subject(named(queue, messages)), h("p", {}, consequence), to.node],
    submit: "Take back",
    async action() {
      const report = await handleMessages(queue, "take-back", { messages, verb: "Took back", to: to.read() });
      onDone?.();
      return report;
    },
  });
}
