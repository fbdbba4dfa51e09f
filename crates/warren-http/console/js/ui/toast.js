import { h } from "./dom.js";
import { icon } from "./icon.js";

const SHOWN_MS = { good: 4000, bad: 12_000 };

/**
 * Says briefly how an action went.
 * @param {string} text
 * @param {"good" | "bad"} [tone]
 */
export function toast(text, tone = "good") {
  const node = h("div", { class: `toast ${tone}` }, icon(tone === "good" ? "check" : "alert"), h("span", {}, text));
  document.getElementById("toasts")?.append(node);
  setTimeout(() => node.remove(), SHOWN_MS[tone]);
}

/**
 * Does something that needs no dialog, and says how it went.
 * @param {() => Promise<string | void>} action Returns what to tell the user.
 */
export async function attempt(action) {
  try {
    const outcome = await action();
    if (outcome) toast(outcome);
  } catch (error) {
    toast(/** @type {Error} */ (error).message, "bad");
  }
}
