// The overview's account of the nodes: a table, a one-line verdict, any alarms, and an unfinished upgrade.

import { get } from "../api.js";
import { finishUpgrade } from "../dialogs/upgrade.js";
import { bytes, duration } from "../format.js";
import { hasTag } from "../session.js";
import { button } from "../ui/button.js";
import { h, patch } from "../ui/dom.js";
import { badge, card, notice } from "../ui/layout.js";
import { countCell, table } from "../ui/table.js";

/** @typedef {import("../types.js").ClusterNode} ClusterNode */

/** @type {import("../ui/table.js").Column<ClusterNode>[]} */
const COLUMNS = [
  { title: "Name", cell: (node) => h("strong", {}, node.name) },
  { title: "State", cell: state },
  { title: "Role", cell: (node) => badge(node.role, node.role === "leader" ? "info" : "plain") },
  { title: "Lag", kind: "number", cell: (node) => h("span", { title: "Log entries behind the leader" }, countCell(node.lag)) },
  { title: "Memory", kind: "number", cell: memory },
  { title: "Free disk", kind: "number", cell: (node) => bytes(node.disk_free) },
  { title: "Uptime", kind: "number", minor: true, cell: (node) => duration(node.uptime) },
  { title: "Address", minor: true, cell: (node) => h("code", { class: "muted" }, node.address) },
];

/** @param {import("../view.js").View} view */
export function nodesPanel(view) {
  const health = h("span", { class: "health" });
  const alarms = h("div");
  const upgrade = h("div");
  const version = h("span", { class: "muted" });
  const body = h("div");

  /** @param {ClusterNode[]} nodes */
  function show(nodes) {
    const alarmed = nodes.filter((node) => node.mem_alarm || node.disk_free_alarm).map(({ name }) => name);
    patch(health, verdict(nodes, alarmed.length > 0));
    patch(alarms, alarmed.length > 0 && notice("bad", "Publishing is held back", `Memory or disk is short on ${alarmed.join(", ")}.`));
    patch(upgrade, nodes.some((node) => node.rollback_possible) && upgradeNotice(nodes));
    patch(version, clusterVersion(nodes));
    patch(body, table({ columns: [...COLUMNS, buildColumn(nodes)], rows: nodes, key: ({ name }) => name, empty: "No nodes are known." }));
  }

  async function load() {
    try {
      return await get(["nodes"]);
    } catch (error) {
      patch(health, badge("State unknown"));
      throw error;
    }
  }

  view.watch(load, show, { everyMs: 1000 });
  return { health, alarms, upgrade, card: card("Nodes", body, version) };
}

/**
 * @param {ClusterNode[]} nodes
 * @returns {import("../ui/table.js").Column<ClusterNode>}
 */
function buildColumn(nodes) {
  const alike = new Set(nodes.map((node) => node.warren_version)).size === 1;
  return { title: "Build", minor: alike, cell: (node) => h("span", { class: alike && "muted" }, node.warren_version ?? "unknown") };
}

/** @param {ClusterNode[]} nodes */
function clusterVersion([node]) {
  if (!node?.cluster_version) return null;
  return `Cluster version ${node.cluster_version} · ${node.rollback_possible ? "rollback possible" : "no rollback"}`;
}

/** @param {ClusterNode[]} nodes */
function upgradeNotice(nodes) {
  const newest = Math.max(...nodes.map((node) => node.newest_version ?? 0));
  const outdated = nodes.filter((node) => (node.newest_version ?? newest) < newest).map(({ name }) => name);
  const away = nodes.filter(({ running }) => !running).map(({ name }) => name);
  const sentences = [
    outdated.length > 0 && `Still to upgrade: ${outdated.join(", ")}.`,
    away.length > 0 && `To start or remove: ${away.join(", ")}.`,
    outdated.length + away.length === 0 && "Every node runs the new build, so the upgrade will finish by itself.",
    `Until the cluster switches to version ${newest}, any node can go back to the old build.`,
  ];
  const element = notice("info", "A rollback is still possible", sentences.filter(Boolean).join(" "));
  if (hasTag("administrator")) element.append(button("Finish upgrade", finishUpgrade));
  return element;
}

/**
 * @param {ClusterNode[]} nodes
 * @param {boolean} alarmed
 */
function verdict(nodes, alarmed) {
  const voters = nodes.filter(({ role }) => role !== "learner");
  const up = nodes.filter(({ running }) => running).length;
  const tally = `${up} of ${nodes.length} ${nodes.length === 1 ? "node" : "nodes"} up`;
  if (voters.filter(({ running }) => running).length * 2 <= voters.length) return badge(`No majority · ${tally}`, "bad");
  if (alarmed) return badge(`Alarm · ${tally}`, "bad");
  if (!nodes.some(({ role, running }) => role === "leader" && running)) return badge(`No leader · ${tally}`, "warn");
  return up < nodes.length ? badge(`Degraded · ${tally}`, "warn") : badge(`Healthy · ${tally}`, "good");
}

/** @param {ClusterNode} node */
function state({ running, mem_alarm, disk_free_alarm }) {
  if (!running) return badge("unreachable", "bad");
  if (!mem_alarm && !disk_free_alarm) return badge("running", "good");
  return h("span", { class: "row tight" }, mem_alarm && badge("memory alarm", "bad"), disk_free_alarm && badge("disk alarm", "bad"));
}

/** @param {ClusterNode} node */
function memory({ mem_used, mem_limit }) {
  const label = `The alarm is at ${bytes(mem_limit)}`;
  return [bytes(mem_used), mem_limit ? h("progress", { value: mem_used, max: mem_limit, title: label, "aria-label": label }) : null];
}
