// Badges that sum up how a queue or exchange is set up.

import { literal } from "../format.js";
import { badge } from "./layout.js";

/** @type {[label: string, keys: string[]][]} As in a policy: an argument has "x-" in front. */
const FEATURES = [
  ["TTL", ["message-ttl"]],
  ["expires", ["expires"]],
  ["limit", ["max-length", "max-length-bytes"]],
  ["DLX", ["dead-letter-exchange"]],
  ["retry", ["delayed-retry-type"]],
  ["dedup", ["deduplication-window"]],
  ["ack timeout", ["consumer-timeout"]],
  ["keyed", ["key-header", "key-concurrency"]],
  ["rate limit", ["rate-limit", "key-rate-limit"]],
  ["priority", ["max-priority"]],
  ["single active", ["single-active-consumer"]],
];

/** @type {typeof FEATURES} A policy's other keys leave a stream as it is. */
const STREAM_FEATURES = [
  ["retention", ["max-age", "max-length-bytes"]],
  ["dedup", ["deduplication-window"]],
];

/** @param {import("../types.js").Queue} queue */
export function queueFlags(queue) {
  const features = (queue.stream ? STREAM_FEATURES : FEATURES).map(([label, keys]) => {
    const settings = keys.flatMap((key) => {
      const [own, byPolicy] = [queue.arguments[`x-${key}`], queue.effective_policy_definition?.[key]];
      const value = own ?? byPolicy;
      if (value === undefined || value === false || value === "disabled") return [];
      // The argument alone would hide a policy's lower limit.
      return [`${key}: ${literal(value)}${own != null && byPolicy != null ? ` (by policy: ${literal(byPolicy)})` : ""}`];
    });
    // A policy's keys leave a queue with priorities as it is, and a limit alone makes no keys.
    if (label === "keyed" && !queue.keys) return false;
    return settings.length > 0 && badge(label, "plain", settings.join(", "));
  });
  return [
    durability(queue),
    queue.type === "quorum" && badge("quorum"),
    queue.stream && badge("stream", "info", "Reading removes nothing"),
    queue.exclusive && badge("exclusive", "plain", "Belongs to one connection, and ends with it"),
    queue.auto_delete && badge("auto-delete", "plain", "Is deleted when its last consumer leaves"),
    ...features,
    policy(queue),
    queue.operator_policy && badge(`operator policy: ${queue.operator_policy}`, "info"),
  ];
}

/** @param {import("../types.js").Queue} queue */
export const pausedFlag = ({ paused }) => paused && badge("paused", "warn", "Takes messages, and delivers none");

/** @param {import("../types.js").Exchange} exchange */
export function exchangeFlags(exchange) {
  const alternate = exchange.arguments["alternate-exchange"];
  return [
    durability(exchange),
    exchange.auto_delete && badge("auto-delete", "plain", "Is deleted when its last binding is"),
    exchange.internal && badge("internal", "plain", "Takes messages only from other exchanges"),
    alternate !== undefined && badge("alternate", "plain", `alternate-exchange: ${literal(alternate)}`),
    policy(exchange),
  ];
}

/** @param {{durable: boolean}} item */
function durability({ durable }) {
  return durable
    ? badge("durable", "good", "Outlasts a restart of the whole broker")
    : badge("transient", "warn", "Is gone after a restart of the whole broker");
}

/** @param {{policy?: string | null}} item */
function policy({ policy: name }) {
  return name && badge(`policy: ${name}`, "info");
}
