// The address's fragment names the view:
// #POOL, #POOL/domains/DOMAIN[/tasks/ID], #POOL/dead-letters, #POOL/sign-in.

import { queryText } from "./session.js";

/** @typedef {{ domain?: string | null, error?: string | null, offset?: string | null }} Filter */

/**
 * @typedef {{ pool: string } & (
 *   | { view: "pool" }
 *   | { view: "sign-in" }
 *   | { view: "domain", domain: string }
 *   | { view: "task", domain: string, id: string, uid: string | null }
 *   | { view: "dead-letters", filter: Filter }
 * )} Route
 */

/** @param {string} text */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** @returns {Route} */
export function currentRoute() {
  const [path, ...query] = location.hash.slice(1).split("?");
  const [pool, view, domain, , id] = path.split("/").map(decoded);
  const given = new URLSearchParams(query.join("?"));
  if (view === "sign-in") return { view, pool };
  if (view === "domains" && id) return { view: "task", pool, domain, id, uid: given.get("uid") };
  if (view === "domains" && domain) return { view: "domain", pool, domain };
  if (view !== "dead-letters") return { view: "pool", pool };
  const [onlyDomain, error, offset] = ["domain", "error", "offset"].map((key) => given.get(key));
  return { view, pool, filter: { domain: onlyDomain, error, offset } };
}

/**
 * @param {string} pool
 * @param {string} domain
 */
export function domainUrl(pool, domain) {
  return `#${pool}/domains/${encodeURIComponent(domain)}`;
}

/**
 * @param {string} pool
 * @param {Filter} filter
 */
export function deadLettersUrl(pool, filter = {}) {
  return `#${pool}/dead-letters${queryText(filter)}`;
}

/**
 * @param {string} pool
 * @param {string} domain
 * @param {string} id
 * @param {string} [uid] Without it, the newest task with the id is meant.
 */
export function taskUrl(pool, domain, id, uid) {
  return `${domainUrl(pool, domain)}/tasks/${encodeURIComponent(id)}${queryText({ uid })}`;
}
