// A list of which only the visible rows exist, and in which the keyboard moves the choice.

import { element, fill } from "./dom.js";

const SPARE_ROWS = 10;

/**
 * A string among the rows is a heading.
 * @template {Named} Item
 */
export class ListBox {
  /** @type {(Item | string)[]} */
  #rows = [];
  #chosen = -1;
  #sheet = element("div", "");
  #box;
  #look;

  /**
   * @param {HTMLElement} box
   * @param {{rowHeight: number, cells: (item: Item) => (Node | string)[], onChoice: () => void}} look
   */
  constructor(box, look) {
    this.#box = box;
    this.#look = look;
    box.role = "listbox";
    box.tabIndex = 0;
    box.append(this.#sheet);
    box.addEventListener("scroll", () => this.#draw());
    box.addEventListener("keydown", (event) => this.#onKey(event));
    // Not `click`: the row may be drawn anew between press and release.
    this.#sheet.addEventListener("pointerdown", (event) => {
      const row = event.target instanceof Element ? event.target.closest("[role=option]") : null;
      if (row instanceof HTMLElement) this.#choose(Number(row.dataset.place));
    });
    new ResizeObserver(() => this.#draw()).observe(box);
  }

  /** @returns {Item | undefined} */
  get chosen() {
    const row = this.#rows[this.#chosen];
    return typeof row === "string" ? undefined : row;
  }

  /**
   * Keeps the choice if its item is still there, and else takes the first.
   * @param {(Item | string)[]} rows
   */
  show(rows) {
    const before = this.chosen;
    this.#rows = rows;
    const kept = rows.findIndex(
      (row) => typeof row !== "string" && row.name === before?.name && row.namespace === before.namespace,
    );
    this.#chosen = kept >= 0 ? kept : this.#nearestItem(0, 1);
    this.#sheet.style.height = `${rows.length * this.#look.rowHeight}px`;
    this.#draw();
    if (kept < 0 && (before || this.chosen)) this.#look.onChoice();
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const page = Math.floor(this.#box.clientHeight / this.#look.rowHeight);
    const all = this.#rows.length;
    const step = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: all, Home: -all }[event.key];
    if (!step) return;
    event.preventDefault();
    const aim = Math.max(0, Math.min(all - 1, this.#chosen + step));
    const onward = this.#nearestItem(aim, Math.sign(step));
    const place = onward >= 0 ? onward : this.#nearestItem(aim, -Math.sign(step));
    if (place < 0) return;
    // With the row above it, which may be its heading.
    const [top, bottom] = [place - 1, place + 1].map((row) => row * this.#look.rowHeight);
    this.#box.scrollTop = Math.min(top, Math.max(this.#box.scrollTop, bottom - this.#box.clientHeight));
    this.#choose(place);
  }

  /** @type {(from: number, direction: number) => number} */
  #nearestItem(from, direction) {
    let place = from;
    while (typeof this.#rows[place] === "string") place += direction;
    return place in this.#rows ? place : -1;
  }

  /** @param {number} place */
  #choose(place) {
    if (place === this.#chosen) return;
    this.#chosen = place;
    this.#draw();
    this.#look.onChoice();
  }

  #draw() {
    const { rowHeight, cells } = this.#look;
    const first = Math.max(0, Math.floor(this.#box.scrollTop / rowHeight) - SPARE_ROWS);
    const count = Math.ceil(this.#box.clientHeight / rowHeight) + 2 * SPARE_ROWS;
    const drawn = this.#rows.slice(first, first + count).map((row, offset) => {
      const place = first + offset;
      const isHeading = typeof row === "string";
      const line = element("div", "row", ...(isHeading ? [row] : cells(row)));
      line.id = `${this.#box.id}-${place}`;
      line.role = isHeading ? "presentation" : "option";
      if (!isHeading) line.ariaSelected = String(place === this.#chosen);
      line.dataset.place = String(place);
      line.style.top = `${place * rowHeight}px`;
      line.style.height = `${rowHeight}px`;
      return line;
    });
    fill(this.#sheet, ...drawn);
    this.#box.setAttribute("aria-activedescendant", `${this.#box.id}-${this.#chosen}`);
  }
}
