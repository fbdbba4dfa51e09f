// Lays JSON out for reading. Only white space changes: parsing it would round long numbers and reorder keys.

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s"{}[\],:]+/g;
/** Indents grow with the square of the depth. */
const DEEPEST = 32;

/**
 * @param {string} text
 * @returns {string | undefined} Undefined unless it is an object or an array, nested no deeper than `DEEPEST`.
 */
export function formatJson(text) {
  if (!isObjectOrArray(text)) return undefined;
  let depth = 0;
  let formatted = "";
  const newLine = () => `\n${"  ".repeat(depth)}`;
  for (const [token] of text.matchAll(TOKEN)) {
    if (token === "{" || token === "[") {
      if (++depth > DEEPEST) return undefined;
      formatted += token + newLine();
    } else if (token === "}" || token === "]") {
      depth--;
      formatted += newLine() + token;
    } else if (token === ",") {
      formatted += token + newLine();
    } else {
      formatted += token === ":" ? ": " : token;
    }
  }
  return formatted;
}

/** @param {string} text */
export function isObjectOrArray(text) {
  try {
    return JSON.parse(text) instanceof Object;
  } catch {
    return false;
  }
}
