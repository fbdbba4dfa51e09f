// The overview's account of the nodes: a table, a one-line verdict, any alarms, an unfinished upgrade, and the groups.

import { get } from "../api.js";
import { finishUpgrade } from "../dialogs/upgrade.js";
import { bytes, count, duration, plural } from "../format.js";
import { hasTag } from "../session.js";
import { button } from "../ui/button.js";
import { h, patch } from "../ui/dom.js";
import { badge, card, notice } from "../ui/layout.js";
import { plainName } from "../ui/links.js";
import { countCell, table } from "../ui/table.js";
import { dataGroups, groupsCard, loadGroups } from "./groups.js";

/** @typedef {import("../types.js").ClusterNode} ClusterNode */
/** @typedef {import("../types.js").Group} Group */
/** @typedef {import("../ui/table.js").Column<ClusterNode>} Column */

/** @type {Column[]} */
const PROCESS_COLUMNS = [
  { title: "Memory", kind: "number", cell: memory },
  { title: "Free disk", kind: "number", cell: (node) => bytes(node.disk_free) },
  { title: "Uptime", kind: "number", minor: true, cell: (node) => duration(node.uptime) },
  { title: "Address", minor: true, cell: (node) => h("code", { class: "muted" }, node.address) },
];

/**
 * @param {import("../view.js").View} view
 * @param {() => boolean} hasTrouble Whether the doctor has found something, so that the cluster is not to be called healthy.
 */
export function nodesPanel(view, hasTrouble) {
  const health = h("span", { class: "health" });
  const alarms = h("div");
  const upgrade = h("div");
  const version = h("span", { class: "muted" });
  const body = h("div");
  const groupsSlot = h("div");

  /** @param {[ClusterNode[], Group[]]} cluster */
  function show([nodes, groups]) {
    const data = dataGroups(groups);
    const alarmed = nodes.filter((node) => node.mem_alarm || node.disk_free_alarm).map(({ name }) => name);
    patch(health, verdict(nodes, data, alarmed.length > 0, hasTrouble()));
    patch(alarms, alarmed.length > 0 && alarmNotice(alarmed, data));
    patch(upgrade, nodes.some((node) => node.rollback_possible) && upgradeNotice(nodes));
    patch(version, clusterVersion(nodes));
    patch(body, table({ columns: columnsFor(nodes, data), rows: nodes, key: ({ name }) => name, empty: "No nodes are known." }));
    patch(groupsSlot, data.length > 0 && groupsCard(groups));
  }

  async function load() {
    try {
      return await Promise.all([get(["nodes"]), loadGroups()]);
    } catch (error) {
      patch(health, badge("State unknown"));
      throw error;
    }
  }

  view.watch(load, show, { everyMs: 1000 });
  return { health, alarms, upgrade, card: card("Nodes", body, version), groups: groupsSlot };
}

/** @param {{role: string}} member */
export const roleBadge = ({ role }) => badge(role, role === "leader" ? "info" : "plain");

/** @param {ClusterNode} [node] */
export const leavingBadge = (node) => node?.leaving && badge("leaving", "warn", "Gives up its replicas, and is then removed");

/**
 * Leaves out zones and data groups in a cluster that has none.
 * @param {ClusterNode[]} nodes
 * @param {Group[]} data
 * @returns {Column[]}
 */
function columnsFor(nodes, data) {
  const hasGroups = data.length > 0;
  /** @type {Column} */
  const zone = { title: "Zone", cell: (node) => plainName(node.zone ?? "–") };
  /** @type {Column} */
  const replicas = { title: "Data groups", minor: true, cell: (node) => replicasOn(node, data) };
  const lagTitle = "Log entries behind the catalog's leader";
  return [
    { title: "Name", cell: (node) => h("strong", {}, node.name) },
    { title: "State", cell: (node) => h("span", { class: "row tight" }, state(node), leavingBadge(node)) },
    ...(nodes.some((node) => node.zone) ? [zone] : []),
    ...(hasGroups ? [replicas] : []),
    { title: hasGroups ? "Catalog" : "Role", cell: roleBadge },
    { title: "Lag", kind: "number", cell: (node) => h("span", { title: lagTitle }, countCell(node.lag)) },
    ...PROCESS_COLUMNS,
    buildColumn(nodes),
  ];
}

/**
 * @param {ClusterNode} node
 * @param {Group[]} data
 */
function replicasOn({ name }, data) {
  const held = data.filter(({ members }) => members.some(({ node }) => node === name));
  const led = held.filter(({ leader }) => leader === name);
  return [countCell(held.length), led.length > 0 && h("span", { class: "muted" }, ` · leads ${count(led.length)}`)];
}

/**
 * @param {string[]} alarmed
 * @param {Group[]} data
 */
function alarmNotice(alarmed, data) {
  const reach = data.length > 0 && " This affects only the virtual hosts that have a replica there.";
  return notice("bad", "Publishing is held back", `Memory or disk is short on ${alarmed.join(", ")}.`, reach);
}

/**
 * @param {ClusterNode[]} nodes
 * @returns {Column}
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
 * @param {Group[]} data
 * @param {boolean} alarmed
 * @param {boolean} hasTrouble
 */
function verdict(nodes, data, alarmed, hasTrouble) {
  const down = data.filter(({ state }) => state === "unavailable").length;
  const hasDegradedGroup = data.some(({ state }) => state === "degraded");
  const voters = nodes.filter(({ role }) => role !== "learner");
  const up = nodes.filter(({ running }) => running).length;
  const tally = `${up} of ${nodes.length} ${nodes.length === 1 ? "node" : "nodes"} up`;
  if (voters.filter(({ running }) => running).length * 2 <= voters.length) return badge(`No majority · ${tally}`, "bad");
  if (down > 0) return badge(`${plural(down, "group")} down · ${tally}`, "bad");
  if (alarmed) return badge(`Alarm · ${tally}`, "bad");
  if (!nodes.some(({ role, running }) => role === "leader" && running)) return badge(`No leader · ${tally}`, "warn");
  if (up < nodes.length || hasDegradedGroup) return badge(`Degraded · ${tally}`, "warn");
  return hasTrouble ? badge(`Needs attention · ${tally}`, "warn") : badge(`Healthy · ${tally}`, "good");
}

/** @param {ClusterNode} node */
function state({ running, mem_alarm, disk_free_alarm }) {
  if (!running) return badge("unreachable", "bad");
  if (!mem_alarm && !disk_free_alarm) return badge("running", "good");
  return [mem_alarm && badge("memory alarm", "bad"), disk_free_alarm && badge("disk alarm", "bad")];
}

/** @param {ClusterNode} node */
function memory({ mem_used, mem_limit }) {
  const label = `The alarm is at ${bytes(mem_limit)}`;
  return [bytes(mem_used), mem_limit ? h("progress", { value: mem_used, max: mem_limit, title: label, "aria-label": label }) : null];
}
