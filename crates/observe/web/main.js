// Polls the dispatcher, and shows the view that the address names.

import { button, notify, reasonOf } from "./controls.js";
import { deadLettersView } from "./dead_letters_view.js";
import { byId, el, link, sentences, show } from "./dom.js";
import { domainView } from "./domain_view.js";
import { counted } from "./format.js";
import { remember } from "./history.js";
import { VERDICTS } from "./pipeline.js";
import { showPool } from "./pool_view.js";
import { currentRoute } from "./routes.js";
import { call, Refusal, signOut, user } from "./session.js";
import { signInView } from "./sign_in_view.js";
import { taskView } from "./task_view.js";

/** @typedef {import("./api.d.ts").Overview} Overview */
/** @typedef {import("./api.d.ts").Pool} Pool */
/** @typedef {import("./api.d.ts").View} View */

const POLL_MS = 1000;
const VIEW_POLL_MS = 2000;
const TIMEOUT_MS = 10000;
/** @type {Overview} */
const NOTHING = { pools: [], clients: [], dispatchers: [], problems: [] };

let overview = NOTHING;
/** With none named, the page opens on the pool with the largest backlog, and stays there. */
let opening = "";
/** @type {View | null} What is shown in place of a pool. */
let view = null;
/** The API's own port shows nothing without a sign-in. */
let needsSignIn = false;
/** The user may not see the status. The broker logs each refusal, so the page stops asking. */
let isRefused = false;

/** @returns {Pool | undefined} */
function chosenPool() {
  const named = (/** @type {string} */ name) => overview.pools.find(({ pool }) => pool === name);
  if (!named(opening)) {
    const byBacklog = [...overview.pools].sort((a, b) =>
      b.waiting + b.unread - a.waiting - a.unread
    );
    opening = byBacklog[0]?.pool ?? "";
  }
  return named(currentRoute().pool) ?? (view ? undefined : named(opening));
}

/**
 * @param {Pool} pool
 * @param {boolean} isChosen
 */
function poolLink({ pool, bottleneck }, isChosen) {
  const anchor = link(`#${pool}`, pool, VERDICTS[bottleneck].mood);
  anchor.prepend(el("span", "dot"));
  anchor.title = VERDICTS[bottleneck].headline;
  if (isChosen) anchor.setAttribute("aria-current", "page");
  return anchor;
}

function render() {
  const pool = chosenPool();
  show("pools", overview.pools.map((each) => poolLink(each, each === pool)));
  show("problems", sentences(overview.problems, pool?.domains ?? []));
  byId("empty").hidden = view !== null || pool !== undefined || overview.dispatchers.length === 0;
  byId("pool").hidden = view !== null || pool === undefined;
  document.title = [view?.title ?? pool?.pool ?? [], "tds"].flat().join(" · ");
  if (view === null && pool !== undefined) showPool(pool);
}

/** @returns {View | null} */
function chosenView() {
  const route = currentRoute();
  if (user() === null) return route.view !== "pool" || needsSignIn ? signInView() : null;
  if (route.view === "domain") return domainView(route.pool, route.domain);
  if (route.view === "task") return taskView(route);
  if (route.view === "dead-letters") return deadLettersView(route.pool, route.filter);
  if (route.view === "sign-in") location.replace(`#${route.pool}`);
  return null;
}

/** @param {string | null} name */
function account(name) {
  if (name !== null) return [el("span", "label", name), button("Sign out", signOut)];
  return view === null ? [link(`#${currentRoute().pool}/sign-in`, "Sign in", "button")] : [];
}

function open() {
  const name = user();
  if (name === null && needsSignIn) overview = NOTHING;
  isRefused = false;
  view = chosenView();
  show("account", account(name));
  byId("view").replaceChildren(...(view ? [view.element] : []));
  render();
  refresh();
}

function refresh() {
  view?.load?.();
  pollView();
}

async function pollView() {
  const polled = view;
  await Promise.all((polled?.polls ?? []).map((poll) =>
    poll().catch((error) => {
      const isForbidden = error instanceof Refusal && error.status === 403;
      if (polled && isForbidden) polled.polls = polled.polls?.filter((other) => other !== poll);
    })
  ));
}

async function keepPollingView() {
  await pollView();
  setTimeout(keepPollingView, VIEW_POLL_MS);
}

/**
 * @param {"good" | "bad" | ""} mood
 * @param {string} text
 */
function showLink(mood, text) {
  byId("link").className = `link ${mood}`;
  show("link", [el("span", "dot"), el("span", "", text)]);
  document.body.classList.toggle("stale", mood === "bad");
}

/** @returns {Promise<Overview | null>} Null if it is not this user's to see. */
async function fetchOverview() {
  if (!needsSignIn) {
    const response = await fetch("api/pools", { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (response.ok) return response.json();
    if (response.status !== 404) throw new Error(response.statusText);
    needsSignIn = true;
    if (view === null) open();
  }
  if (user() === null || isRefused) return null;
  return call("GET", ["status"]).catch((error) => {
    if (![401, 403].includes(error.status)) throw error;
    isRefused = error.status === 403;
    if (isRefused && view === null) notify("bad", reasonOf(error));
    return null;
  });
}

async function poll() {
  const fresh = await fetchOverview().catch(() => undefined);
  setTimeout(poll, POLL_MS);
  if (fresh === undefined) {
    showLink("bad", "No answer from the dispatcher");
    return;
  }
  overview = fresh ?? NOTHING;
  remember(overview, Date.now());
  if (fresh) showLink("good", `Live, ${counted(fresh.dispatchers.length, "dispatcher")}`);
  else showLink("", isRefused ? "This user may not see the status" : "Signed out");
  render();
}

addEventListener("hashchange", () => {
  notify("good", "");
  open();
});
addEventListener("session", open);
addEventListener("acted", refresh);
open();
poll();
setTimeout(keepPollingView, VIEW_POLL_MS);
