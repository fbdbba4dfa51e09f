// Exporting messages to a file with one on each line, and loading such a file.

import { ApiError, getFile, send } from "../api.js";
import { count, plural } from "../format.js";
import { formDialog, resultDialog, subject } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { download } from "../ui/download.js";
import { labelled } from "../ui/fields.js";
import { notice } from "../ui/layout.js";
import { attempt } from "../ui/toast.js";

/** @typedef {import("../types.js").Message} Message */
/** @typedef {import("../types.js").QueueName} QueueName */

const LINE_FEED = 10;
/** They go in the address, whose length proxies limit. */
const IDS_AT_ONCE = 200;
/** One call of a load has up to so many lines, and so many bytes unless its one line is longer. */
const PART_LINES = 1000;
const PART_BYTES = 1 << 20;
/** The search for a line's end stops here, and the node then refuses the line. */
const LONGEST_LINE = 1 << 29;

/**
 * @param {QueueName} queue
 * @param {import("../api.js").Query} query Which messages.
 */
export function exportMessages({ vhost, name }, query) {
  return attempt(async () => download(`${name}.jsonl`, await getFile(["queues", vhost, name, "export"], query)));
}

/**
 * @param {QueueName} queue
 * @param {Message[]} messages
 */
export function exportChosen(queue, messages) {
  return attempt(async () => {
    const lines = await exportedLines(queue, messages);
    download(`${queue.name}.jsonl`, new Blob(lines.flatMap((line) => [line, "\n"])));
    const missing = messages.length - lines.length;
    if (missing) throw new Error(`Exported only ${count(lines.length)}: ${count(missing)} had left the queue, or were on the move.`);
    return `Exported ${plural(lines.length, "message")}.`;
  });
}

/**
 * The lines of those that are still in the queue, whatever their state is now. Throws if there are none.
 * @param {QueueName} queue
 * @param {Message[]} messages
 */
export async function exportedLines({ vhost, name }, messages) {
  const wanted = new Set(messages.map(({ id }) => id));
  const lines = [];
  for (const state of new Set([messages[0].state ?? "ready", "unacked", "delayed", "ready"])) {
    const ids = [...wanted];
    for (let first = 0; first < ids.length; first += IDS_AT_ONCE) {
      const some = ids.slice(first, first + IDS_AT_ONCE);
      const file = await getFile(["queues", vhost, name, "export"], { state, id: some.join(","), count: some.length });
      for (const line of (await file.text()).split("\n")) if (line && wanted.delete(JSON.parse(line).id)) lines.push(line);
    }
  }
  if (!lines.length) throw new Error("No such message was found in the queue. If it is looping, pause the queue first.");
  return lines;
}

/** @param {QueueName} queue */
export function loadMessages({ vhost, name }) {
  const input = h("input", { type: "file", required: true });
  const bar = h("progress", { value: 0, "aria-label": "Progress", hidden: true });
  const { cancel } = formDialog({
    title: "Load messages",
    body: [subject(name), labelled("File", input, "An export. Its messages are published to this queue alone."), bar],
    submit: "Load",
    async action(closed) {
      const file = input.files?.[0] ?? new Blob();
      const done = { loaded: 0, duplicates: 0 };
      const report = () => `Loaded ${plural(done.loaded, "message")}${done.duplicates ? `, and dropped ${plural(done.duplicates, "duplicate")}` : ""}`;
      cancel.textContent = "Stop";
      bar.hidden = false;
      try {
        for await (const { part, firstLine, end } of partsOf(file)) {
          if (closed.aborted) return `Stopped before line ${count(firstLine)}. ${report()}.`;
          const answer = await send("POST", ["queues", vhost, name, "load"], { body: part, query: { first_line: firstLine } });
          done.loaded += answer.loaded;
          done.duplicates += answer.duplicates;
          bar.value = end / file.size;
        }
      } catch (error) {
        done.loaded += (error instanceof ApiError && error.answer?.loaded) || 0;
        if (!done.loaded) throw error;
        // The form goes, since a second try would load those again.
        return resultDialog("Load messages", notice("warn", `${report()}, but not all`, /** @type {Error} */ (error).message));
      }
      return `${report()}.`;
    },
  });
}

/**
 * Cuts a file between its lines.
 * @param {Blob} file
 */
async function* partsOf(file) {
  let start = 0;
  let firstLine = 1;
  let size = PART_BYTES;
  while (start < file.size) {
    const bytes = new Uint8Array(await file.slice(start, start + size).arrayBuffer());
    let length = 0;
    let lines = 0;
    for (; lines < PART_LINES && bytes.includes(LINE_FEED, length); lines++) length = bytes.indexOf(LINE_FEED, length) + 1;
    const isLast = start + size >= file.size;
    if (!lines && !isLast && size < LONGEST_LINE) {
      size *= 2;
      continue;
    }
    const end = start + (lines === 0 || (isLast && lines < PART_LINES) ? bytes.length : length);
    yield { part: file.slice(start, end), firstLine, end };
    start = end;
    firstLine += lines;
    size = PART_BYTES;
  }
}
