import { count, rate } from "../format.js";
import { h } from "./dom.js";
import { emptyState } from "./layout.js";

/**
 * @template T
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: T) => import("./dom.js").Content} cell
 * @property {string} [sort] The field by which the server sorts it.
 * @property {"number" | "actions" | "prose"} [kind]
 * @property {boolean} [minor] Left out in a narrow window.
 */

/** @typedef {{by: string, descending: boolean, change: (by: string, descending: boolean) => void}} Sorting */

/**
 * @template T
 * @param {object} parts
 * @param {Column<T>[]} parts.columns
 * @param {T[]} parts.rows
 * @param {(row: T) => unknown} parts.key
 * @param {string} parts.empty
 * @param {Sorting} [parts.sorting]
 * @param {(row: T) => import("./layout.js").Tone | false} [parts.tone] For the rows that are to stand out.
 */
export function table({ columns, rows, key, empty, sorting, tone }) {
  if (!rows.length) return emptyState(empty);
  const head = h("tr", {}, columns.map((column) => heading(column, sorting)));
  const body = rows.map((row) =>
    h(
      "tr",
      { "data-key": JSON.stringify(key(row)), class: tone?.(row) },
      columns.map((column) => h("td", { class: classOf(column) }, column.cell(row))),
    ),
  );
  return h("div", { class: "scroller" }, h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}

/**
 * Zeros are faint, so that the eye goes to the rest.
 * @param {number | null | undefined} value
 */
export const countCell = (value) => h("span", { class: !value && "faint" }, count(value));

/** @param {{rate: number}} [details] */
export const rateCell = (details) => h("span", { class: !details?.rate && "faint" }, rate(details?.rate ?? 0));

/**
 * @param {string} title
 * @param {import("../types.js").Flow} flow
 * @returns {Column<{message_stats?: import("../types.js").Stats}>}
 */
export function rateColumn(title, flow) {
  const sort = `message_stats.${flow}_details.rate`;
  return { title, sort, kind: "number", minor: true, cell: (row) => rateCell(row.message_stats?.[`${flow}_details`]) };
}

/**
 * A cell with a fainter second line.
 * @param {import("./dom.js").Content} first
 * @param {import("./dom.js").Content} second
 */
export function twoLines(first, second) {
  return [h("div", {}, first), h("small", {}, second)];
}

/** @param {Column<any>} column */
function classOf({ kind, minor }) {
  return [kind, minor && "minor"].filter(Boolean).join(" ") || null;
}

/**
 * @param {Column<any>} column
 * @param {Sorting} [sorting]
 */
function heading(column, sorting) {
  const { title, sort, kind } = column;
  const attributes = { scope: "col", class: classOf(column) };
  if (!sort || !sorting) return h("th", attributes, h("span", { class: kind === "actions" && "unseen" }, title));
  const sorted = sorting.by === sort;
  // Whoever sorts by a figure is looking for the largest.
  const onclick = () => sorting.change(sort, sorted ? !sorting.descending : kind === "number");
  const order = sorted && (sorting.descending ? "descending" : "ascending");
  return h("th", { ...attributes, "aria-sort": order }, h("button", { type: "button", onclick }, title));
}
