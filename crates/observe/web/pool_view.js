// One pool: its bottleneck, charts, domains and workers, and for a signed-in user its actions.

import { backlogButtons } from "./backlog.js";
import { charts } from "./charts.js";
import { form, input } from "./controls.js";
import { byId, el, link, sentences, show } from "./dom.js";
import { counted } from "./format.js";
import { samplesOf } from "./history.js";
import { pipeline, verdict } from "./pipeline.js";
import { deadLettersUrl, domainUrl, taskUrl } from "./routes.js";
import { user } from "./session.js";
import { domains, workers } from "./tables.js";

/** @param {import("./api.d.ts").Pool} pool */
function showTools({ pool, paused, held_secs: heldFor, dead_letters: letters }) {
  const [name, id] = [input("Domain"), input("Task id, or none")];
  id.required = false;
  const open = form([name, id], "Open", () => {
    location.hash = id.value ? taskUrl(pool, name.value, id.value) : domainUrl(pool, name.value);
  });
  open.title = `Open a domain or a task of ${pool}`;
  show("pool-links", [link(deadLettersUrl(pool), counted(letters, "dead letter"), "button"), open]);
  show("pool-buttons", backlogButtons(pool, null, { paused, held: Boolean(heldFor) }));
  show("pool-name", [el("span", "", pool)]);
}

/** @param {import("./api.d.ts").Pool} pool */
export function showPool(pool) {
  const samples = samplesOf(pool);
  const isSignedIn = user() !== null;
  byId("pool-tools").hidden = !isSignedIn;
  if (isSignedIn) showTools(pool);
  show("verdict", verdict(pool));
  show("pipeline", pipeline(pool, samples[samples.length - 1].figures));
  show("notes", sentences(pool.notes, pool.domains));
  show("charts", charts(samples));
  show("domains", domains(pool, isSignedIn));
  show("workers", workers(pool));
}
