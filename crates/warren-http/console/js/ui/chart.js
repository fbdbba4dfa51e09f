// Line charts of the nodes' history. The plot is stretched over its box and the labels are HTML, so nothing needs measuring.

import { find } from "../api.js";
import { clock, compact, count, rate } from "../format.js";
import { SPANS, historyQuery, pastDepths, pastRates, presentAfter } from "../history.js";
import { session } from "../session.js";
import { h, patch, svg } from "./dom.js";
import { card } from "./layout.js";

/** @typedef {import("../history.js").Point} Point */
/** @typedef {import("../history.js").Span} Span */

/**
 * @typedef {object} Subject What one chart shows.
 * @property {string} title
 * @property {[field: string, label: string][]} series
 * @property {(answer: any, field: string) => {past: Point[], present: number}} read
 * @property {(value: number | undefined) => string} format
 */

const SIZE = 1000;
const GRID_STEPS = 4;

/** @type {Subject} */
export const DEPTHS = {
  title: "Messages",
  series: [["messages_ready", "Ready"], ["messages_unacknowledged", "Unacked"], ["messages_delayed", "Delayed"]],
  read(answer, field) {
    const depths = answer.queue_totals ?? answer;
    return { past: pastDepths(depths[`${field}_details`]), present: depths[field] ?? 0 };
  },
  format: count,
};

/** @type {Subject} */
export const RATES = {
  title: "Rates",
  series: [["publish", "Publish"], ["deliver_get", "Deliver"], ["ack", "Ack"], ["redeliver", "Redeliver"]],
  read(answer, field) {
    const details = answer.message_stats?.[`${field}_details`];
    return { past: pastRates(details), present: details?.rate ?? 0 };
  },
  format: rate,
};

/**
 * A card for each subject. They share their span, which also holds for the next page.
 * @param {import("../view.js").View} view
 * @param {string[]} path In the API, of what has the figures.
 * @param {Subject[]} subjects
 * @param {{spans?: Span[], signal?: AbortSignal}} options
 */
export function historyCharts(view, path, subjects, { spans = SPANS, signal = view.signal } = {}) {
  const charts = subjects.map((subject) => chart(subject, spans, follow));
  let following = new AbortController();

  /** @param {number} ageS */
  function follow(ageS) {
    session.chartAgeS = ageS;
    const span = spans.find((each) => each.ageS === ageS) ?? spans[0];
    following.abort();
    following = new AbortController();
    view.watch(
      () => find(path, historyQuery(span)),
      (answer) => answer && charts.forEach(({ show }) => show(answer, span)),
      { everyMs: span.refreshMs, signal: following.signal },
    );
    for (const { select } of charts) select.value = String(span.ageS);
  }

  signal.addEventListener("abort", () => following.abort());
  follow(session.chartAgeS);
  return charts.map(({ node }) => node);
}

/**
 * @param {Subject} subject
 * @param {Span[]} spans
 * @param {(ageS: number) => void} choose
 */
function chart({ title, series, read, format }, spans, choose) {
  const legend = h("div", { class: "legend" });
  const scale = h("div", { class: "scale", "aria-hidden": "true" });
  const times = h("div", { class: "times", "aria-hidden": "true" });
  const plot = svg("svg", { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", "aria-hidden": "true" });
  const options = spans.map(({ ageS, label }) => h("option", { value: ageS }, label));
  const select = h("select", { class: "quiet", "aria-label": `Time shown for ${title}` }, options);
  /** @type {Point[][]} One for each series, oldest first. */
  let lines = series.map(() => []);
  let shown = spans[0];
  let now = 0;
  /** @type {number | null} Where the pointer is, from 0 at the left to 1. */
  let pointer = null;

  /**
   * @param {unknown} answer
   * @param {Span} span
   */
  function show(answer, span) {
    const figures = series.map(([field]) => read(answer, field));
    shown = span;
    now = presentAfter(figures.map(({ past }) => past), span);
    const isInSpan = (/** @type {Point} */ { time }) => time >= now - 1000 * span.ageS;
    lines = figures.map(({ past, present }) => [...past.filter(isInSpan), { time: now, value: present }]);
    draw();
  }

  function draw() {
    const spanMs = 1000 * shown.ageS;
    const start = now - spanMs;
    const top = roundUp(Math.max(0, ...lines.flat().map(({ value }) => value)));
    const x = (/** @type {Point} */ { time }) => Math.round(((time - start) / spanMs) * SIZE);
    const told = lines.map((line) => nearest(line, start + (pointer ?? 1) * spanMs));
    const pointed = pointer === null ? undefined : told[0];
    const steps = Array.from({ length: GRID_STEPS + 1 }, (_, step) => step / GRID_STEPS);

    const paths = lines.map((line, index) => {
      if (!line.length) return null;
      const points = line.map((point) => `${x(point)},${Math.round(SIZE * (1 - point.value / top))}`).join(" ");
      return svg(
        "g",
        { class: `series-${index}` },
        index === 0 && svg("path", { class: "area", d: `M${x(line[0])},${SIZE} ${points} V${SIZE}z` }),
        svg("path", { class: "line", d: `M${points}h0` }),
      );
    });
    patch(
      plot,
      svg("path", { class: "grid", d: steps.map((step) => `M0,${step * SIZE}H${SIZE}`).join("") }),
      paths.reverse(),
      pointed && svg("path", { class: "cursor", d: `M${x(pointed)},0V${SIZE}` }),
    );
    patch(scale, steps.map((step) => h("span", {}, compact(top * (1 - step)))));
    patch(times, [`${shown.label} ago`, pointed ? clock(pointed.time) : "", "now"].map((text) => h("span", {}, text)));
    patch(
      legend,
      series.map(([, label], index) => h("span", { class: `series-${index}` }, label, h("strong", {}, format(told[index]?.value)))),
    );
  }

  select.onchange = () => choose(Number(select.value));
  plot.onpointermove = ({ clientX }) => {
    const { left, width } = plot.getBoundingClientRect();
    pointer = (clientX - left) / width;
    draw();
  };
  plot.onpointerleave = () => {
    pointer = null;
    draw();
  };
  draw();
  return { node: card(title, h("div", { class: "chart" }, legend, scale, plot, times), select), select, show };
}

/**
 * A top for the scale that puts every grid line on a round, whole number.
 * @param {number} highest
 */
function roundUp(highest) {
  const step = Math.max(1, highest / GRID_STEPS);
  const magnitude = 10 ** Math.floor(Math.log10(step));
  const steps = [1, 1.5, 2, 2.5, 3, 4, 5, 7.5, 10].map((factor) => factor * magnitude);
  return GRID_STEPS * (steps.find((round) => round >= step && Number.isInteger(round)) ?? step);
}

/**
 * @param {Point[]} line
 * @param {number} time
 * @returns {Point | undefined}
 */
function nearest(line, time) {
  return line.reduce((best, point) => (Math.abs(point.time - time) < Math.abs(best.time - time) ? point : best), line[0]);
}
