// A Fleet's buttons and its builds.

import assert from "node:assert/strict";
import { until } from "../support/wait.js";
import { fleet, tell } from "../support/world.js";

/** @type {import("../support/check.js").Check[]} */
export default [
  {
    name: "a Fleet is scaled, paused and resumed, and has no undo with one revision",
    async run({ tab, world }) {
      await world.ready(fleet("arena"));
      await tab.visit((await world.dashboard()).address);
      await tab.get("table", "Fleets").get("link", "arena").press();
      await tab.get("table", "Builds").get("rowheader").are(["Revision 1"]);
      await tab.actions("arena").are(["Scale", "Allocate", "Pause"]);
      await tab.get("table", "Builds").get("button").isAbsent();

      const dialog = await tab.ask("arena", "Allocate");
      await tab.audit("dialog");
      await tab.keys("Escape");
      await dialog.isAbsent();
      await tab.actions("arena").where({ text: "Allocate" }).hasFocus();

      await tab.scale("arena", 2);
      await world.settles("arena", 2, 0);
      for (const [verb, outcome, value] of /** @type {const} */ ([["Pause", "paused", "true"], ["Resume", "resumed"]])) {
        await (await tab.ask("arena", verb)).get("button", verb).press();
        await tab.outcome.shows(outcome);
        assert.equal((await world.get("fleet arena")).metadata.annotations?.["regatta.dev/paused"], value);
      }
    },
  },
  {
    name: "builds show their matches, a canary and a fallback, and an undo goes where it says",
    async run({ tab, world }) {
      const deploy = (/** @type {string} */ build) => world.apply(fleet("arena", { replicas: 2, metadata: { labels: { build } } }));
      const play = async (/** @type {string} */ build, packet = "EXIT") => tell(await world.allocate({ build }), packet);
      const isDeployed = (/** @type {string} */ build) =>
        until(`the template is ${build}`, () => world.get("fleet arena"), (it) => it.spec.template.metadata.labels.build === build);
      const builds = tab.get("region", "Builds");
      const row = (/** @type {number} */ number) => builds.get("row").where({ text: `Revision ${number}` });

      await deploy("first");
      await tab.visit((await world.dashboard()).address, `#/fleets/${world.namespace}/arena`);
      await play("first");
      await row(1).shows("current", "0 of 1 lost");

      await world.regatta("rollout canary arena --share 10");
      await deploy("good");
      await play("good");
      await row(2).shows("canary 10%");
      const promotion = await tab.ask("arena", "Promote");
      await promotion.shows("Promote revision 2");
      await promotion.get("button", "Promote").press();
      await tab.outcome.shows("promoted");
      await world.regatta("rollout status arena");

      await deploy("bad");
      for (let lost = 1; lost <= 3; lost++) {
        await play("bad", "CRASH");
        await row(3).shows(`${lost} of ${lost} lost`);
      }
      await row(3).shows("failed");
      await row(2).shows("serving", "0 of 1 lost");
      await builds.shows(/Revision 2 serves in place of revision 3: .*lost 3 of 3 matches/);
      await tab.audit("fallback");

      // The revision before the current one has failed, so it is not the one to go back to.
      await world.apply(fleet("arena", { replicas: 2, metadata: { labels: { build: "worse" } }, flags: ["--no-such-flag"] }));
      await builds.get("rowheader").are([4, 3, 2, 1].map((number) => `Revision ${number}`));
      await (await tab.ask("arena", "Undo to revision 2")).get("button", "Go back").press();
      await tab.outcome.shows("revision 2");
      await isDeployed("good");

      await builds.get("button", "Go back to revision 1").press();
      await tab.get("dialog", "Take arena back to revision 1?").get("button", "Go back").press();
      await tab.outcome.shows("revision 1");
      await isDeployed("first");
    },
  },
];
