// Buttons and forms that act, the question before a harmful action, and the word of how it went.

import { byId, el } from "./dom.js";

/** @typedef {() => Promise<string | void> | void} Action What it returns is shown as a notice. */

/**
 * It stays until the next action or view, or a click on it.
 * @param {"good" | "bad"} mood
 * @param {string} text
 */
export function notify(mood, text) {
  const notice = byId("notice");
  notice.className = `notice ${mood}`;
  notice.textContent = text;
  notice.onclick = () => notice.replaceChildren();
}

/** @param {unknown} error */
export function reasonOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/**
 * @param {HTMLButtonElement} control It is disabled meanwhile, so that one click acts once.
 * @param {Action} action
 */
async function run(control, action) {
  control.disabled = true;
  notify("good", "");
  try {
    const done = await action();
    if (done) {
      notify("good", done);
      dispatchEvent(new Event("acted"));
    }
  } catch (error) {
    notify("bad", reasonOf(error));
  } finally {
    control.disabled = false;
  }
}

/**
 * @param {string} label
 * @param {Action} action
 */
export function button(label, action, className = "") {
  const control = /** @type {HTMLButtonElement} */ (el("button", className, label));
  control.type = "button";
  control.addEventListener("click", () => run(control, action));
  return control;
}

/**
 * @param {string} label
 * @param {Record<string, string>} attributes
 */
export function input(label, attributes = {}) {
  const field = /** @type {HTMLInputElement} */ (el("input", ""));
  const all = { "aria-label": label, placeholder: label, required: "", ...attributes };
  for (const [name, value] of Object.entries(all)) field.setAttribute(name, value);
  return field;
}

/**
 * @param {Node[]} fields
 * @param {string} label
 * @param {Action} action
 */
export function form(fields, label, action) {
  const submit = /** @type {HTMLButtonElement} */ (el("button", "", label));
  const element = el("form", "row", ...fields, submit);
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    run(submit, action);
  });
  return element;
}

/**
 * @param {string} question
 * @param {string} verb
 * @returns {Promise<boolean>}
 */
export function confirmed(question, verb) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("question"));
  const answers = [
    button("Keep them", () => dialog.close()),
    button(verb, () => dialog.close("yes"), "danger"),
  ];
  dialog.replaceChildren(el("p", "", question), el("div", "row", ...answers));
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}
