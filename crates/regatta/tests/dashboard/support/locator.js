// A part of the page, named by roles. Each method waits until what it says is so.

import { until } from "./wait.js";

/** @typedef {import("./in-page.js").Step} Step */
/** @typedef {ReturnType<typeof import("./in-page.js").inspector>} Inspector */
/** @typedef {ReturnType<Inspector["describe"]>[number]} Seen */

const MAX_TAB_STOPS = 100;

/** @param {string} text @param {string | RegExp} part */
const has = (text, part) => (typeof part === "string" ? text.includes(part) : part.test(text));

export class Locator {
  /** @param {import("puppeteer-core").Page} page @param {Step[]} path */
  constructor(page, path = []) {
    this.page = page;
    this.path = path;
  }

  toString() {
    return this.path.map((step) => Object.values(step).filter(Boolean).join(" ")).join(" > ") || "the page";
  }

  /** What is inside with this role and name. @param {string} role @param {string | RegExp} [name] */
  get(role, name) {
    const step = name instanceof RegExp ? { role, pattern: name.source } : { role, name };
    return new Locator(this.page, [...this.path, step]);
  }

  /** Only those with this text, or that are selected. @param {Pick<Step, "text" | "selected">} filter */
  where(filter) {
    const last = this.path.length - 1;
    return new Locator(this.page, this.path.map((step, index) => (index === last ? { ...step, ...filter } : step)));
  }

  /** As they are now. @param {string[]} texts @returns {Promise<Seen[]>} */
  async look(texts = []) {
    // One string, since Firefox takes long over each value of a result.
    const script = `JSON.stringify(inspector.describe(${JSON.stringify(this.path)}, ${JSON.stringify(texts)}))`;
    return JSON.parse(String(await this.page.evaluate(script)));
  }

  /** @param {string} what @param {(all: Seen[]) => unknown} accepts @param {string[]} [texts] */
  all(what, accepts, texts) {
    return until(`${this} ${what}`, () => this.look(texts), accepts);
  }

  /** There is just one, and it passes. @param {string} what @param {(it: Seen) => unknown} accepts @param {string[]} [texts] */
  async one(what, accepts, texts) {
    const [it] = await this.all(what, (all) => all.length === 1 && accepts(all[0]), texts);
    return it;
  }

  /** Gives its text. @param {(string | RegExp)[]} parts */
  async shows(...parts) {
    return (await this.one(`shows ${parts.join(" and ")}`, ({ text }) => parts.every((part) => has(text, part)))).text;
  }

  /** @param {string | RegExp} part */
  async lacks(part) {
    await this.one(`lacks ${part}`, ({ text }) => !has(text, part));
  }

  /** There is one for each part, in this order. @param {(string | RegExp)[]} parts */
  async are(parts) {
    const isEach = (/** @type {Seen[]} */ all) => all.every(({ text }, index) => has(text, parts[index]));
    await this.all(`are [${parts.join(", ")}]`, (all) => all.length === parts.length && isEach(all));
  }

  async isAbsent() {
    await this.are([]);
  }

  /** @param {string} name @param {string} value */
  async has(name, value) {
    await this.one(`has ${name}=${value}`, ({ attributes }) => attributes[name] === value);
  }

  async hasFocus() {
    await this.one("has the focus", (it) => it.hasFocus);
  }

  /** With no scrolling, and with each letter of these texts. @param {string[]} texts */
  async isInSight(...texts) {
    await this.one(`is in sight with [${texts}]`, (it) => it.isInSight && it.unreadable.length === 0, texts);
  }

  /** The same, once the reader has scrolled to it. @param {string[]} texts */
  async canBeRead(...texts) {
    await this.shows(...texts);
    const scroll = `inspector.find(${JSON.stringify(this.path)})[0]?.scrollIntoView({ block: "center" })`;
    const look = () => this.page.evaluate(scroll).then(() => this.look(texts));
    await until(`${this} can be read with [${texts}]`, look, ([it]) => it?.isInSight && it.unreadable.length === 0);
  }

  /** Scrolls to it, and gives its place on the screen. */
  async middle() {
    await this.canBeRead();
    const box = `inspector.find(${JSON.stringify(this.path)})[0].getBoundingClientRect().toJSON()`;
    const { x, y, width, height } = /** @type {DOMRect} */ (await this.page.evaluate(box));
    return { x: Math.round(x + width / 2), y: Math.round(y + height / 2) };
  }

  async click() {
    const { x, y } = await this.middle();
    await this.page.mouse.click(x, y);
  }

  /**
   * Moves the focus to it with Tab or Shift+Tab, which must bring it into sight.
   * @param {Locator} face What is drawn in its place, if it is hidden itself.
   */
  async reach(face = this) {
    const { keyboard } = this.page;
    for (let presses = 0; presses < MAX_TAB_STOPS; presses++) {
      const { hasFocus, isBeforeFocus } = await this.one("is there", () => true);
      if (hasFocus) return presses > 0 ? face.isInSight() : undefined;
      if (isBeforeFocus) await keyboard.down("Shift");
      await keyboard.press("Tab");
      if (isBeforeFocus) await keyboard.up("Shift");
    }
    throw new Error(`Tab does not reach ${this}`);
  }

  /** Reaches it and presses a key, once it is enabled. @param {import("puppeteer-core").KeyInput} key */
  async press(key = "Enter") {
    await this.reach();
    await this.one("is enabled", ({ attributes }) => attributes["aria-disabled"] !== "true");
    await this.page.keyboard.press(key);
  }

  /** Reaches it, and types over what it holds. @param {string} text */
  async fill(text) {
    const { keyboard } = this.page;
    await this.reach();
    await keyboard.down("Control");
    await keyboard.press("a");
    await keyboard.up("Control");
    await (text ? keyboard.type(text) : keyboard.press("Backspace"));
  }
}
