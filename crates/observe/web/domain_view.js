// One domain in one pool: its figures, plan and settings, and what can be done to it.

import { backlogButtons } from "./backlog.js";
import { form, input, reasonOf } from "./controls.js";
import { card, el, link, showIn, tile } from "./dom.js";
import { counted, moment, number, rate, time } from "./format.js";
import { deadLettersUrl, taskUrl } from "./routes.js";
import { call } from "./session.js";
import { AWAITED, table } from "./tables.js";

/** @typedef {import("./api.d.ts").Domain} Domain */
/** @typedef {import("./api.d.ts").DomainSettings} DomainSettings */

const LISTED = 10;

/** @param {Domain | undefined} report It is missing while the domain has no recent work. */
function tiles(report) {
  const { backlog, flow, share = 0 } = report ?? {};
  const awaited = backlog?.waits_for ? `held by: ${AWAITED[backlog.waits_for]}` : "nothing waits";
  const p99 = flow?.wait_p99_secs ?? null;
  const typicalWait = p99 === null ? "no recent start" : `99% start within ${time(p99)}`;
  const keys = backlog?.keys;
  return [
    tile("Waiting", number(backlog?.waiting ?? 0), awaited),
    tile(
      "Oldest",
      time(backlog?.oldest_waiting_secs || null),
      typicalWait,
    ),
    tile("Delayed", number(backlog?.delayed ?? 0), "not yet due"),
    tile(
      "In flight",
      number(backlog?.in_flight ?? 0),
      `${rate(flow?.dispatched_per_sec ?? 0)} started`,
    ),
    tile("Share", `${Math.round(share * 100)}%`, "of recent worker time"),
    tile(
      "Blocked keys",
      number(keys?.blocked ?? 0),
      `${number(keys?.held ?? 0)} on hold, ${counted(keys?.waiting ?? 0, "task")}`,
    ),
  ];
}

/**
 * @param {import("./api.d.ts").Usage | undefined} used
 * @param {import("./api.d.ts").Flow | null | undefined} flow
 */
function usage(used, flow) {
  if (!used) return [el("p", "aside", "None since the pool's dispatcher took it.")];
  const { attempts, worker_secs: seconds, units, since_unix_ms: since } = used;
  const figures = [
    tile("Attempts", number(attempts), rate(flow?.ended_per_sec ?? 0)),
    tile("Worker time", time(seconds), `${time(seconds / Math.max(attempts, 1))} each`),
    tile("Units", number(units), rate(flow?.units_per_sec ?? 0)),
  ];
  return [el("div", "tiles", ...figures), el("p", "aside", `Since ${moment(since)}.`)];
}

/** @param {DomainSettings} shown */
function settingsTable({ settings, sources }) {
  const flat = Object.entries(settings).flatMap(([key, value]) =>
    value?.constructor === Object
      ? Object.entries(value).map(([inner, each]) => [`${key}.${inner}`, each])
      : [[key, value]]
  );
  const rows = flat.filter(([key]) => key !== "plan").map(([key, value]) => [
    [key],
    [Array.isArray(value) ? value.join(", ") : String(value)],
    [sources[key] ?? ""],
  ]);
  return table([["Key", ""], ["Value", "label"], ["From", "reason"]], rows, Infinity);
}

/**
 * @param {DomainSettings} shown
 * @param {string[]} plans
 */
function planForm({ domain, pool, settings, sources, stored }, plans) {
  if (plans.length === 0) return [el("p", "aside", "The configuration file has no plans.")];
  const select = /** @type {HTMLSelectElement} */ (el("select", ""));
  select.setAttribute("aria-label", "Plan");
  // A plan that is stored for this pool would hide one that is stored for all.
  const own = stored.find((entry) => entry.pool === pool && entry.plan !== undefined);
  const chosen = (own ?? stored.find((entry) => entry.pool === undefined))?.plan;
  select.append(
    new Option("as the file says", ""),
    ...plans.map((plan) => new Option(plan, plan, plan === chosen, plan === chosen)),
  );
  const save = async () => {
    const plan = select.value || null;
    await call("PATCH", ["domains", domain, "settings"], { pool: own?.pool }, { plan });
    return plan ? `${domain} is on the plan ${plan}.` : `${domain} has no stored plan.`;
  };
  const present = `${settings.plan ?? "none"} (${sources.plan ?? "default"})`;
  const reach = own ? "this pool" : "every pool";
  return [
    form([select], "Change plan", save),
    el("p", "aside", "Now ", el("b", "", present), `. A change applies to ${reach}.`),
  ];
}

/** @param {Record<"running" | "next", import("./api.d.ts").Task[]>} list */
function taskTable({ running, next }) {
  const rows = [...running.slice(0, LISTED), ...next.slice(0, LISTED)].map((task) => {
    const since = task.started ?? task.due;
    return [
      [link(taskUrl(task.pool, task.domain, task.id, task.uid), task.id)],
      [task.state],
      [since ? moment(since) : "–"],
      [task.progress ?? ""],
    ];
  });
  if (rows.length === 0) return [el("p", "aside", "No task runs or waits.")];
  return table([["Task", "label"], ["State", ""], ["Since", "wide"], ["Progress", "label"]], rows);
}

/**
 * @param {string} pool
 * @param {string} domain
 * @returns {import("./api.d.ts").View}
 */
export function domainView(pool, domain) {
  const [tags, buttons, figures] = [el("span", ""), el("div", "row"), el("div", "tiles")];
  const [settings, plan, used] = [el("div", ""), el("div", ""), el("div", "")];
  const [tasks, id] = [el("div", ""), input("Task id")];
  const search = form([id], "Find", () => {
    location.hash = taskUrl(pool, domain, id.value);
  });
  const trail = [link(`#${pool}`, pool), el("span", "", "/"), el("span", "label", domain), tags];
  const letters = link(deadLettersUrl(pool, { domain }), "Dead letters", "button");
  const element = el(
    "div",
    "pool",
    el("div", "toolbar", el("h2", "trail", ...trail), el("div", "row", search, letters, buttons)),
    el("section", "card", figures),
    el(
      "div",
      "tables",
      el(
        "div",
        "column",
        card("Tasks", `up to ${LISTED} that run, and the next ${LISTED}`, tasks),
        card("Settings", "in force in this pool", settings),
      ),
      el(
        "div",
        "column",
        card("Plan", "", plan),
        card("Usage", "", used),
      ),
    ),
  );

  const pollStatus = async () => {
    /** @type {import("./api.d.ts").Overview} */
    const overview = await call("GET", ["status"], { pool, domain }).catch((error) => {
      showIn(figures, [el("p", "aside", reasonOf(error))]);
      throw error;
    });
    const report = overview.pools[0]?.domains.find((each) => each.domain === domain);
    const { paused = false, held_secs: heldFor = null, keys } = report?.backlog ?? {};
    showIn(tags, [
      ...(paused ? [el("span", "tag held", "paused")] : []),
      ...(heldFor ? [el("span", "tag warn", `on hold for ${time(heldFor)}`)] : []),
    ]);
    showIn(buttons, backlogButtons(pool, domain, { paused, held: Boolean(heldFor || keys?.held) }));
    showIn(figures, tiles(report));
    showIn(used, usage(overview.pools[0]?.usage.domains[0], report?.flow));
  };
  const pollTasks = async () => {
    const list = await call("GET", ["pools", pool, "domains", domain, "tasks"]).catch((error) => {
      showIn(tasks, [el("p", "aside", reasonOf(error))]);
      throw error;
    });
    showIn(tasks, taskTable(list));
  };
  const load = async () => {
    try {
      const [shown, { plans }] = await Promise.all([
        call("GET", ["domains", domain, "settings"], { pool }),
        call("GET", ["plans"]),
      ]);
      showIn(settings, settingsTable(shown));
      plan.replaceChildren(...planForm(shown, plans));
    } catch (error) {
      showIn(settings, [el("p", "aside", reasonOf(error))]);
    }
  };
  return { title: `${domain} · ${pool}`, element, polls: [pollStatus, pollTasks], load };
}
