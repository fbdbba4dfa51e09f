// The messages that are ticked in a list. They stay chosen from page to page.

import { h } from "../ui/dom.js";

/** @typedef {import("../types.js").Message} Message */

export class Choice {
  /** Ticks all on the page. */
  all = h("input", { type: "checkbox", "aria-label": "Choose all on this page" });

  /** @type {Map<string | undefined, Message>} By id. */
  #chosen = new Map();

  /** @type {Map<Message, HTMLInputElement>} Those of the page. */
  #boxes = new Map();

  #changed;

  /** @param {() => void} changed */
  constructor(changed) {
    this.#changed = changed;
    this.all.onchange = () => this.set([...this.#boxes.keys()], this.all.checked);
  }

  get messages() {
    return [...this.#chosen.values()];
  }

  newPage() {
    this.#boxes.clear();
  }

  /**
   * The checkbox for the next message of the page.
   * @param {Message} message
   */
  box(message) {
    const box = h("input", { type: "checkbox", "aria-label": `Choose message ${this.#boxes.size + 1}` });
    box.onchange = () => this.set([message], box.checked);
    this.#boxes.set(message, box);
    return box;
  }

  /**
   * @param {Message[]} messages
   * @param {boolean} isChosen
   */
  set(messages, isChosen) {
    for (const message of messages) {
      if (isChosen) this.#chosen.set(message.id, message);
      else this.#chosen.delete(message.id);
    }
    this.draw();
  }

  clear() {
    this.set(this.messages, false);
  }

  draw() {
    for (const [{ id }, box] of this.#boxes) box.checked = this.#chosen.has(id);
    const ticked = [...this.#boxes.values()].filter(({ checked }) => checked).length;
    this.all.checked = ticked > 0 && ticked === this.#boxes.size;
    this.all.indeterminate = ticked > 0 && ticked < this.#boxes.size;
    this.#changed();
  }
}
