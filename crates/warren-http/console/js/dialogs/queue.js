// Declaring, changing, pausing, purging and deleting a queue.

import { go } from "../address.js";
import { create, send } from "../api.js";
import { QUEUE_ARGUMENTS, STREAM_ARGUMENTS } from "../arguments.js";
import { count, keyName, plural } from "../format.js";
import { refreshAll } from "../poll.js";
import { confirmDialog, formDialog, subject } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { checkField, sideBySide, textField, vhostField } from "../ui/fields.js";
import { tableField } from "../ui/table-field.js";
import { attempt } from "../ui/toast.js";

/** @typedef {import("../types.js").Queue} Queue */

const DURABLE_HINT = "The queue and its persistent messages outlast a restart of the whole broker.";

/** @param {{name?: string, vhost?: string}} [given] */
export function declareQueue(given = {}) {
  const name = textField("Name", { required: true, value: given.name });
  const vhost = vhostField(given.vhost);
  const durable = checkField("Durable", true, DURABLE_HINT);
  const autoDelete = checkField("Auto-delete", false, "It is deleted when its last consumer leaves.");
  const args = tableField("Arguments", { noun: "argument", known: QUEUE_ARGUMENTS });
  formDialog({
    title: "New queue",
    body: [sideBySide(name, vhost), durable.node, autoDelete.node, args.node],
    submit: "Declare queue",
    async action() {
      const path = ["queues", vhost.read(), name.read()];
      await create(path, { durable: durable.read(), auto_delete: autoDelete.read(), arguments: args.read() });
      go(path);
      return "Declared the queue.";
    },
  });
}

/** @param {Queue} queue */
export function changeQueue(queue) {
  const fixed = new Set(QUEUE_ARGUMENTS.filter((known) => known.fixed).map(({ key }) => key));
  const before = new Map(Object.entries(queue.arguments).filter(([key]) => !fixed.has(key)));
  const durable = checkField("Durable", queue.durable, DURABLE_HINT);
  const args = tableField("Arguments", {
    noun: "argument",
    known: queue.stream ? STREAM_ARGUMENTS : QUEUE_ARGUMENTS.filter(({ key }) => !fixed.has(key)),
    value: Object.fromEntries(before),
  });
  const effect = queue.stream
    ? "Readers stay, but a lower limit drops the oldest messages for good."
    : "Messages and consumers stay, but a lower limit or TTL acts on waiting messages at once.";
  const note = `${effect} Clients may declare the queue with the new values, or with those from just before.`;
  formDialog({
    title: "Change queue",
    body: [subject(queue.name), h("p", { class: "muted" }, note), !queue.stream && durable.node, args.node],
    submit: "Save",
    async action() {
      // Only what differs is sent, so that someone else's change to another argument stands.
      const after = new Map(Object.entries(args.read()));
      const changes = [...new Set([...before.keys(), ...after.keys()])]
        .filter((key) => JSON.stringify(before.get(key)) !== JSON.stringify(after.get(key)))
        .map((key) => [key, after.get(key) ?? null]);
      const sameDurability = durable.read() === queue.durable;
      if (sameDurability && !changes.length) return "Nothing was changed.";
      const body = { durable: sameDurability ? undefined : durable.read(), arguments: Object.fromEntries(changes) };
      await send("PATCH", pathOf(queue), { body });
      return "Changed the queue.";
    },
  });
}

/** @param {Queue} queue */
export function pauseQueue(queue) {
  const effect = "It delivers nothing until it is resumed. It still takes messages, and its consumers stay and keep what they hold.";
  formDialog({
    title: "Pause deliveries",
    body: [subject(queue.name), h("p", {}, effect)],
    submit: "Pause",
    async action() {
      await send("POST", [...pathOf(queue), "pause"]);
      return "Paused the queue.";
    },
  });
}

/** @param {Queue} queue */
export function resumeQueue(queue) {
  return attempt(async () => {
    await send("POST", [...pathOf(queue), "resume"]);
    refreshAll();
    return "Resumed the queue.";
  });
}

/** @param {Queue} queue */
export function purgeQueue(queue) {
  const waiting = `${count(queue.messages_ready)} ready and ${count(queue.messages_delayed)} delayed`;
  confirmDialog({
    title: "Purge queue",
    name: queue.name,
    consequence: `Its waiting messages, now ${waiting}, are dropped for good. Unacked ones stay.`,
    async action() {
      await send("DELETE", [...pathOf(queue), "contents"]);
      return "Purged the queue.";
    },
  });
}

/** @param {Queue} queue */
export function purgeDelayed(queue) {
  confirmDialog({
    title: "Purge delayed",
    name: queue.name,
    consequence: `Its delayed messages, now ${count(queue.messages_delayed)}, are dropped for good. All others stay.`,
    async action() {
      await send("DELETE", [...pathOf(queue), "contents"], { query: { state: "delayed" } });
      return "Purged the delayed messages.";
    },
  });
}

/**
 * @param {Pick<Queue, "vhost" | "name">} queue
 * @param {string} key
 * @param {number} ready
 */
export function purgeKey(queue, key, ready) {
  confirmDialog({
    title: "Purge key",
    name: keyName(key),
    consequence: `Its ready messages, now ${count(ready)}, and its delayed ones are dropped for good. Unacked ones and other keys' stay.`,
    async action() {
      const { removed } = await send("DELETE", [...pathOf(queue), "keys"], { query: { key } });
      return `Purged ${plural(removed, "message")}.`;
    },
  });
}

/** @param {Queue} queue */
export function deleteQueue(queue) {
  const messages = plural(queue.messages + queue.messages_delayed + (queue.messages_dlx ?? 0), "message");
  confirmDialog({
    title: "Delete queue",
    name: queue.name,
    consequence: `It has ${messages} and ${plural(queue.consumers, "consumer")}. This cannot be undone.`,
    async action() {
      await send("DELETE", pathOf(queue));
      go(["queues"]);
      return "Deleted the queue.";
    },
  });
}

/** @param {Pick<Queue, "vhost" | "name">} queue */
function pathOf({ vhost, name }) {
  return ["queues", vhost, name];
}
