// Calls to the management API. A path is a list of segments, so that no name can be taken for syntax.

import { session } from "./session.js";

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */
/** @typedef {{query?: Query, body?: unknown, headers?: Record<string, string>, timeoutMs?: number, isFile?: boolean}} Options */

const READ_TIMEOUT_MS = 15_000;
const WRITE_TIMEOUT_MS = 120_000;
const FILE_TIMEOUT_MS = 3_600_000;
/** These need no session, so their 401 says nothing of it. */
const WITHOUT_SESSION = ["auth", "login", "oauth"];

export class ApiError extends Error {
  /**
   * @param {number} status Zero if no answer came.
   * @param {string} reason
   * @param {any} [answer] The whole of it, which may tell how much was done.
   */
  constructor(status, reason, answer) {
    super(reason);
    this.status = status;
    this.answer = answer;
  }
}

let sessionEnded = () => {};
/** @type {Promise<boolean> | undefined} The check of the session that is under way. */
let checking;

/** @param {() => void} listener */
export function onSessionEnd(listener) {
  sessionEnded = listener;
}

/**
 * @param {string[]} path
 * @param {Query} [query]
 */
export function get(path, query) {
  return send("GET", path, { query, timeoutMs: READ_TIMEOUT_MS });
}

/**
 * Like `get`, with null for what does not exist.
 * @param {string[]} path
 * @param {Query} [query]
 */
export async function find(path, query) {
  try {
    return await get(path, query);
  } catch (error) {
    if (error instanceof ApiError && error.status === 404) return null;
    throw error;
  }
}

/**
 * Like `get`, for an answer that is not to be parsed, and may be long in coming.
 * @param {string[]} path
 * @param {Query} query
 * @returns {Promise<Blob>}
 */
export function getFile(path, query) {
  return send("GET", path, { query, timeoutMs: FILE_TIMEOUT_MS, isFile: true });
}

/**
 * A PUT that leaves alone what is already there.
 * @param {string[]} path
 * @param {unknown} body
 */
export async function create(path, body) {
  if (await find(path)) throw new Error("That name is taken.");
  await send("PUT", path, { body });
}

/**
 * @param {string} method
 * @param {string[]} path
 * @param {Options} [options] A body that is a Blob is sent as it is.
 * @returns {Promise<any>}
 */
export async function send(method, path, options = {}) {
  const attempt = () => exchange(method, url(path, options.query), options);
  // A renewal that came after the logout would undo it.
  if (path[0] === "logout") await checking?.catch(() => {});
  let { status, text, file } = await attempt();
  if (status === 401 && !WITHOUT_SESSION.includes(path[0])) {
    // Also if the session needed no renewal: another request or tab may have renewed it since this one was sent.
    if (await hasSession()) ({ status, text, file } = await attempt());
    else sessionEnded();
  }
  if (status < 300) return file ?? (text ? parseJson(text) : null);
  const answer = errorIn(text);
  throw new ApiError(status, answer?.reason ?? answer?.error ?? `The server answered with status ${status}.`, answer);
}

/** Requests share one check, and tabs take turns where the browser has locks, since a refresh token may work only once. */
function hasSession() {
  const { locks } = navigator;
  checking ??= (locks ? locks.request("warren-session", checkSession) : checkSession()).finally(() => (checking = undefined));
  return checking;
}

/** Whether there is a session, after renewing one whose token has expired. */
async function checkSession() {
  // A refusal and a lost session are both 401. Only the latter is also refused its own name.
  if ((await exchange("GET", url(["whoami"]), { timeoutMs: READ_TIMEOUT_MS })).status !== 401) return true;
  const { status, text } = await exchange("POST", url(["oauth", "refresh"]), {});
  // The new token may have other tags.
  if (status === 200) session.user = parseJson(text);
  return status === 200;
}

/**
 * Keeps the digits of integers past 2^53, such as ids in headers, where the browser can.
 * @param {string} text
 */
export function parseJson(text) {
  const { parse, rawJSON } = /** @type {any} */ (JSON);
  if (!rawJSON || !/\d{16}/.test(text)) return parse(text);
  /** @type {(key: string, value: unknown, context: {source: string}) => unknown} */
  const exact = (_, value, { source }) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? rawJSON(source) : value;
  return parse(text, exact);
}

/**
 * @param {string[]} path
 * @param {Query} [query]
 */
function url(path, query = {}) {
  // Browsers resolve these even when they are escaped: purging a queue "." would delete the queue "contents".
  if (path.some((segment) => segment === "." || segment === "..")) {
    throw new Error('A browser cannot address the names "." and "..". Use the command line.');
  }
  // An empty value is sent, since a queue's key may be empty.
  const pairs = Object.entries(query).flatMap(([key, value]) => (value == null ? [] : [`${key}=${encodeURIComponent(value)}`]));
  return `api/${path.map(encodeURIComponent).join("/")}${pairs.length ? "?" : ""}${pairs.join("&")}`;
}

/**
 * @param {string} method
 * @param {string} address
 * @param {Options} options
 */
async function exchange(method, address, { body, headers, timeoutMs = WRITE_TIMEOUT_MS, isFile }) {
  try {
    const response = await fetch(address, {
      method,
      headers: { "X-Requested-With": "warren-console", "Content-Type": "application/json", ...headers },
      body: body instanceof Blob ? body : JSON.stringify(body),
      cache: "no-store",
      signal: /** @type {any} */ (AbortSignal).timeout(timeoutMs),
    });
    if (isFile && response.ok) return { status: response.status, text: "", file: await response.blob() };
    return { status: response.status, text: await response.text() };
  } catch {
    throw new ApiError(0, "The node does not answer.");
  }
}

/** @param {string} text */
function errorIn(text) {
  try {
    return JSON.parse(text);
  } catch {
    // A proxy's error page.
    return undefined;
  }
}
