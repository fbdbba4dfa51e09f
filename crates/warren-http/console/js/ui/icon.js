// Line icons on a grid of 20 by 20.

import { svg } from "./dom.js";

const PATHS = {
  alert: "M10 3 18 16.5H2zM10 8.5v3.5M10 14.2v.1",
  box: "M10 2.5 17 6v8l-7 3.5L3 14V6zM3 6l7 3.5L17 6M10 9.5v8",
  check: "m4 10.5 4 4 8-9",
  close: "m5 5 10 10M15 5 5 15",
  dark: "M16.5 12A7 7 0 0 1 8 3.5a7 7 0 1 0 8.5 8.5z",
  download: "M10 3v10M6 9l4 4 4-4M4 17h12",
  edit: "m3.5 16.5 1-4 9-9 3 3-9 9zM11.5 5.5l3 3",
  exit: "M8 3.5H4v13h4M8 10h9M13.5 6.5 17 10l-3.5 3.5",
  file: "M5 2.5h6l4 4v11H5zM11 2.5v4h4M8 11h4M8 14h4",
  fork: "M2.5 10h4c3 0 2-5 6-5h4.5M6.5 10c3 0 2 5 6 5h4.5M14.5 2.5 17 5l-2.5 2.5M14.5 12.5 17 15l-2.5 2.5",
  history: "M10 3a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM10 6v4.2l2.8 1.8",
  key: "M6.5 10a3.5 3.5 0 1 0 0 7 3.5 3.5 0 0 0 0-7zM9 11l7.5-7.5M14 6l2.5 2.5",
  layers: "M10 3l7.5 3.7L10 10.4 2.5 6.7zM2.5 10.2 10 13.9l7.5-3.7M2.5 13.7 10 17.4l7.5-3.7",
  left: "m12 5-5 5 5 5",
  light: "M10 7a3 3 0 1 0 0 6 3 3 0 0 0 0-6zM10 2v2M10 16v2M2 10h2M16 10h2M4.3 4.3l1.4 1.4M14.3 14.3l1.4 1.4M4.3 15.7l1.4-1.4M14.3 5.7l1.4-1.4",
  pause: "M7 4v12M13 4v12",
  person: "M10 3a3.2 3.2 0 1 0 0 6.4A3.2 3.2 0 0 0 10 3zM4 17c0-6 12-6 12 0",
  play: "M6 3.5 16 10 6 16.5z",
  plug: "M7.5 2.5v4M12.5 2.5v4M5 6.5h10V9a5 5 0 0 1-10 0zM10 14v3.5",
  plus: "M10 4v12M4 10h12",
  pulse: "M2 10.5h3.5L8 4l4 12 2.5-5.5H18",
  queue: "M3 5h14v10H3zM7.7 5v10M12.3 5v10",
  refresh: "M16 10a6 6 0 1 1-2-4.5L16 7.5M16 3.5v4h-4",
  return: "M7 4 3.5 7.5 7 11M3.5 7.5H12a4.2 4.2 0 0 1 0 8.5H8",
  right: "m8 5 5 5-5 5",
  search: "M9 3.5a5.5 5.5 0 1 0 0 11 5.5 5.5 0 0 0 0-11zM13 13l4 4",
  send: "M17 3 3 8.5l6 2.5 2.5 6zM17 3l-8 8",
  shield: "M10 2.5 16.5 5v4.5c0 4-2.8 6.5-6.5 8-3.7-1.5-6.5-4-6.5-8V5z",
  sliders: "M3 6h5M12 6h5M3 14h8M15 14h2M10 4a2 2 0 1 0 0 4 2 2 0 0 0 0-4zM13 12a2 2 0 1 0 0 4 2 2 0 0 0 0-4z",
  swap: "M3 6.5h14M13.5 3 17 6.5 13.5 10M17 13.5H3M6.5 10 3 13.5 6.5 17",
  system: "M3 4h14v9.5H3zM7 17h6M10 13.5V17",
  trash: "M3.5 5.5h13M8 5.5V3h4v2.5M5 5.5 6 17h8l1-11.5",
  upload: "M10 13V3M6 7l4-4 4 4M4 17h12",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function icon(name) {
  return svg("svg", { class: "icon", viewBox: "0 0 20 20", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
}
