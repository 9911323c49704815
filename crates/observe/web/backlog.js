// Pausing, resuming and purging a pool, or one domain in it.

import { button, confirmed } from "./controls.js";
import { counted } from "./format.js";
import { call } from "./session.js";

/**
 * @param {string} pool
 * @param {string | null} domain
 * @param {{ paused: boolean, held: boolean }} state A resume also lifts holds.
 */
export function backlogButtons(pool, domain, { paused, held }) {
  const scope = domain === null ? `the pool ${pool}` : `${domain} in ${pool}`;
  /**
   * @param {string} command
   * @param {string} done
   */
  const carryOut = async (command, done) => {
    const { tasks } = await call("POST", ["pools", pool, command], { domain });
    return `${done} ${scope}, with ${counted(tasks, "task")} waiting or delayed.`;
  };
  const purge = async () => {
    const question = `Cancel every waiting and delayed task of ${scope}? They become dead letters.`;
    if (await confirmed(question, "Purge them")) return carryOut("purge", "Purged");
  };
  const buttons = [
    ...(paused ? [] : [button("Pause", () => carryOut("pause", "Paused"))]),
    ...(paused || held ? [button("Resume", () => carryOut("resume", "Resumed"))] : []),
    button("Purge", purge, "danger"),
  ];
  // Without this, a button for another pool would count as unchanged, and stay.
  for (const each of buttons) each.title = `${each.textContent} ${scope}`;
  return buttons;
}
