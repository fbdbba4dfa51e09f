// Reads the nodes' history, which the API gives beside each figure when a request asks for it.

/** @typedef {import("./types.js").Details} Details */
/** @typedef {{time: number, value: number}} Point */
/** @typedef {{label: string, ageS: number, stepS: number, refreshMs: number}} Span */

/** @type {Span[]} Nodes sample every 5 seconds, and keep one sample in 5 minutes after an hour. */
export const SPANS = [
  { label: "10 minutes", ageS: 600, stepS: 5, refreshMs: 2000 },
  { label: "1 hour", ageS: 3600, stepS: 15, refreshMs: 5000 },
  { label: "1 day", ageS: 86_400, stepS: 300, refreshMs: 15_000 },
];

/** Those that the nodes keep of a connection. */
export const CLIENT_SPANS = SPANS.slice(0, 2);

/** @param {Span} span */
export function historyQuery({ ageS, stepS }) {
  return { lengths_age: ageS, lengths_incr: stepS, msg_rates_age: ageS, msg_rates_incr: stepS };
}

/**
 * The samples, oldest first.
 * @param {Details} [details]
 * @returns {Point[]}
 */
export function pastDepths(details) {
  return (details?.samples ?? []).map(({ timestamp, sample }) => ({ time: timestamp, value: sample })).reverse();
}

/**
 * The rate up to each sample, oldest first. The samples themselves are totals.
 * @param {Details} [details]
 * @returns {Point[]}
 */
export function pastRates(details) {
  const totals = pastDepths(details);
  return totals.slice(1).map(({ time, value }, index) => {
    const before = totals[index];
    return { time, value: Math.max(0, (1000 * (value - before.value)) / (time - before.time)) };
  });
}

/**
 * The present on the node's clock, from which the browser's may be far off.
 * @param {Point[][]} pasts
 * @param {Span} span
 */
export function presentAfter(pasts, { stepS }) {
  const newest = Math.max(0, ...pasts.map((past) => past.at(-1)?.time ?? 0));
  return newest ? Math.min(Math.max(Date.now(), newest + 1), newest + 2000 * stepS) : Date.now();
}
