// The verdict, and the way of a task with the bottleneck marked on it.

import { el, prose } from "./dom.js";
import { counted, number, rate, sum, time } from "./format.js";

/** @typedef {import("./api.d.ts").Pool} Pool */
/** @typedef {import("./api.d.ts").Bottleneck} Bottleneck */
/** @typedef {import("./history.js").Figures} Figures */

/** @type {Record<Bottleneck, { headline: string, stage: string, mark: string, mood: string }>} */
export const VERDICTS = {
  clients: { headline: "Work is flowing", stage: "Clients", mark: "sets the pace", mood: "good" },
  dispatcher: {
    headline: "The dispatcher is the bottleneck",
    stage: "Dispatcher",
    mark: "bottleneck",
    mood: "warn",
  },
  workers: {
    headline: "Workers are the bottleneck",
    stage: "Workers",
    mark: "bottleneck",
    mood: "warn",
  },
  "no-workers": {
    headline: "Tasks have no workers",
    stage: "Workers",
    mark: "missing",
    mood: "bad",
  },
  limit: { headline: "A limit holds tasks back", stage: "Input", mark: "limited", mood: "held" },
  paused: { headline: "Work is paused", stage: "Input", mark: "paused", mood: "held" },
  held: {
    headline: "Workers have asked for a hold",
    stage: "Input",
    mark: "on hold",
    mood: "held",
  },
};

/** @param {Pool} pool */
export function verdict(pool) {
  const { headline, mood } = VERDICTS[pool.bottleneck];
  return [
    el("div", "", el("h2", mood, el("span", "dot"), headline), el("p", "evidence", pool.evidence)),
    el("p", `advice ${mood}`, el("b", "", "What to do"), ...prose(pool.advice, pool.domains)),
  ];
}

/**
 * @param {Pool} pool
 * @param {Figures} now
 */
export function pipeline(pool, now) {
  const busy = Math.round(sum(pool.groups, (group) => group.busy_slots));
  const slots = sum(pool.groups, (group) => group.slots);
  const held = pool.waiting - pool.runnable;
  const stages = [
    ["Clients", rate(pool.arrived_per_sec), `${counted(pool.domain_count, "domain")} with tasks`],
    [
      "Input",
      number(now.input),
      held > 0 ? `${number(held)} held` : `oldest ${time(pool.oldest_waiting_secs)}`,
    ],
    [
      "Dispatcher",
      rate(now.dispatched),
      `${number(pool.unread)} unread, ${number(pool.delayed)} delayed`,
    ],
    ["Worker queue", number(now.queued), counted(pool.groups.length, "group")],
    ["Workers", rate(now.ended), `${number(busy)} of ${counted(slots, "slot")} busy`],
    ["Results", number(now.results), `all clients take ${rate(now.consumed)}`],
  ];
  const { stage, mark, mood } = VERDICTS[pool.bottleneck];
  return stages.map(([name, figure, detail]) =>
    el(
      "li",
      name === stage ? `stage marked ${mood}` : "stage",
      el("span", "name", name),
      el("strong", "", figure),
      el("span", "detail", detail),
      name === stage ? el("span", "mark", mark) : null,
    )
  );
}
