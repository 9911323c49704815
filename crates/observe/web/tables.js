// The domains and the workers of a pool.

import { bar, el, link } from "./dom.js";
import { counted, number, rate, time } from "./format.js";
import { domainUrl } from "./routes.js";

/** @typedef {import("./api.d.ts").Pool} Pool */
/** @typedef {import("./api.d.ts").Domain} Domain */
/** @typedef {import("./api.d.ts").Group} Group */

const MAX_ROWS = 20;

/** @type {Record<string, string>} */
export const AWAITED = {
  "pool-paused": "pool paused",
  paused: "paused",
  "pool-rate-limit": "pool's rate limit",
  "rate-limit": "rate limit",
  "pool-max-running": "pool's max_running",
  "max-running": "max_running",
  "pool-cost-limit": "pool's cost limit",
  "cost-limit": "cost limit",
  "pool-hold": "pool on hold",
  hold: "on hold",
  "max-running-per-key": "max_running_per_key",
  "rate-limit-per-key": "rate limit per key",
  "key-hold": "key on hold",
  "no-workers": "no workers",
  "worker-deaths": "its tasks kill workers",
  reserve: "the reserve",
  "free-slot": "busy slots",
};

/**
 * @param {[title: string, className: string][]} columns
 * @param {import("./dom.js").Child[][][]} rows
 */
export function table(columns, rows, most = MAX_ROWS) {
  const head = el("tr", "", ...columns.map(([title, className]) => el("th", className, title)));
  const body = rows
    .slice(0, most)
    .map((cells) =>
      el("tr", "", ...cells.map((cell, index) => el("td", columns[index][1], ...cell)))
    );
  const parts = [el("table", "", el("thead", "", head), el("tbody", "", ...body))];
  if (rows.length > most) {
    parts.push(
      el(
        "p",
        "aside",
        `The first ${most} are shown. `,
        el("code", "", "tds status"),
        " lists more.",
      ),
    );
  }
  return parts;
}

/**
 * @param {Domain} domain
 * @param {Pool} pool
 * @param {boolean} isLinked
 */
function domainRow({ domain, share, flow, backlog, usage }, pool, isLinked) {
  const heldKeys = backlog?.keys.held ?? 0;
  const weight = backlog?.weight ?? 1;
  return [
    [
      isLinked ? link(domainUrl(pool.pool, domain), domain) : domain,
      pool.noisy_domains.includes(domain) ? el("span", "tag warn", "noisy") : null,
      weight === 1 ? null : el("span", "tag", `weight ${weight}`),
      backlog?.held_secs ? el("span", "tag warn", `on hold, ${time(backlog.held_secs)}`) : null,
      heldKeys > 0 ? el("span", "tag warn", `${counted(heldKeys, "key")} on hold`) : null,
    ],
    [el("span", "share", bar(share), el("span", "", `${Math.round(share * 100)}%`))],
    [flow ? rate(flow.dispatched_per_sec) : "–"],
    [time(usage?.worker_secs)],
    [usage ? number(usage.units) : "–"],
    [time(flow?.wait_p99_secs)],
    [number(backlog?.waiting ?? 0)],
    [backlog?.waits_for ? AWAITED[backlog.waits_for] : "–"],
  ];
}

/**
 * @param {Pool} pool
 * @param {boolean} isLinked
 */
export function domains(pool, isLinked) {
  if (pool.domains.length === 0) {
    return [el("p", "aside", "No domain has had a task in the last minute.")];
  }
  return table(
    [
      ["Domain", "label"],
      ["Share", ""],
      ["Rate", "figure wide"],
      ["Worker time", "figure wide"],
      ["Units", "figure wide"],
      ["Wait, p99", "figure"],
      ["Waiting", "figure"],
      ["Held by", "reason wide"],
    ],
    pool.domains.map((domain) => domainRow(domain, pool, isLinked)),
  );
}

/** @param {Group} group */
function workerRows(group) {
  const rows = group.sdk_workers.map((sdk) => {
    const { worker, host, slots, draining, last_seen_unix_ms: seen } = sdk;
    const silence = Math.max(0, Math.round((Date.now() - seen) / 1000));
    const offered = draining ? "draining" : number(slots);
    return [[worker], [host], [offered], [silence === 0 ? "now" : `${time(silence)} ago`]];
  });
  if (group.plain_workers > 0) {
    rows.push([[counted(group.plain_workers, "plain worker")], ["–"], [
      `≈ ${number(group.plain_slots)}`,
    ], ["now"]]);
  }
  return rows;
}

/** @param {Group} group */
function groupBlock(group) {
  const use = `${number(Math.round(group.busy_slots))} of ${counted(group.slots, "slot")} busy`;
  const wanted = el(
    "span",
    group.wanted_slots > group.slots ? "tag warn" : "tag",
    `${number(group.wanted_slots)} wanted`,
  );
  const heading = el("h3", "", el("span", "label", group.group), el("small", "", use), wanted);
  const rows = workerRows(group);
  const list = rows.length === 0 ? [el("p", "aside", "No workers.")] : table(
    [["Worker", "label"], ["Host", "label"], ["Slots", "figure"], ["Seen", "figure"]],
    rows,
  );
  return el("div", "group", heading, bar(group.busy_slots / Math.max(group.slots, 1)), ...list);
}

/** @param {Pool} pool */
export function workers(pool) {
  return pool.groups.map(groupBlock);
}
