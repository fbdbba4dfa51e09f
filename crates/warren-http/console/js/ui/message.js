// One message: a line that opens to its properties and body.

import { bytes, count, duration, exchangeName, literal, moment, spreadOut } from "../format.js";
import { formatJson } from "../json.js";
import { button } from "./button.js";
import { h } from "./dom.js";
import { download } from "./download.js";
import { icon } from "./icon.js";
import { badge, facts } from "./layout.js";
import { clientLink, plainName } from "./links.js";

/** @typedef {import("../types.js").Message} Message */

export const SHOWN_BYTES = 50_000;
const PREVIEW_LENGTH = 200;

/** @param {Message} message */
export function previewOf(message) {
  const text = decodedBody(message) ?? (message.payload_encoding === "base64" ? "(binary)" : message.payload);
  return text.slice(0, PREVIEW_LENGTH) || "(empty)";
}

/**
 * The queue in which it last died, if it is a dead letter.
 * @param {Message} message
 */
export function diedIn({ properties }) {
  const queue = properties.headers?.["x-last-death-queue"];
  return typeof queue === "string" ? queue : undefined;
}

/**
 * @param {Message} message
 * @param {{open?: boolean, lead?: HTMLElement, actions?: import("./dom.js").Content}} options `lead` goes before the
 *   line, outside what opens it.
 */
export function messageItem(message, { open, lead, actions } = {}) {
  const { holder, delivery_count: deliveries = 0 } = message;
  const { headers, ...properties } = message.properties;
  const death = headers?.["x-last-death-reason"];
  const summary = h(
    "summary",
    {},
    icon("right"),
    message.offset !== undefined && badge(String(message.offset), "info", "Offset"),
    h("code", { class: "preview" }, previewOf(message)),
    death !== undefined && badge(literal(death), "bad", `Died in ${diedIn(message)}`),
    holder && h("span", { class: "holder" }, h("span", { class: "muted" }, "held by "), holderName(holder)),
    deliveries > 1 ? badge(`${count(deliveries)} deliveries`, "warn") : message.redelivered && badge("redelivered", "warn"),
    properties.delivery_mode !== 2 && message.offset === undefined && badge("transient"),
    h("span", { class: "muted size" }, bytes(message.payload_bytes)),
    message.enqueued_at !== undefined && h("span", { class: "muted age" }, age(message, message.enqueued_at)),
  );
  /** @type {[string, unknown][]} */
  const envelope = [
    ["ID", message.offset === undefined ? message.id : null],
    ["State", message.offset === undefined ? message.state : null],
    ["Deliveries", deliveries || null],
    ["Consumer tag", holder?.consumer_tag],
    ["Exchange", exchangeName(message.exchange)],
    ["Routing key", message.routing_key],
    ["Enqueued", message.enqueued_at && moment(message.enqueued_at)],
    ["Due", message.due_at && moment(message.due_at)],
    ...Object.entries(properties),
    ...Object.entries(message.amqp10?.properties ?? {}),
  ];
  const about = h(
    "div",
    {},
    h("h3", {}, "Properties"),
    listing(envelope.filter(([, value]) => value != null)),
    headers && Object.keys(headers).length > 0 && [h("h3", {}, "Headers"), listing(Object.entries(headers))],
  );
  const contents = [actions && h("div", { class: "row" }, actions), h("div", { class: "message" }, about, body(message))];
  return h("li", {}, lead, h("details", { open }, summary, contents));
}

/** @param {import("../types.js").Holder} holder */
function holderName({ channel_details: channel, client_name: name, consumer_tag: tag, leased }) {
  if (channel) return clientLink(channel.connection_name, name);
  return plainName(leased ? "a pull's lease" : (tag ?? "a client"));
}

/** @param {[string, unknown][]} pairs */
function listing(pairs) {
  return facts(pairs.map(([key, value]) => [key, h("code", {}, spreadOut(value))]));
}

/**
 * @param {Message} message
 * @param {number} enqueuedAt
 */
function age({ due_at: dueAt, holder }, enqueuedAt) {
  if (holder?.age_ms != null) return `held for ${duration(holder.age_ms)}`;
  return dueAt ? `due in ${duration(dueAt - Date.now())}` : `${duration(Date.now() - enqueuedAt)} ago`;
}

/**
 * The value or sequence of AMQP 1.0 that is the body, if the node has decoded one.
 * @param {Message} message
 */
function decodedBody({ amqp10 }) {
  const decoded = amqp10?.sequence ?? amqp10?.value;
  return decoded === undefined ? undefined : spreadOut(decoded);
}

/** @param {Message} message */
function body(message) {
  const { payload, payload_encoding, payload_bytes } = message;
  const binary = payload_encoding === "base64";
  const data = new Blob([binary ? Uint8Array.from(atob(payload), (byte) => byte.charCodeAt(0)) : payload]);
  const whole = data.size >= payload_bytes;
  const decoded = decodedBody(message);
  const text = decoded ?? payload;
  const isCut = text.length > SHOWN_BYTES || (decoded === undefined && !whole);
  const formatted = binary || isCut || decoded !== undefined ? undefined : formatJson(text);
  const encodedTitle = binary ? "Body, in base64" : formatted ? "Body, formatted as JSON" : "Body";
  return h(
    "div",
    {},
    h("h3", {}, decoded === undefined ? encodedTitle : "Body, decoded from AMQP 1.0"),
    h("pre", { tabindex: 0 }, formatted ?? text.slice(0, SHOWN_BYTES)),
    isCut && h("p", { class: "muted" }, `Only the start of ${bytes(payload_bytes)} is shown.`),
    whole && button("Save the body", () => download(binary ? "message.bin" : "message.txt", data), { icon: "download" }),
  );
}
