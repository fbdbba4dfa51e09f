// Publishes a changed copy of a message. It edits the message's export, in which every header keeps its type.

import { parseJson, send } from "../api.js";
import { bytes } from "../format.js";
import { isObjectOrArray } from "../json.js";
import { formDialog, resultDialog } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { checkField, labelled, textField } from "../ui/fields.js";
import { notice } from "../ui/layout.js";
import { diedIn } from "../ui/message.js";
import { handleMessages } from "./chosen.js";
import { exportedLines } from "./message-files.js";

const LARGEST_BYTES = 1 << 20;
const NOT_EDITED = ["version", "id", "offset", "enqueued_at", "deliveries", "shown_as", "body", "body_base64"];

/**
 * @param {import("../types.js").QueueName} queue
 * @param {import("../types.js").Message} message
 */
export async function editAndPublish(queue, message) {
  if (message.payload_bytes > LARGEST_BYTES) throw new Error(`A body over ${bytes(LARGEST_BYTES)} cannot be edited here. Export it, and load the changed file.`);
  const [line] = await exportedLines(queue, [message]);
  const record = parseJson(line);
  const field = "body" in record ? "body" : "body_base64";
  const body = textArea(record[field], 8);
  const { fields, hint } = envelopeOf(record, message);
  const envelope = textArea(JSON.stringify(fields, null, 2), 9);
  const destination = textField("Publish to the queue", { required: true, value: diedIn(message) ?? queue.name });
  const replaces = checkField("Delete the original", false, "Once the queue has taken the copy.");
  formDialog({
    title: "Edit and publish",
    body: [
      labelled(field === "body" ? "Body" : "Body, in base64", body.node),
      labelled("Properties and headers", envelope.node, hint),
      destination.node,
      replaces.node,
    ],
    submit: "Publish",
    async action() {
      if (!isObjectOrArray(envelope.read())) throw new Error("The properties and headers are not a JSON object.");
      const copy = { ...parseJson(envelope.read()), version: record.version, [field]: body.read() };
      const { loaded } = await send("POST", ["queues", queue.vhost, destination.read(), "load"], { body: copy });
      if (!loaded) throw new Error("The queue has dropped the copy as a duplicate. Change its message_id.");
      if (!replaces.read()) return "Published the copy.";
      try {
        await handleMessages(queue, "delete", { messages: [message], verb: "Deleted" });
        return "Published the copy, and deleted the original.";
      } catch (error) {
        // The form goes, since a second try would publish another copy.
        const title = "Published the copy, but did not delete the original";
        return resultDialog("Edit and publish", notice("warn", title, /** @type {Error} */ (error).message));
      }
    },
  });
}

/**
 * What the copy starts with, beside its body.
 * @param {any} record A line of an export.
 * @param {import("../types.js").Message} message
 */
function envelopeOf(record, { amqp10 }) {
  const fields = Object.fromEntries(Object.entries(record).filter(([key]) => !NOT_EDITED.includes(key)));
  const [death] = record.deaths ?? [];
  // As in a redrive, a dead letter goes back as it was routed before it died.
  if (death) Object.assign(fields, { exchange: death.exchange, routing_key: death.routing_keys[0] });
  const isData = amqp10?.value === undefined && amqp10?.sequence === undefined;
  if (!record.shown_as || !isData) return { fields, hint: "As in an exported file." };
  // The sections of AMQP 1.0 state the body's length, which an edit changes.
  return {
    fields: { ...fields, amqp10_sections: undefined, properties: record.shown_as },
    hint: "The original is of AMQP 1.0. The copy has what a consumer of AMQP 0-9-1 would see of it.",
  };
}

/**
 * A browser turns every line end into a line feed. This gives unchanged text back as it was, and keeps to CRLF.
 * @param {string} text
 * @param {number} rows
 * @returns {import("../ui/fields.js").Field<string>}
 */
function textArea(text, rows) {
  const node = h("textarea", { rows, spellcheck: "false" });
  node.value = text;
  const untouched = node.value;
  const lineEnd = text.includes("\r\n") ? "\r\n" : "\n";
  return { node, read: () => (node.value === untouched ? text : node.value.replaceAll("\n", lineEnd)) };
}
