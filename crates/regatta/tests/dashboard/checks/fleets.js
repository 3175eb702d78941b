// The first screen, and what it says needs the operator.

import assert from "node:assert/strict";
import { until } from "../support/wait.js";
import { fleet, tell } from "../support/world.js";

/** @type {import("../support/check.js").Check[]} */
export default [
  {
    name: "an empty namespace says so, and an unknown one says that",
    async run({ tab, world }) {
      const [empty, unknown] = await Promise.all([world.dashboard(), world.dashboard({ namespace: "no-such" })]);
      await tab.visit(unknown.address);
      await tab.shows('There is no namespace "no-such"');

      await tab.visit(empty.address);
      await tab.get("heading", "No Fleet yet").isInSight();
      await tab.lacks("There is no namespace");
      await tab.isTitled("Regatta");
      await tab.audit("empty");
      await tab.keys("Tab");
      await tab.get("button", "Skip to content").hasFocus();
      await tab.get("button", "Skip to content").isInSight();
      await tab.keys("Enter");
      await tab.get("main").hasFocus();
    },
  },
  {
    name: "a Fleet that degrades is seen from the far end of the list, and is still marked as paused",
    async run({ tab, world }) {
      const calm = Array.from({ length: 20 }, (_, number) => fleet(`calm-${number + 10}`, { replicas: 0 }));
      await world.apply(...calm);
      await tab.visit((await world.dashboard()).address);
      const table = tab.get("table", "Fleets");
      await table.get("link").are(calm.map(({ metadata }) => metadata.name));
      await tab.get("region", "What needs you").shows("Nothing needs you");

      const address = await tab.address();
      await table.get("row").where({ text: "calm-12" }).canBeRead("calm-12", "Healthy");
      await tab.swipe(table.get("link", "calm-12"));
      await table.get("link", "calm-29").reach();
      await table.get("link", "calm-10").one("is out of sight", (it) => !it.isInSight);
      assert.equal(await tab.address(), address, "a swipe chose a Fleet");

      await world.apply(fleet("broken", { flags: ["--no-such-flag"] }));
      await tab.needs.get("link", "1 degraded").isInSight("1 degraded");
      await tab.isTitled("1 degraded · Regatta");
      await table.get("link", "calm-29").hasFocus();

      await world.regatta("rollout pause broken");
      await table.get("row").where({ text: "broken" }).shows("CrashLoop", "Paused");
      await table.get("link").all("have the worst first", ([first]) => first.text === "broken");
      await tab.needs.get("link", "1 degraded").press();
      const trouble = tab.get("region", "What needs you").get("listitem");
      await trouble.shows("broken", "exited with code 2");
      await trouble.isInSight("broken");
      await tab.audit("degraded");
    },
  },
  {
    name: "lost matches and waiting requests are counted",
    async run({ tab, world }) {
      await world.apply(fleet("arena", { replicas: 2 }), fleet("asleep", { replicas: 0 }));
      await tab.visit((await world.dashboard()).address);
      await tab.needs.get("link").are(["0 degraded", "0 lost", "0 waiting"]);

      const [played, lost] = await Promise.all([1, 2].map(() => world.allocate({ "agones.dev/fleet": "arena" })));
      await tell(played, "EXIT");
      await tell(lost, "CRASH");
      await tab.isTitled("1 lost · Regatta");
      await tab.needs.get("link", "1 lost").press();
      await tab.matches.shows("2 ended");
      await tab.options.are([lost.metadata.name]);

      const requests = [1, 2].map(() => world.start(["allocate", "asleep", "--wait=50s"]));
      await tab.isTitled("1 lost, 2 waiting · Regatta");
      await tab.needs.get("link", "2 waiting").press();
      await tab.get("region", "What needs you").get("listitem").where({ text: "asleep" }).shows("2", "wait");
      await world.regatta("scale asleep --replicas 2");
      await until("both are served", () => requests.every(({ process }) => process.exitCode === 0));
      await tab.isTitled("1 lost · Regatta");
    },
  },
  {
    name: "one name in two namespaces is two Fleets, and the buttons follow the server that was found",
    async run({ tab, world }) {
      const other = await world.neighbour();
      const [[ours], [theirs]] = await Promise.all([world, other].map((it) => it.ready(fleet("twin"))));
      await tab.visit((await world.dashboard({ flags: ["-A"] })).address);
      for (const { namespace } of [world, other]) {
        await tab.get("table", "Fleets").get("link", `${namespace}/twin`).canBeRead(namespace, "twin");
      }

      await tab.get("table", "Fleets").get("link", `${world.namespace}/twin`).press();
      await tab.get("heading", `${world.namespace}/twin`).isInSight();
      await tab.keys("/");
      await tab.search.hasFocus();
      await tab.search.fill("twin");
      await tab.options.where({ text: ours.metadata.name }).canBeRead(world.namespace, ours.metadata.name);
      await tab.options.where({ text: theirs.metadata.name }).canBeRead(other.namespace, theirs.metadata.name);

      await tab.search.fill(`twin ${other.namespace}`);
      await tab.keys("Enter");
      await tab.server.get("heading", new RegExp(theirs.metadata.name)).shows();
      await tab.scale(`${other.namespace}/twin`, 0);
      const sizes = await Promise.all([world, other].map(async (it) => (await it.get("fleet twin")).spec.replicas));
      assert.deepEqual(sizes, [1, 0]);
    },
  },
];
