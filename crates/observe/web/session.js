// Who is signed in, and the calls made as that user. The sign-in lasts as long as the tab.

const KEY = "tds-sign-in";
const TIMEOUT_MS = 60000;

/** @typedef {{ user: string, authorization: string }} Session */
/** @typedef {Record<string, string | null | undefined>} Query */

/** The API's refusal, or with the status 0 the lack of an answer. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @returns {Session | null} */
function session() {
  return JSON.parse(sessionStorage.getItem(KEY) ?? "null");
}

export function user() {
  return session()?.user ?? null;
}

/**
 * @param {string} user
 * @param {string} password
 */
export async function signIn(user, password) {
  const bytes = new TextEncoder().encode(`${user}:${password}`);
  const authorization = `Basic ${btoa(String.fromCharCode(...bytes))}`;
  await send("GET", "api/v1/user", authorization);
  sessionStorage.setItem(KEY, JSON.stringify({ user, authorization }));
  dispatchEvent(new Event("session"));
}

export function signOut() {
  sessionStorage.removeItem(KEY);
  dispatchEvent(new Event("session"));
}

/**
 * Leaves out the keys that have no value.
 * @param {Query} query
 */
export function queryText(query) {
  const given = Object.entries(query).flatMap(([key, value]) =>
    typeof value === "string" ? [[key, value]] : []
  );
  return given.length === 0 ? "" : `?${new URLSearchParams(given)}`;
}

/**
 * Throws a Refusal. If the password no longer works, it signs out too.
 * @param {string} method
 * @param {string[]} path
 * @param {Query} query
 * @param {object} [body]
 */
export async function call(method, path, query = {}, body) {
  // A browser reads these as steps between folders, and would call another path.
  if (path.some((part) => part === "." || part === "..")) {
    throw new Refusal(400, "A name of only dots cannot be part of a URL. Use the command line.");
  }
  const url = `api/v1/${path.map(encodeURIComponent).join("/")}${queryText(query)}`;
  try {
    return await send(method, url, session()?.authorization ?? "", body);
  } catch (error) {
    if (error instanceof Refusal && error.status === 401) signOut();
    throw error;
  }
}

/**
 * @param {string} method
 * @param {string} url
 * @param {string} authorization
 * @param {object} [body]
 */
async function send(method, url, authorization, body) {
  const response = await fetch(url, {
    method,
    headers: body ? { authorization, "content-type": "application/json" } : { authorization },
    body: JSON.stringify(body),
    // Otherwise the browser would ask for a password itself, and remember it.
    credentials: "omit",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch(() => null);
  const answer = await response?.json().catch(() => null);
  if (response?.ok && answer) return answer;
  throw new Refusal(response?.status ?? 0, answer?.error ?? "No answer from the dispatcher");
}
