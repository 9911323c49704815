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
 * @param {string} id
 * @param {Node[]} children
 */
export function show(id, children) {
  showIn(byId(id), children);
}

/**
 * Leaves unchanged content alone, so that it keeps its focus and selection.
 * @param {HTMLElement} parent
 * @param {Node[]} children
 */
export function showIn(parent, children) {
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
 * Sets what stands between backticks as code, unless a domain's name may have brought some in.
 * @param {string} text
 * @param {{ domain: string }[]} domains
 */
export function prose(text, domains) {
  if (domains.some(({ domain }) => domain.includes("`"))) return [text];
  return text.split("`").map((part, index) => (index % 2 === 1 ? el("code", "", part) : part));
}

/** @param {number} fraction */
export function bar(fraction) {
  const fill = el("span", "");
  fill.style.width = `${(Math.min(fraction, 1) * 100).toFixed(1)}%`;
  return el("span", "bar", fill);
}

/**
 * @param {string[]} texts
 * @param {{ domain: string }[]} domains
 */
export function sentences(texts, domains) {
  return texts.map((text) => el("li", "", ...prose(text, domains)));
}

/**
 * @param {string} fragment
 * @param {string} text
 */
export function link(fragment, text, className = "") {
  const anchor = el("a", className, text);
  anchor.setAttribute("href", fragment);
  return anchor;
}

/**
 * @param {string} title
 * @param {string} aside
 * @param {Child[]} children
 */
export function card(title, aside, ...children) {
  return el("section", "card", el("h2", "", title, el("small", "", aside)), ...children);
}

/**
 * @param {string} name
 * @param {string} figure
 * @param {string} detail
 */
export function tile(name, figure, detail) {
  return el(
    "div",
    "tile",
    el("small", "", name),
    el("strong", "", figure),
    el("small", "", detail),
  );
}
