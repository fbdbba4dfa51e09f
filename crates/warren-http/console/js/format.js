// Figures as people read them.

const NONE = "–";
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const TENTHS = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });

/** @type {[string, number][]} From the largest down, each with its milliseconds. */
export const TIME_UNITS = [["d", 86_400_000], ["h", 3_600_000], ["min", 60_000], ["s", 1000], ["ms", 1]];

/** @type {[string, number][]} The same, with bytes. */
export const SIZE_UNITS = [["TiB", 2 ** 40], ["GiB", 2 ** 30], ["MiB", 2 ** 20], ["KiB", 2 ** 10], ["B", 1]];

/** @typedef {number | null | undefined} Figure */

/** @param {Figure} value */
export const count = (value) => (value == null ? NONE : WHOLE.format(value));

/** @param {number} value */
export const compact = (value) => COMPACT.format(value);

/** @param {Figure} value */
export const rate = (value) => (value == null ? NONE : `${(value < 100 ? TENTHS : WHOLE).format(value)}/s`);

/** @param {Figure} epochMs */
export const moment = (epochMs) => (epochMs == null ? NONE : MOMENT.format(epochMs));

/** @param {number} epochMs */
export const clock = (epochMs) => CLOCK.format(epochMs);

/**
 * @param {number} amount
 * @param {string} noun
 */
export const plural = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** @param {Figure} value */
export function bytes(value) {
  if (value == null) return NONE;
  const power = Math.min(4, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return `${TENTHS.format(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/**
 * The two largest units, as in "3 h 20 min".
 * @param {Figure} ms
 */
export function duration(ms) {
  if (ms == null) return NONE;
  const first = TIME_UNITS.findIndex(([, size]) => ms >= size);
  if (first < 0) return "0 ms";
  const [[unit, size], [nextUnit, nextSize] = ["", 1]] = TIME_UNITS.slice(first);
  const rest = size > 1000 ? Math.floor((ms % size) / nextSize) : 0;
  return `${count(Math.floor(ms / size))} ${unit}${rest ? ` ${rest} ${nextUnit}` : ""}`;
}

/** @param {number} epochMs */
export function ago(epochMs) {
  const ms = Date.now() - epochMs;
  return ms < 1000 ? "just now" : `${duration(ms)} ago`;
}

/**
 * The value of an argument, header or property.
 * @param {unknown} value
 */
export const literal = (value) => (typeof value === "string" && value ? value : JSON.stringify(value));

/**
 * The same where there is room: a table or array gets a line for each entry.
 * @param {unknown} value
 */
export const spreadOut = (value) => (typeof value === "object" ? JSON.stringify(value, null, 2) : literal(value));

/** @param {string} name */
export const exchangeName = (name) => name || "(default)";

/** @param {string | null} key Null stands for the messages without one. */
export const keyName = (key) => (key === null ? "(no key)" : key || "(empty)");
