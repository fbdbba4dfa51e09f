// The doctor's findings, each with what to do and a link to its culprit.

import { href } from "../address.js";
import { find } from "../api.js";
import { count, exchangeName } from "../format.js";
import { hasTag } from "../session.js";
import { button } from "../ui/button.js";
import { h, patch } from "../ui/dom.js";
import { icon } from "../ui/icon.js";
import { badge, card } from "../ui/layout.js";
import { exchangePath, plainName } from "../ui/links.js";

/** @typedef {import("../types.js").Finding} Finding */

const EVERY_MS = 3000;
/** So many of each kind are shown at first, so that one kind cannot bury the others. */
const OF_A_KIND = 3;
/** Between backticks. A name in it is quoted for a shell, and may have backticks of its own. */
const COMMAND = /`((?:[^`'\\]|'[^']*'|\\.)*)`/;

/** @type {Record<string, string>} */
const TITLES = {
  group_down: "A group is down",
  alarm: "An alarm holds publishing back",
  node_unreachable: "A node is unreachable",
  slow_disk: "A disk is slow",
  lagging_replica: "A replica lags",
  flooding_publisher: "A publisher floods a queue",
  stuck_worker: "A worker is stuck",
  redelivery_loop: "A message keeps coming back",
  no_consumers: "A growing queue has no consumers",
  growing_queue: "A queue is growing",
  dead_letters: "Dead letters are piling up",
  unroutable_publishes: "Publishes find no queue",
  connection_churn: "A client keeps reconnecting",
  certificate_expiring: "A certificate is near its end",
  paused_queue: "A queue is paused",
};

/** @type {Record<Finding["severity"], import("../ui/layout.js").Tone>} */
const TONES = { critical: "bad", warning: "warn", notice: "info" };

/**
 * A card that is there only while something is wrong.
 * @param {import("../view.js").View} view
 * @param {{vhost: string, part: "queue" | "exchange" | "connection", name: string}} [about] The whole cluster, if not given.
 */
export function findingsPanel(view, about) {
  const node = h("div");
  /** @type {import("../types.js").Diagnosis | null} A node of release 0.1 has no doctor. */
  let diagnosis = null;
  let showsAll = false;

  const findings = () => (diagnosis?.findings ?? []).filter(({ subject }) => !about || subject[about.part] === about.name);

  function showAll() {
    showsAll = true;
    draw();
  }

  function draw() {
    const all = findings();
    const shown = showsAll ? all : all.filter((finding) => all.filter(({ kind }) => kind === finding.kind).indexOf(finding) < OF_A_KIND);
    const gaps = about || !diagnosis ? "" : gapsIn(diagnosis);
    const body = [
      h("ul", { class: "findings" }, shown.map((finding) => item(finding, about?.part))),
      gaps && h("p", { class: "card-footer" }, gaps),
    ];
    const more = shown.length < all.length && button(`Show all ${count(all.length)}`, showAll, { class: "small" });
    patch(node, (all.length > 0 || gaps) && card("Needs attention", body, more));
  }

  view.watch(
    () => find(about ? ["doctor", about.vhost] : ["doctor"]),
    (answer) => {
      diagnosis = answer;
      draw();
    },
    { everyMs: EVERY_MS },
  );
  return { node, findings };
}

/** @param {import("../types.js").Diagnosis} diagnosis */
function gapsIn({ left_out, unexamined_groups: groups }) {
  const leftOut = Object.values(left_out).reduce((sum, each) => sum + each, 0);
  const sentences = [
    leftOut > 0 && `Smaller findings of the same kinds are left out: ${count(leftOut)}.`,
    groups.length > 0 && `The queues of these groups could not be examined: ${groups.join(", ")}.`,
  ];
  return sentences.filter(Boolean).join(" ");
}

/**
 * @param {Finding} finding
 * @param {string} [here] The part of the subject whose page this is.
 */
function item(finding, here) {
  const { kind, severity, subject, summary, advice } = finding;
  const links = culprits(finding)
    .filter(({ part }) => part !== here)
    .map(({ noun, name, address }) => h("a", { class: "button small", href: address }, h("span", { class: "muted" }, noun), " ", plainName(name)));
  const key = [kind, subject.vhost, subject.queue, subject.exchange, subject.node, subject.group, subject.message_id ?? subject.connection];
  return h(
    "li",
    { class: TONES[severity], "data-key": JSON.stringify(key) },
    icon("alert"),
    h("h3", {}, TITLES[kind] ?? kind, " ", severity === "critical" && badge(severity, "bad")),
    h("div", { class: "row tight" }, links),
    h("p", {}, summary),
    h("p", { class: "muted" }, advice.split(COMMAND).map((text, index) => (index % 2 ? h("code", {}, text) : text))),
  );
}

/**
 * The pages that a finding leads to, the culprit's first.
 * @param {Finding} finding
 */
function culprits({ kind, subject }) {
  const { vhost, queue, exchange, connection, client_name: client, user, message_id: id, group } = subject;
  /** @type {{part: string, noun: string, name: string, address: string}[]} */
  const pages = [];
  /** @type {(part: string, noun: string, name: string, path: string[], query?: Record<string, string>) => void} */
  const add = (part, noun, name, path, query) => void pages.push({ part, noun, name, address: href(path, query) });
  const queuePath = ["queues", vhost ?? "", queue ?? ""];

  if (id !== null) add("message", "Message", id, queuePath, { tab: "message", id });
  // A looping message's holder is whoever has it at this moment.
  else if (connection !== null) add("connection", "Client", client ?? connection, ["connections", connection]);
  if (kind === "stuck_worker") add("message", "Unacked in", queue ?? "", queuePath, { tab: "unacked" });
  if (kind === "dead_letters") add("message", "Dead letters in", queue ?? "", queuePath, { tab: "ready" });
  else if (queue !== null) add("queue", "Queue", queue, queuePath);
  if (exchange !== null) add("exchange", "Exchange", exchangeName(exchange), exchangePath(vhost ?? "", exchange));
  if (kind === "connection_churn") add("connection", "Connections of", client ?? user ?? "", ["connections"], { q: client ?? user ?? "" });
  if (group !== null && hasTag("monitoring")) add("group", "Group", String(group), ["groups", String(group)]);
  return pages;
}
