// A pool's dead letters: grouped by error, or those with one error.
//
// Each look reads all of the pool's letters from the broker, so this view never polls.

import { button, confirmed, form, input, reasonOf } from "./controls.js";
import { card, el, link } from "./dom.js";
import { counted, moment, number } from "./format.js";
import { deadLettersUrl, domainUrl } from "./routes.js";
import { call } from "./session.js";
import { table } from "./tables.js";

/** @typedef {import("./routes.js").Filter} Filter */
/** @typedef {import("./api.d.ts").Letter} Letter */

const PAGE = 50;
const SHOWN_ERROR = 240;
const SHOWN_INPUT = 2000;

/**
 * @param {string} text
 * @param {number} most
 */
function shortened(text, most) {
  return text.length > most ? `${text.slice(0, most)}…` : text;
}

/**
 * @param {string} pool
 * @param {import("./session.js").Query} selection
 */
function buttons(pool, selection, suffix = "") {
  /** @param {string} action */
  const act = (action) => call("POST", ["pools", pool, "dead-letters", action], selection);
  // More may have come since the view was loaded.
  const countNow = async () =>
    selection.uid
      ? 1
      : (await call("GET", ["pools", pool, "dead-letters"], { ...selection, limit: "1" })).total;
  const replay = async () => {
    const count = await countNow();
    const letters = counted(count, "dead letter");
    if (count > 1 && !(await confirmed(`Run ${letters} again?`, "Replay them"))) return;
    /** @type {{ replayed: number, left: { count: number, reason: string }[] }} */
    const { replayed, left } = await act("replay");
    const kept = left.map((each) => ` Left ${counted(each.count, "dead letter")} ${each.reason}.`);
    return `Replayed ${counted(replayed, "dead letter")}.${kept.join("")}`;
  };
  const drop = async () => {
    const letters = counted(await countNow(), "dead letter");
    if (!(await confirmed(`Delete ${letters} for good?`, "Drop them"))) return;
    return `Dropped ${counted((await act("drop")).dropped, "dead letter")}.`;
  };
  const both = [button(`Replay${suffix}`, replay), button(`Drop${suffix}`, drop, "danger")];
  return el("div", "row", ...both);
}

/**
 * @param {string} pool
 * @param {Filter} filter
 * @returns {Promise<[number, Node[]]>}
 */
async function byError(pool, { domain }) {
  /** @type {import("./api.d.ts").Errors} */
  const found = await call("GET", ["pools", pool, "dead-letters", "errors"], { domain });
  const rows = found.errors.map(({ error, count, status, last, domains }) => [
    [number(count)],
    [
      link(deadLettersUrl(pool, { domain, error }), shortened(error, SHOWN_ERROR) || "(no error)"),
      el("span", "tag", status),
    ],
    [el("span", "names", ...domains.map((each) => link(domainUrl(pool, each), each)))],
    [moment(last)],
    [buttons(pool, { domain, error })],
  ]);
  const others = `${counted(found.others, "more letter")} with other errors. Name a domain.`;
  return [found.total, [
    ...table(
      [["Letters", "count"], ["Error", "label"], ["Domains", "label wide"], [
        "Latest",
        "figure wide",
      ], ["", "acts"]],
      rows,
      Infinity,
    ),
    ...(found.others > 0 ? [el("p", "aside", others)] : []),
  ]];
}

/** @param {Letter} letter */
function particulars({ id, input, input_base64: encoded, history }) {
  const attempts = history.map(({ number, worker, ended, outcome, error }) =>
    el("li", "", `${number}. ${moment(ended)} ${worker} ${outcome}${error ? `: ${error}` : ""}`)
  );
  const shown = el("pre", "", shortened(input ?? `base64: ${encoded}`, SHOWN_INPUT) || "(empty)");
  return el("details", "", el("summary", "", id), shown, el("ol", "aside", ...attempts));
}

/**
 * @param {string} pool
 * @param {Filter} filter
 * @returns {Promise<[number, Node[]]>}
 */
async function withError(pool, filter) {
  /** @type {{ total: number, letters: Letter[], next_offset: number | null }} */
  const found = await call("GET", ["pools", pool, "dead-letters"], { ...filter, limit: `${PAGE}` });
  const rows = found.letters.map((letter) => [
    [particulars(letter)],
    [letter.domain ? link(domainUrl(pool, letter.domain), letter.domain) : "–"],
    [number(letter.attempts)],
    [moment(letter.closed)],
    [buttons(pool, { id: letter.id, uid: letter.uid })],
  ]);
  const later = deadLettersUrl(pool, { ...filter, offset: `${found.next_offset}` });
  return [found.total, [
    el("pre", "", filter.error || "(no error)"),
    ...table(
      [["Task", "label"], ["Domain", "label"], ["Attempts", "figure wide"], [
        "Ended",
        "figure wide",
      ], ["", "acts"]],
      rows,
      Infinity,
    ),
    ...(found.next_offset === null ? [] : [el("p", "aside", link(later, "Later letters"))]),
  ]];
}

/**
 * @param {string} pool
 * @param {Filter} filter
 * @returns {import("./api.d.ts").View}
 */
export function deadLettersView(pool, filter) {
  const { domain, error } = filter;
  const isGrouped = typeof error !== "string";
  const only = input("Only this domain", { value: domain ?? "" });
  only.required = false;
  const narrow = form([only], "Filter", () => {
    location.hash = deadLettersUrl(pool, { domain: only.value || null, error });
  });
  const trail = [
    link(`#${pool}`, pool),
    el("span", "", "/"),
    isGrouped ? "Dead letters" : link(deadLettersUrl(pool, { domain }), "Dead letters"),
  ];
  const [all, body] = [el("div", ""), el("div", "", el("p", "aside", "Reading the letters…"))];
  const load = async () => {
    try {
      const [total, parts] = await (isGrouped ? byError : withError)(pool, filter);
      const title = counted(total, "dead letter");
      all.replaceChildren(...(total > 0 ? [buttons(pool, { domain, error }, " all")] : []));
      body.replaceChildren(
        total > 0
          ? card(title, isGrouped ? "by error" : "with this error, oldest first", ...parts)
          : el("section", "card empty", el("h2", "", "No dead letters")),
      );
    } catch (refusal) {
      body.replaceChildren(el("section", "card empty", el("p", "", reasonOf(refusal))));
    }
  };
  const tools = el("div", "row", narrow, button("Refresh", load), all);
  const element = el("div", "pool", el("div", "toolbar", el("h2", "trail", ...trail), tools), body);
  return { title: `Dead letters · ${pool}`, element, load };
}
