// One task, found by its id: where it is, and its history.

import { button, reasonOf } from "./controls.js";
import { card, el, link, showIn, tile } from "./dom.js";
import { moment, number, time } from "./format.js";
import { deadLettersUrl, domainUrl } from "./routes.js";
import { call } from "./session.js";
import { AWAITED, table } from "./tables.js";

/** @typedef {import("./api.d.ts").Task} Task */

/** @type {Record<string, string>} Any other state is a bad end. */
const MOODS = { waiting: "held", delayed: "held", running: "rate", completed: "good" };
const UNFINISHED = ["waiting", "delayed", "running"];

/** @param {Task} task */
function tiles({ state, attempt, waits_for: reason, ahead, starts_in_secs: wait, due, progress }) {
  const detail = reason ? `held by: ${AWAITED[reason]}` : progress ?? "";
  return [
    tile("State", state, detail),
    tile("Attempt", number(attempt), attempt === 0 ? "none has started" : ""),
    ...(ahead === null ? [] : [tile("Ahead of it", number(ahead), "of its domain's tasks")]),
    ...(wait === null
      ? []
      : [tile("Starts in", `≈ ${time(wait)}`, due ? `due ${moment(due)}` : "")]),
  ];
}

/** @param {Task} task */
function facts(task) {
  const times = [task.arrived, task.due, task.started, task.closed].map((it) => it && moment(it));
  const names = [
    "Arrived",
    "Due",
    "Started",
    "Ended",
    "Type",
    "Priority",
    "Key",
    "Duplicate of",
    "Uid",
  ];
  const rows = [...times, task.type, task.priority, task.key, task.duplicate_of, task.uid]
    .flatMap((value, index) => (value ? [[[names[index]], [value]]] : []));
  return table([["", ""], ["", "label"]], rows);
}

/** @param {Task} task */
function history({ history, error, state, pool, domain }) {
  const rows = history.map(({ number, worker, started, ended, outcome, error }) => [
    [`${number}`],
    [moment(started)],
    [time((Date.parse(ended) - Date.parse(started)) / 1000)],
    [worker || "–"],
    [error ? `${outcome}: ${error}` : outcome],
  ]);
  const letters = link(deadLettersUrl(pool, { domain }), "The domain's dead letters");
  return [
    ...(error ? [el("pre", "", error)] : []),
    ...(rows.length === 0 ? [el("p", "aside", "No attempt has failed.")] : table(
      [["#", ""], ["Started", "wide"], ["Took", "figure"], ["Worker", "label wide"], [
        "Outcome",
        "label",
      ]],
      rows,
      Infinity,
    )),
    ...(state === "failed" ? [el("p", "aside", letters)] : []),
  ];
}

/**
 * @param {{ pool: string, domain: string, id: string, uid: string | null }} route
 * @returns {import("./api.d.ts").View}
 */
export function taskView({ pool, domain, id, uid }) {
  const path = ["pools", pool, "domains", domain, "tasks", id];
  const start = button("Start now", async () => {
    const { was_delayed: wasDelayed } = await call("POST", [...path, "start"], { uid });
    return wasDelayed ? `Ended the delay of ${id}.` : `${id} had no delay to end.`;
  });
  const cancel = button("Cancel task", async () => {
    await call("DELETE", path);
    return `Sent a cancel for ${id}. It ends every unfinished task with that id.`;
  }, "danger");
  start.hidden = true;
  const [tag, figures] = [el("span", ""), el("div", "tiles")];
  const [attempts, details] = [el("div", ""), el("div", "")];
  const cards = el("div", "tables", card("History", "", attempts), card("Details", "", details));
  const slash = () => el("span", "", "/");
  const above = [link(`#${pool}`, pool), slash(), link(domainUrl(pool, domain), domain), slash()];
  const trail = el("h2", "trail", ...above, el("span", "label", id), tag);
  const toolbar = el("div", "toolbar", trail, el("div", "row", start, cancel));

  const poll = async () => {
    /** @type {Task} */
    const task = await call("GET", path, { uid }).catch((error) => {
      showIn(figures, [el("p", "aside", reasonOf(error))]);
      showIn(tag, []);
      cards.hidden = true;
      throw error;
    });
    cards.hidden = false;
    start.hidden = task.state !== "delayed";
    cancel.hidden = !UNFINISHED.includes(task.state);
    showIn(tag, [el("span", `tag ${MOODS[task.state] ?? "bad"}`, task.state)]);
    showIn(figures, tiles(task));
    showIn(attempts, history(task));
    showIn(details, facts(task));
  };
  const element = el("div", "pool", toolbar, el("section", "card", figures), cards);
  return { title: `${id} · ${domain}`, element, polls: [poll] };
}
