// The dashboard with 10,000 servers in 100 Fleets, in real browsers. It prints its figures as one JSON object.

import { ENGINES, launch } from "../crates/regatta/tests/dashboard/support/browsers.js";
import { Daemon } from "../crates/regatta/tests/dashboard/support/daemon.js";
import { TIMEOUT, until } from "../crates/regatta/tests/dashboard/support/wait.js";
import { World, fleetWithoutGames } from "../crates/regatta/tests/dashboard/support/world.js";

/** @typedef {import("../crates/regatta/tests/dashboard/support/browsers.js").Browser} Browser */
/** @typedef {import("../crates/regatta/tests/dashboard/support/browsers.js").Page} Page */
/** What the page shows once it is right: a text, and so many elements. @typedef {{text: string, rows: string, count: number}} Goal */

const FLEETS = 100;
const REPLICAS = 100;
const SERVERS = FLEETS * REPLICAS;
const MAPS = ["harbour", "reef", "canyon", "glacier"];
const PAGE_SIZE = 100;
const TRIES = 5;
const KEY_INTERVAL = 100;

/** @type {Goal} */
const ALL_FLEETS = { text: "Live", rows: "tbody tr", count: FLEETS };

/** @param {number} live @returns {Goal} */
const found = (live) => ({ text: `${live.toLocaleString("en")} live`, rows: "[role=option]", count: Math.min(live, PAGE_SIZE) });

/** @param {number[]} times */
const median = (times) => times.toSorted((one, other) => one - other)[Math.floor(times.length / 2)];

/** @param {World} world */
async function populate(world) {
  const spec = { counters: { rounds: { count: 3, capacity: 12 } }, lists: { players: { capacity: 8, values: ["ann", "bob"] } } };
  for (let number = 0; number < FLEETS; number++) {
    const name = `arena-${number + 100}`;
    const labels = { map: MAPS[number % MAPS.length], region: `region-${number % 10}` };
    await world.apply(fleetWithoutGames(name, { replicas: REPLICAS, spec, metadata: { labels } }));
    await until(`${name} is Ready`, () => world.get(`fleet ${name}`), ({ status }) => status?.readyReplicas === REPLICAS);
  }
}

/**
 * Runs in the page. Gives the time on the page's clock at which the first frame that meets the goal has been drawn.
 * @param {Goal} goal @param {string} [typed] What the search must hold by then.
 * @returns {Promise<number>}
 */
function drawn({ text, rows, count }, typed) {
  /** @type {() => HTMLInputElement | null} */
  const searchBox = () => document.querySelector("input[type=search]");
  const isMet = () =>
    (typed === undefined || searchBox()?.value === typed) &&
    !document.querySelector("[aria-busy=true]") &&
    document.querySelectorAll(rows).length === count &&
    [...document.querySelectorAll("[role=status], output")].some((status) => status.textContent?.trim().startsWith(text));
  return new Promise((resolve, reject) => {
    setTimeout(() => reject(new Error(`no "${text}" with ${count} rows in: ${document.body.innerText.slice(0, 300)}`)), 60_000);
    // A task that a frame's callback queues runs after that frame is painted.
    const look = () => (isMet() ? setTimeout(() => resolve(performance.now())) : requestAnimationFrame(look));
    requestAnimationFrame(look);
  });
}

/** @template T @param {Browser} browser @param {(page: Page) => Promise<T>} use */
async function inNewTab(browser, use) {
  const page = await browser.newPage();
  page.setDefaultTimeout(TIMEOUT);
  await page.setViewport({ width: 1280, height: 720 });
  return use(page).finally(() => page.close());
}

/** Gives the time from the start of the navigation. @param {Page} page @param {string} address @param {Goal} goal */
async function open(page, address, goal) {
  await page.evaluateOnNewDocument(`window.ready = (${drawn})(${JSON.stringify(goal)})`);
  await page.goto(address);
  return Number(await page.evaluate("ready"));
}

/** Gives the time from the last key. @param {Page} page @param {string} text @param {number} live */
async function search(page, text, live) {
  await page.keyboard.down("Control");
  await page.keyboard.press("a");
  await page.keyboard.up("Control");
  await page.evaluate(`void (window.answered = (${drawn})(${JSON.stringify(found(live))}, ${JSON.stringify(text)}))`);
  await page.keyboard.type(text, { delay: KEY_INTERVAL });
  return Number(await page.evaluate("answered.then((time) => time - lastKey)"));
}

/** @param {Browser} browser @param {World} world */
async function measure(browser, world) {
  const [server] = await world.servers("agones.dev/fleet=arena-177");
  /** @type {[string, number][]} */
  const searches = [
    [server.metadata.name, 1],
    ["arena-142", REPLICAS],
    ["harbour", SERVERS / MAPS.length],
    ["map=reef,region=region-1", SERVERS / 20],
    ["glacier ready", SERVERS / MAPS.length],
    ["arena", SERVERS],
    ["nothing", 0],
  ];
  /** @type {Record<string, number[]>} */
  const times = { start_ms: [], fleets_ms: [], servers_ms: [], search_ms: [] };
  for (let tries = 0; tries < TRIES; tries++) {
    const { address, command } = await inNewTab(browser, async (page) => {
      const start = performance.now();
      const dashboard = await world.dashboard();
      await open(page, dashboard.address, ALL_FLEETS);
      times.start_ms.push(performance.now() - start);
      return dashboard;
    });
    times.fleets_ms.push(await inNewTab(browser, (page) => open(page, address, ALL_FLEETS)));
    await inNewTab(browser, async (page) => {
      times.servers_ms.push(await open(page, `${address}#/servers`, found(SERVERS)));
      await page.evaluate('addEventListener("keydown", (event) => (window.lastKey = event.timeStamp), true)');
      await page.keyboard.press("/");
      for (const [text, live] of searches) times.search_ms.push(await search(page, text, live));
    });
    await command.stop();
  }
  const medians = Object.entries(times).map(([name, all]) => [name, median(all)]);
  return { ...Object.fromEntries(medians), slowest_search_ms: Math.max(...times.search_ms) };
}

const daemon = new Daemon();
await daemon.start();
const world = await World.create(daemon.kubeconfig);
await populate(world);
/** @type {Record<string, object>} */
const figures = {};
for (const engine of ENGINES) {
  const browser = await launch(engine);
  figures[engine] = await measure(browser, world).finally(() => browser.close());
}
await daemon.stop();
console.log(JSON.stringify(figures));
