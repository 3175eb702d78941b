// Finding a server, live or ended, and reading its page.

import assert from "node:assert/strict";
import { DESKTOP, PHONE } from "../support/tab.js";
import { BINARY } from "../support/terminal.js";
import { fleet, fleetWithoutGames, tell } from "../support/world.js";

const MARKUP = "<img src=x onerror=alert(1)>";

/** @type {import("../support/check.js").Check[]} */
export default [
  {
    name: "a selected server that crashes or hangs stays, with its cause and its log",
    async run({ tab, world }) {
      // A hang takes a whole period to show, and a shorter one would end healthy games on a busy machine.
      const health = { periodSeconds: 2, failureThreshold: 2 };
      await world.apply(fleet("crashes"), fleet("hangs", { spec: { health } }));
      await tab.visit((await world.dashboard()).address, "#/servers");

      const names = [];
      for (const [name, packet, cause] of [["crashes", "CRASH", "exited with code 1"], ["hangs", "HANG", "health"]]) {
        const server = await world.allocate({ "agones.dev/fleet": name });
        names.unshift(server.metadata.name);
        await tab.search.fill(server.metadata.name);
        await tab.keys("Enter");
        await tab.log.shows("state: Allocated");
        // A search that it will no longer match.
        await tab.search.fill("allocated");
        await tab.matches.shows("1 live");
        await tell(server, packet);

        // Once the Fleet has replaced it, only its record is left.
        await world.settles(name, 1);
        await tab.selected.shows(server.metadata.name, new RegExp(cause, "i"));
        await tab.server.shows(server.metadata.name, new RegExp(cause, "i"));
        await tab.log.shows(`says "${packet}"`);
      }
      await tab.search.fill("");
      await tab.matches.shows("2 live, 2 ended");
      await tab.audit("ended");

      await tab.get("radiogroup", "Show").get("radio", "All").press("ArrowRight");
      // Of those that have ended, only the selected one stays.
      await tab.options.are([/^crashes-.*Ready/, /^hangs-.*Ready/, names[0]]);
      await tab.keys("ArrowRight");
      await tab.options.are(names);
      await tab.search.fill("exited");
      await tab.options.are([names[1]]);
      await tab.keys("Enter");
      await tab.server.shows(names[1]);
      await tab.reload();
      await tab.log.shows("a player asked for a crash");
    },
  },
  {
    name: "a label or its value finds what get servers -l does, and Enter or Down picks the first",
    async run({ tab, world }) {
      const labelled = (/** @type {string} */ name, /** @type {object} */ labels) =>
        world.ready(fleet(name, { replicas: 2, metadata: { labels } }));
      const [[tagged]] = await Promise.all([labelled("arena", { map: "harbour" }), labelled("lobby", { map: "reef" })]);
      await tab.visit((await world.dashboard()).address);
      await tab.keys("/");
      await tab.search.hasFocus();
      await tab.matches.shows("4 live");
      await tell(tagged, "LABEL match m-1729");
      await tab.search.fill("m-1729");
      await tab.options.are([tagged.metadata.name]);

      for (const [typed, selector, count, key] of /** @type {const} */ ([
        ["map=reef", "map=reef", 2, "Enter"],
        ["harbour", "map=harbour", 2, "ArrowDown"],
        ["map,!agones.dev/sdk-match", "map,!agones.dev/sdk-match", 3, "Enter"],
        ["map notin (harbour)", "map!=harbour", 2, "ArrowDown"],
      ])) {
        const names = (await world.servers(selector)).map(({ metadata }) => metadata.name);
        assert.equal(names.length, count, selector);
        await tab.search.fill(typed);
        // At once, as a quick typist does.
        await tab.keys(key);
        await tab.options.are(names);
        await tab.matches.shows(`${count} live`);
        await tab.selected.shows(names[0]);
        await tab.list.hasFocus();
      }
    },
  },
  {
    name: "every port, label, counter, list and player can be read, with the node",
    width: DESKTOP,
    async run({ tab, world }) {
      const spec = {
        ports: [{ name: "default", containerPort: 7654 }, { name: "voice", containerPort: 7655 }],
        counters: { rounds: { count: 3, capacity: 12 }, spectators: { count: 14, capacity: 200 } },
        lists: { players: { capacity: 8 }, maps: { capacity: 5, values: ["reef"] } },
      };
      const metadata = { labels: { mode: "capture-the-flag" }, annotations: { "regatta.dev/seats": "players" } };
      const [server] = await world.ready(fleet("arena", { spec, metadata }));
      await tab.visit((await world.dashboard()).address, "#/servers");
      await tab.options.shows("0/8 players");
      await world.regatta("allocate arena --player ann --player bob --wait");

      await tab.options.canBeRead("3/12 rounds", "14/200 spectators", "2/8 players", "1/5 maps");
      await tab.search.fill("bob");
      await tab.keys("Enter");
      await tab.selected.shows(server.metadata.name);
      await tab.keys("Enter");
      await tab.server.hasFocus();
      await tab.server.shows("Allocated", server.status.nodeName);
      const ports = server.status.ports.flatMap(({ name, port }) => [name, String(port)]);
      assert.equal(ports.length, 4);
      await tab.server.get("list", "Ports").canBeRead(...ports);
      await tab.server.get("list", "Labels").canBeRead(...Object.entries(server.metadata.labels).flat());
      await tab.server.get("list", "Counters and lists").canBeRead("rounds", "spectators", "players", "maps", "reef");
      await tab.server.get("list", "Players").get("listitem").are([/ann.*Held/, /bob.*Held/]);
      await tab.server.get("list", "Events").shows("can be allocated");
      await tab.audit("server");
    },
  },
  {
    name: "rows can be told apart by their whole names and addresses",
    width: PHONE,
    async run({ tab, world }) {
      const servers = await world.ready(fleet("battle-royale-europe-west-ranked", { replicas: 3 }));
      await tab.visit((await world.dashboard()).address);
      await tab.get("table", "Fleets").get("link").canBeRead("battle-royale-europe-west-ranked");
      await tab.goTo("Servers");
      for (const { metadata, status } of servers) {
        const address = `${status.address}:${status.ports[0].port}`;
        await tab.options.where({ text: metadata.name }).canBeRead(metadata.name, "Ready", address);
      }
      await tab.audit("rows");
    },
  },
  {
    name: "a long log shows its end as plain text, beside the game's CPU and memory",
    // The cluster's image has no shell, and the cluster has no metrics.
    only: "machine",
    async run({ tab, world }) {
      const script = String.raw`
        line=$(printf '%02000d' 0)
        for number in $(seq 300); do echo "line $number $line"; done
        printf '\033[1;31mlast words\033[0m ${MARKUP}\n'
        exec "$0" demo-game`;
      const containers = [{ name: "game", image: "local", command: ["sh", "-c", script, BINARY] }];
      const [server] = await world.ready(fleet("chatty", { pod: { containers } }));
      await tab.visit((await world.dashboard()).address, "#/servers");
      await tab.options.shows(server.metadata.name);
      await tab.list.press("Home");

      const log = await tab.log.shows("line 300 0", `0 last words ${MARKUP}`, "listening on UDP port");
      assert(!log.includes("\x1b") && !log.includes("[1;31m"));
      assert.equal(await tab.page.evaluate(() => document.images.length), 0);
      await tab.log.reach();
      await tab.log.canBeRead("last words");
      await tell(server, "and one more");
      await tab.log.canBeRead("and one more");
      await tab.server.shows(/CPU \d/, /Memory \d/);
    },
  },
  {
    name: "the selection is kept and in view through Allocate, a reload, a search and a swipe",
    async run({ tab, world }) {
      const names = (await world.ready(fleetWithoutGames("crowd", { replicas: 105 }))).map((it) => it.metadata.name);
      await tab.visit((await world.dashboard()).address, `#/fleets/${world.namespace}/crowd`);
      await (await tab.ask("crowd", "Allocate")).get("button", "Allocate").press();
      const [allocated] = (await tab.outcome.shows("Allocated crowd-")).match(/crowd-[\w-]+/) ?? [""];
      await tab.selected.shows(allocated, "Allocated");
      await tab.selected.isInSight(allocated);

      // The last is on the second page.
      const last = names.at(-1) ?? "";
      await tab.list.press("End");
      await tab.selected.isInSight(last);
      await tab.reload();
      await tab.selected.isInSight(last);
      await tab.search.fill("nothing-is-called-so");
      await tab.matches.shows("0 live");
      await tab.server.shows(last);
      await tab.search.fill("crowd");
      await tab.matches.shows("105 live");
      await tab.selected.isInSight(last);

      await tab.list.press("Home");
      await tab.selected.isInSight(names[0]);
      await tab.keys("ArrowDown", "ArrowDown");
      await tab.selected.isInSight(names[2]);
      await tab.keys("ArrowUp");
      await tab.selected.isInSight(names[1]);
      const link = await tab.address();
      await tab.swipe(tab.options.where({ text: names[2] }));
      await tab.server.shows(names[1]);
      assert.equal(await tab.address(), link, "a swipe changed the selection");

      await tab.page.goto("about:blank");
      await tab.visit(link);
      await tab.selected.isInSight(names[1]);
      assert.equal(await tab.page.$eval("input[type=search]", (box) => box.value), "crowd");
      await tab.options.where({ text: names[2] }).click();
      await tab.server.shows(names[2]);
    },
  },
];
