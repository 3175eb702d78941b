// Runs the checks against a `regatta up`, or against the cluster that `cargo xtask e2e` names.
//
//   node run.js [--all] [WORD...]
//
// A cell is a browser and a width. Each check runs in one, or with `--all` in all four. Words pick checks by name.

import assert from "node:assert/strict";
import { after, before, describe, it } from "node:test";
import { parseArgs } from "node:util";
import accounts from "./checks/accounts.js";
import actions from "./checks/actions.js";
import capacity from "./checks/capacity.js";
import fleets from "./checks/fleets.js";
import outages from "./checks/outages.js";
import servers from "./checks/servers.js";
import { ENGINES, launch } from "./support/browsers.js";
import { Daemon } from "./support/daemon.js";
import { DESKTOP, PHONE, Tab } from "./support/tab.js";
import { CLUSTER, World } from "./support/world.js";

/** @typedef {import("./support/check.js").Check} Check */

const { values, positionals: words } = parseArgs({ options: { all: { type: "boolean" } }, allowPositionals: true });
const checks = Object.entries({ fleets, servers, actions, capacity, outages, accounts })
  .flatMap(([file, checks]) => checks.map((check) => ({ ...check, name: `${file}: ${check.name}` })))
  .filter(({ only }) => only !== (CLUSTER ? "machine" : "cluster"));

const CELLS = [DESKTOP, PHONE].flatMap((width) => ENGINES.map((engine) => ({ engine, width })));

/** By its place among all, so that a check that has failed gets the same cell when it is run alone. @param {Check} check */
function cellOf(check) {
  const dealt = CELLS[checks.indexOf(check) % CELLS.length];
  return CELLS.find(({ engine, width }) => engine === dealt.engine && width === (check.width ?? dealt.width));
}

const picked = checks.filter(({ name }) => words.length === 0 || words.some((word) => name.includes(word)));
assert(picked.length > 0, `no check's name contains ${words.join(" or ")}`);

/** @param {Check} check @param {Tab} tab @param {Daemon} [daemon] */
async function perform(check, tab, daemon) {
  const world = await World.create(daemon?.kubeconfig ?? String(CLUSTER));
  try {
    await check.run({ tab, world }, /** @type {Daemon} */ (daemon));
    assert.deepEqual(tab.faults, []);
  } catch (error) {
    await tab.screenshot(`failed-${check.name.replace(/\W+/g, "-").slice(0, 40)}`);
    const text = await tab.page.evaluate(() => `${location.hash}\n${document.body.innerText.slice(0, 2000)}`);
    console.error(`--- ${check.name}: the page ---\n${[...tab.faults, text.replace(/\s*\n\s*/g, " | ")].join("\n")}`);
    throw error;
  } finally {
    await tab.page.close();
    await daemon?.recover();
    await world.end();
  }
}

// Each cell has a browser, and a daemon of its own to freeze, so they run side by side. A cluster's nodes are shared.
describe("the dashboard", { concurrency: !CLUSTER }, () => {
  for (const cell of CELLS) {
    const share = picked.filter((check) => values.all || cellOf(check) === cell);
    if (share.length === 0) continue;
    describe(`${cell.engine} at ${cell.width} px`, { concurrency: false }, () => {
      const daemon = CLUSTER ? undefined : new Daemon();
      /** @type {import("puppeteer-core").Browser} */
      let browser;
      before(() => Promise.all([launch(cell.engine).then((launched) => (browser = launched)), daemon?.start()]));
      after(() => Promise.all([browser?.close(), daemon?.stop()]));
      for (const check of share) it(check.name, async () => perform(check, await Tab.open(browser, cell), daemon));
    });
  }
});
