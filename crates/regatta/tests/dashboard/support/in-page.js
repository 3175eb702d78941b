// Runs in the page, so it imports nothing. It finds elements as a screen reader does, and says what can be seen of them.

/**
 * An element's role, its accessible name or a pattern for that, and a text that it has.
 * @typedef {{role: string, name?: string, pattern?: string, text?: string, selected?: boolean}} Step
 */

export function inspector() {
  /** @param {Step[]} path Each step looks inside what the one before has found. @returns {HTMLElement[]} */
  function find(path) {
    /** @type {typeof import("@testing-library/dom")} */
    const { queryAllByRole } = /** @type {any} */ (window).TestingLibraryDom;
    let found = document.body ? [document.body] : [];
    for (const { role, name, pattern, text, selected } of path) {
      const options = { name: pattern ? new RegExp(pattern) : name, selected, hidden: true };
      found = found.flatMap((parent) => queryAllByRole(parent, role, options));
      found = found.filter((it) => it.checkVisibility() && (!text || textOf(it).includes(text)));
    }
    return found;
  }

  /** @param {HTMLElement} element */
  function textOf(element) {
    return (element.innerText ?? element.textContent).replace(/\s+/g, " ").trim();
  }

  /** Whether that point shows the element: it is on the screen, and nothing clips or covers it. */
  const showsAt = (/** @type {Element} */ element, /** @type {number} */ x, /** @type {number} */ y) =>
    element.contains(document.elementFromPoint(x, y));

  /** Whether some of it can be seen. @param {Element} element */
  function isInSight(element) {
    return [...element.getClientRects()].some(({ left, right, top, bottom }) => {
      const middle = (Math.max(top, 0) + Math.min(bottom, innerHeight)) / 2;
      return showsAt(element, (left + right) / 2, middle);
    });
  }

  /** Where the last occurrence of the text is. @param {Element} element @param {string} text */
  function rangeOf(element, text) {
    const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
    const nodes = [];
    while (walker.nextNode()) nodes.push(/** @type {Text} */ (walker.currentNode));
    const start = nodes.map((node) => node.data).join("").lastIndexOf(text);
    if (start < 0) return undefined;
    const [range, end] = [new Range(), start + text.length];
    let offset = 0;
    for (const node of nodes) {
      if (offset <= start && start < offset + node.length) range.setStart(node, start - offset);
      if (offset < end && end <= offset + node.length) range.setEnd(node, end - offset);
      offset += node.length;
    }
    return range;
  }

  /** Whether each letter of the text can be seen. @param {Element} element @param {string} text */
  function canRead(element, text) {
    const range = rangeOf(element, text);
    const shared = range?.commonAncestorContainer;
    const holder = shared instanceof Element ? shared : shared?.parentElement;
    if (!range || !holder) return false;
    const lines = [...range.getClientRects()].filter(({ width }) => width > 2);
    const isWhole = (/** @type {DOMRect} */ { left, right, top, bottom }) =>
      [left + 1, right - 1].every((x) => showsAt(holder, x, (top + bottom) / 2));
    return lines.length > 0 && lines.every(isWhole);
  }

  /** @param {Step[]} path @param {string[]} texts Those to try to read. */
  function describe(path, texts) {
    return find(path).map((element) => {
      const focused = document.activeElement ?? document.body;
      return {
        text: textOf(element),
        attributes: Object.fromEntries([...element.attributes].map(({ name, value }) => [name, value])),
        hasFocus: element.contains(focused),
        isBeforeFocus: Boolean(element.compareDocumentPosition(focused) & Node.DOCUMENT_POSITION_FOLLOWING),
        isInSight: isInSight(element),
        unreadable: texts.filter((text) => !canRead(element, text)),
      };
    });
  }

  return { find, describe };
}
