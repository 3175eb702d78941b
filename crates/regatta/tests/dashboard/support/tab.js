// The dashboard in a browser's tab, on a screen of one width.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { prefer } from "./browsers.js";
import { inspector } from "./in-page.js";
import { Locator } from "./locator.js";
import { TIMEOUT, until } from "./wait.js";

/** @typedef {{engine: import("./browsers.js").Engine, width: number}} Cell */

export const PHONE = 390;
export const DESKTOP = 1280;
const HEIGHT = 720;

const source = (/** @type {string} */ file) => readFileSync(createRequire(import.meta.url).resolve(file), "utf8");
const AXE = source("axe-core/axe.min.js");
const TESTING_LIBRARY = source("@testing-library/dom/dist/@testing-library/dom.umd.min.js");

export class Tab extends Locator {
  /** What the page has thrown. @type {string[]} */
  faults = [];
  banner = this.get("banner");
  connection = this.get("status", "Connection");
  problem = this.get("alert", "Connection problem");
  outcome = this.get("status", "Outcome");
  needs = this.get("navigation", "Needs you");
  search = this.get("searchbox", "Search servers");
  matches = this.get("status", "Matches");
  list = this.get("listbox", "Servers");
  options = this.list.get("option");
  selected = this.options.where({ selected: true });
  server = this.get("region", "Server");
  log = this.server.get("log", "Log");

  /** @param {import("puppeteer-core").Page} page @param {Cell} cell */
  constructor(page, cell) {
    super(page);
    this.cell = cell;
  }

  /** @param {import("puppeteer-core").Browser} browser @param {Cell} cell */
  static async open(browser, cell) {
    const page = await browser.newPage();
    const tab = new Tab(page, cell);
    page.setDefaultTimeout(TIMEOUT);
    page.on("pageerror", (error) => tab.faults.push(String(error)));
    await page.setViewport({ width: cell.width, height: HEIGHT, hasTouch: cell.engine === "chromium" });
    await page.evaluateOnNewDocument(`${TESTING_LIBRARY}\n;window.inspector = (${inspector})();`);
    return tab;
  }

  /** Opens an address, and waits until the page is live. @param {string} address */
  async visit(address, hash = "") {
    await this.page.goto(address + hash);
    await this.connection.shows("Live");
  }

  async reload() {
    await this.page.reload();
    await this.connection.shows("Live");
  }

  /** As the browser's bar has it. */
  address() {
    return this.page.evaluate(() => location.href);
  }

  /** @param {string} title */
  async isTitled(title) {
    await until(`the tab's title is ${title}`, () => this.page.title(), (found) => found === title);
  }

  /** @param {import("puppeteer-core").KeyInput[]} keys */
  async keys(...keys) {
    for (const key of keys) await this.page.keyboard.press(key);
  }

  /** @param {"Fleets" | "Servers" | "Capacity"} view */
  async goTo(view) {
    await this.get("navigation", "Views").get("link", view).press();
  }

  /** @param {string} fleet */
  actions(fleet) {
    return this.get("group", `Actions for ${fleet}`).get("button");
  }

  /** Presses a Fleet's button, and gives the dialog that it opens. @param {string} fleet @param {string} button */
  async ask(fleet, button) {
    await this.get("group", `Actions for ${fleet}`).get("button", button).press();
    const dialog = this.get("dialog", new RegExp(` ${fleet}\\b`));
    await dialog.hasFocus();
    return dialog;
  }

  /** @param {string} fleet @param {number} replicas */
  async scale(fleet, replicas) {
    const dialog = await this.ask(fleet, "Scale");
    await dialog.get("spinbutton", "Servers").fill(String(replicas));
    await dialog.get("button", "Scale").press();
    await this.outcome.shows(`to ${replicas}`);
  }

  /** Drags a finger up from the middle of a part. @param {Locator} part */
  async swipe(part) {
    const { x, y } = await part.middle();
    const finger = await this.page.touchscreen.touchStart(x, y);
    for (const distance of [30, 60, 90, 120]) await finger.move(x, Math.max(y - distance, 0));
    await finger.end();
  }

  /**
   * Checks the page as it is: nothing scrolls sideways, and axe finds nothing serious, by day or by night.
   * @param {string} name For the pictures.
   */
  async audit(name) {
    const overflow = await this.page.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth");
    assert.equal(overflow, 0, `${name} scrolls sideways`);
    if (!(await this.page.evaluate("'axe' in window"))) await this.page.evaluate(`${AXE};0`);

    const backgrounds = new Set();
    for (const theme of /** @type {const} */ (["dark", "light"])) {
      await prefer(this.cell.engine, this.page, theme);
      const isApplied = `matchMedia("(prefers-color-scheme: ${theme})").matches`;
      await until(`the theme is ${theme}`, () => this.page.evaluate(isApplied));
      await this.screenshot(`${name}-${theme}`);
      // Only colours differ between the themes.
      const rules = theme === "dark" ? ["color-contrast", "link-in-text-block"] : undefined;
      assert.deepEqual(await this.page.evaluate(seriousViolations, rules), [], `${name}, ${theme}`);
      backgrounds.add(await this.page.evaluate(() => getComputedStyle(document.body).backgroundColor));
    }
    assert.equal(backgrounds.size, 2, "the page does not follow the theme");
  }

  /** Saves a picture, if `REGATTA_SCREENSHOTS` names a folder. @param {string} name */
  async screenshot(name) {
    const folder = process.env.REGATTA_SCREENSHOTS;
    if (folder) await this.page.screenshot({ path: `${join(folder, name)}-${this.cell.engine}-${this.cell.width}.png` });
  }
}

/** Runs in the page. @param {string[]} [runOnly] */
async function seriousViolations(runOnly) {
  /** @type {typeof import("axe-core")} */
  const axe = /** @type {any} */ (window).axe;
  const { violations } = await axe.run(document, { ...(runOnly && { runOnly }), resultTypes: ["violations"] });
  return violations
    .filter(({ impact }) => impact === "serious" || impact === "critical")
    .flatMap(({ id, nodes }) => nodes.slice(0, 3).map((node) => `${id}: ${node.html.slice(0, 200)}: ${node.failureSummary}`));
}
