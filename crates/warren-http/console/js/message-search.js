// Reads a page of a queue's messages. A node searches for about a second at a time, so a page may take many steps.

import { find } from "./api.js";

/** @typedef {import("./types.js").Message} Message */
/** @typedef {{contains?: string, header?: string, reason?: string, origin?: string}} Filter */

/** @param {Filter} filter */
export const isFiltered = ({ contains, header, reason, origin }) => Boolean(contains || header || reason || origin);

export class MessageSearch {
  /** @type {Message[]} */
  found = [];

  /** How many messages the node has looked at. */
  examined = 0;

  /** @type {string | null} Where it would go on. Null at the end of the queue. */
  token;

  isRunning = true;

  /** @param {string} [token] Where to begin. */
  constructor(token) {
    this.token = token ?? null;
  }

  /**
   * Goes on until it has `wanted` messages, has reached the end, or is stopped.
   * @param {{vhost: string, name: string}} queue
   * @param {import("./api.js").Query} query
   * @param {number} wanted
   * @param {() => void} [onStep] Called between two steps.
   */
  async run({ vhost, name }, query, wanted, onStep) {
    try {
      while (this.isRunning) {
        const count = wanted - this.found.length;
        // The page around this says if the queue is missing.
        const step = await find(["queues", vhost, name, "messages"], { ...query, count, page_token: this.token });
        this.found.push(...(step?.items ?? []));
        this.examined += step?.examined ?? 0;
        this.token = step?.next_page_token ?? null;
        if (!this.token || this.found.length >= wanted) break;
        if (this.isRunning) onStep?.();
      }
    } finally {
      this.isRunning = false;
    }
  }

  stop() {
    this.isRunning = false;
  }
}
