// Moves messages to another queue, one call after another, showing how far it has got.

import { send } from "../api.js";
import { count, plural } from "../format.js";
import { formDialog, resultDialog, subject } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { selectField, textField } from "../ui/fields.js";
import { notice } from "../ui/layout.js";
import { diedIn } from "../ui/message.js";

/** @typedef {{moved: number, left: number, reason: string | null, resume_token: string | null}} Progress */

/**
 * @typedef {object} Move
 * @property {string} title
 * @property {string} name Of the queue that has the messages.
 * @property {string} what
 * @property {number} total
 * @property {boolean} toOrigin Whether to offer first that each goes back to where it died.
 * @property {(destination?: string, resume_token?: string) => Promise<Progress>} call
 * @property {() => void} [onMoved]
 */

/**
 * Moves all ready messages.
 * @param {import("../types.js").Queue} queue
 */
export function redrive({ vhost, name, messages_ready: total }) {
  moveDialog({
    title: "Redrive",
    name,
    what: `all that is ready, now ${plural(total, "message")}`,
    total,
    toOrigin: true,
    call: (destination, resume_token) => send("POST", ["queues", vhost, name, "redrive"], { body: { destination, resume_token } }),
  });
}

/**
 * Moves chosen messages, whether they are ready, delayed or held.
 * @param {import("../types.js").QueueName} queue
 * @param {import("../types.js").Message[]} messages
 * @param {() => void} [onMoved]
 */
export function moveMessages({ vhost, name }, messages, onMoved) {
  const ids = messages.map(({ id }) => id);
  // A redrive works in every version of a cluster, but misses a message that is with a worker at that moment.
  const staysReady = messages.every(({ state = "ready", delivery_count: deliveries }) => state === "ready" && !deliveries);

  /** @type {Move["call"]} */
  async function call(destination, resume_token) {
    if (staysReady) return send("POST", ["queues", vhost, name, "redrive"], { body: { destination, ids, resume_token } });
    /** @type {import("../types.js").ChosenReport} */
    const { done, left, reason } = await send("POST", ["queues", vhost, name, "messages", "move"], { body: { destination, ids } });
    return { moved: done.length, left: left.length, reason, resume_token: null };
  }

  const what = plural(ids.length, "chosen message");
  moveDialog({ title: "Move", name, what, total: ids.length, toOrigin: messages.some(diedIn), call, onMoved });
}

/** @param {Move} move */
function moveDialog({ title, name, what, total, toOrigin, call, onMoved }) {
  const destination = textField("Queue", { required: true });
  const named = h("fieldset", { hidden: toOrigin, disabled: toOrigin }, destination.node);
  const where = selectField("Move to", [["origin", "The queue in which each one died"], ["named", "Another queue"]], {
    value: toOrigin ? "origin" : "named",
    onchange: (value) => (named.hidden = named.disabled = value !== "named"),
  });
  const choices = h("fieldset", { class: "stack" }, where.node, named);
  const bar = h("progress", { max: Math.max(total, 1), value: 0, "aria-label": "Progress" });
  const tally = h("p", { role: "status" });
  const progress = h("div", { hidden: true }, bar, tally);
  /** @type {Progress} Kept across errors, so that the button carries on from where one struck. */
  const done = { moved: 0, left: 0, reason: null, resume_token: null };

  function showProgress() {
    progress.hidden = false;
    bar.value = done.moved + done.left;
    tally.textContent = `Moved ${count(done.moved)} of ${count(total)}${done.left ? `, left ${count(done.left)}` : ""}`;
  }

  async function step() {
    const answer = await call(named.hidden ? undefined : destination.read(), done.resume_token ?? undefined);
    done.moved += answer.moved;
    done.left += answer.left;
    done.reason ??= answer.reason;
    done.resume_token = answer.resume_token;
  }

  const { cancel, proceed } = formDialog({
    title,
    body: [subject(name), h("p", {}, `This moves ${what}. It is safe to stop: each is always in one queue.`), choices, progress],
    submit: "Move messages",
    async action(closed) {
      choices.disabled = true;
      cancel.textContent = "Stop";
      try {
        do {
          showProgress();
          await step();
        } while (done.resume_token && !closed.aborted);
      } catch (error) {
        choices.disabled = Boolean(done.resume_token);
        progress.hidden = !done.resume_token;
        if (done.resume_token) proceed.textContent = "Carry on";
        throw error;
      }
      onMoved?.();
      const moved = `Moved ${plural(done.moved, "message")}`;
      if (done.resume_token) return `Stopped. ${moved}.`;
      if (!done.left) return `${moved}.`;
      return resultDialog(title, notice("warn", `${moved}, and left ${count(done.left)} in the queue`, done.reason));
    },
  });
}
