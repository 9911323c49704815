// The only way in which the page is built. Strings become text nodes, so no name is ever markup.

/** @typedef {Node | string | null} Child */

/**
 * @param {string} tag
 * @param {string} className
 * @param {Child[]} children
 */
export function el(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children.flatMap((child) => child ?? []));
  return element;
}

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 */
export function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Leaves unchanged content alone, so that it keeps its focus and selection.
 * @param {string} id
 * @param {Node[]} children
 */
export function show(id, children) {
  const parent = byId(id);
  const present = parent.childNodes;
  if (present.length !== children.length) {
    parent.replaceChildren(...children);
    return;
  }
  children.forEach((child, index) => {
    if (!child.isEqualNode(present[index])) present[index].replaceWith(child);
  });
}

/**
 * Sets what stands between backticks as code.
 * @param {string} text
 */
export function prose(text) {
  return text.split("`").map((part, index) => (index % 2 === 1 ? el("code", "", part) : part));
}

/** @param {number} fraction */
export function bar(fraction) {
  const fill = el("span", "");
  fill.style.width = `${(Math.min(fraction, 1) * 100).toFixed(1)}%`;
  return el("span", "bar", fill);
}
