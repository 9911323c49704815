// The figures of the last two minutes. The dispatcher keeps none, so they begin when the page opens.

import { sum } from "./format.js";

/** @typedef {import("./api.d.ts").Overview} Overview */
/** @typedef {import("./api.d.ts").Pool} Pool */
/** @typedef {ReturnType<typeof poolFigures> & { results: number, consumed: number }} Figures */
/** @typedef {{ at: number, figures: Figures }} Sample */

const SPAN_MS = 120000;
/** The clients' rate is taken over this long, as the dispatcher takes the others. */
const RATE_SPAN_MS = 10000;

/** @type {Map<string, Sample[]>} */
let samples = new Map();
/** @type {{ at: number, totals: Map<string, number> }[]} */
let consumedTotals = [];

/** @param {Pool} pool */
function poolFigures(pool) {
  return {
    input: pool.unread + pool.waiting,
    dispatched: pool.dispatched_per_sec,
    queued: sum(pool.groups, (group) => group.queued),
    ended: pool.ended_per_sec,
    workers: sum(pool.groups, (group) => group.workers),
    wait: pool.wait_p99_secs ?? 0,
  };
}

/**
 * @param {Overview["clients"]} clients
 * @param {number} at
 */
function consumedRate(clients, at) {
  consumedTotals = consumedTotals.filter((earlier) => at - earlier.at <= RATE_SPAN_MS);
  consumedTotals.push({ at, totals: new Map(clients.map((each) => [each.client, each.consumed])) });
  return sum(clients, ({ client, consumed }) => {
    // A total that was higher has started again since, and says nothing.
    const first = consumedTotals.find(({ totals }) => (totals.get(client) ?? Infinity) <= consumed);
    if (first === undefined || first.at === at) return 0;
    return ((consumed - (first.totals.get(client) ?? 0)) * 1000) / (at - first.at);
  });
}

/**
 * @param {Overview} overview
 * @param {number} at
 */
export function remember(overview, at) {
  const results = sum(overview.clients, (client) => client.waiting);
  const consumed = consumedRate(overview.clients, at);
  if (consumedTotals.length === 2) {
    // One total gives no rate, so the sample before this one had none.
    for (const kept of samples.values()) kept[kept.length - 1].figures.consumed = consumed;
  }
  samples = new Map(
    overview.pools.map((pool) => {
      const kept = samplesOf(pool).filter((sample) => at - sample.at <= SPAN_MS);
      return [pool.pool, [...kept, { at, figures: { ...poolFigures(pool), results, consumed } }]];
    }),
  );
}

/** @param {Pool} pool */
export function samplesOf(pool) {
  return samples.get(pool.pool) ?? [];
}
