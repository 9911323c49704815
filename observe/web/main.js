// Polls the API and shows the chosen pool. The address's fragment names it.

import { charts } from "./charts.js";
import { byId, el, prose, show } from "./dom.js";
import { counted } from "./format.js";
import { remember, samplesOf } from "./history.js";
import { pipeline, verdict, VERDICTS } from "./pipeline.js";
import { domains, workers } from "./tables.js";

/** @typedef {import("./api.d.ts").Overview} Overview */
/** @typedef {import("./api.d.ts").Pool} Pool */

const POLL_MS = 1000;
const TIMEOUT_MS = 10000;

/** @type {Overview} */
let overview = { pools: [], clients: [], dispatchers: [], problems: [] };
/** With none named, the page opens on the pool with the largest backlog, and stays there. */
let opening = "";

/** @returns {Pool | undefined} */
function chosenPool() {
  const named = (/** @type {string} */ name) => overview.pools.find(({ pool }) => pool === name);
  if (!named(opening)) {
    const byBacklog = [...overview.pools].sort((a, b) =>
      b.waiting + b.unread - a.waiting - a.unread
    );
    opening = byBacklog[0]?.pool ?? "";
  }
  return named(location.hash.slice(1)) ?? named(opening);
}

/**
 * @param {Pool} pool
 * @param {boolean} isChosen
 */
function poolLink({ pool, bottleneck }, isChosen) {
  const link = el("a", VERDICTS[bottleneck].mood, el("span", "dot"), pool);
  link.setAttribute("href", `#${pool}`);
  link.title = VERDICTS[bottleneck].headline;
  if (isChosen) link.setAttribute("aria-current", "page");
  return link;
}

/** @param {string[]} sentences */
function items(sentences) {
  return sentences.map((sentence) => el("li", "", ...prose(sentence)));
}

function render() {
  const pool = chosenPool();
  show("pools", overview.pools.map((each) => poolLink(each, each === pool)));
  show("problems", items(overview.problems));
  byId("empty").hidden = pool !== undefined;
  byId("pool").hidden = pool === undefined;
  if (pool === undefined) return;

  const samples = samplesOf(pool);
  document.title = `${pool.pool} · tds`;
  show("verdict", verdict(pool));
  show("pipeline", pipeline(pool, samples[samples.length - 1].figures));
  show("notes", items(pool.notes));
  show("charts", charts(samples));
  show("domains", domains(pool));
  show("workers", workers(pool));
}

/**
 * @param {"good" | "bad"} mood
 * @param {string} text
 */
function showLink(mood, text) {
  byId("link").className = `link ${mood}`;
  show("link", [el("span", "dot"), el("span", "", text)]);
  document.body.classList.toggle("stale", mood === "bad");
}

/** @returns {Promise<Overview | null>} */
async function fetchOverview() {
  try {
    const response = await fetch("api/pools", { signal: AbortSignal.timeout(TIMEOUT_MS) });
    return response.ok ? await response.json() : null;
  } catch {
    return null;
  }
}

async function poll() {
  const fresh = await fetchOverview();
  setTimeout(poll, POLL_MS);
  if (fresh === null) {
    showLink("bad", "No answer from the dispatcher");
    return;
  }
  overview = fresh;
  remember(overview, Date.now());
  showLink("good", `Live, ${counted(overview.dispatchers.length, "dispatcher")}`);
  render();
}

addEventListener("hashchange", render);
poll();
