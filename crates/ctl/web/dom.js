// Builds elements. Strings only ever become text nodes, so no label or log line can be markup.

/** @typedef {Node | string} Child */

/** @type {State[]} */
export const STATES = ["allocated", "reserved", "ready", "starting"];

/**
 * @param {string} id
 * @returns {HTMLElement}
 */
export function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

/** @type {(tag: string, className: string, ...children: Child[]) => HTMLElement} */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/**
 * Leaves what has not changed alone, so that a selection of text survives.
 * @type {(parent: HTMLElement, ...children: Child[]) => void}
 */
export function fill(parent, ...children) {
  const nodes = children.map((child) => (typeof child === "string" ? new Text(child) : child));
  const old = parent.childNodes;
  if (nodes.length !== old.length || nodes.some((node, place) => !node.isEqualNode(old[place]))) {
    parent.replaceChildren(...nodes);
  }
}

/** @type {(standing: Standing) => HTMLElement} */
export const badge = ({ word, tone }) => element("span", `badge ${word === "Allocated" ? "in-use" : tone}`, word);

/** @type {(parts: [className: string, size: number][], whole: number) => HTMLElement} */
export function bar(parts, whole) {
  const pieces = parts.map(([className, size]) => {
    const piece = element("span", className);
    piece.style.width = `${(100 * size) / Math.max(whole, 1)}%`;
    return piece;
  });
  return element("span", "bar", ...pieces);
}

/** @type {(target: HTMLElement, standing: Standing | undefined) => void} */
export function showCause(target, standing) {
  target.hidden = standing?.tone !== "bad" || !standing.message;
  fill(target, standing?.message ?? "");
}

/** @type {(seconds: number) => string} */
export const clock = (seconds) => new Date(seconds * 1000).toLocaleTimeString([], { hour12: false });

/** @type {(count: number) => string} */
export const number = (count) => count.toLocaleString("en");

/** @type {(happening: Happening) => HTMLElement} */
export const eventLine = ({ at, isWarning, message }) =>
  element("li", isWarning ? "bad" : "", element("time", "", clock(at)), message);
