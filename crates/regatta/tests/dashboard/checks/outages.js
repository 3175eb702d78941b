// A daemon that freezes, moves or cannot store, and a command that has ended.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { mkdir, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { until } from "../support/wait.js";
import { fleet, tell } from "../support/world.js";

/** @type {import("../support/check.js").Check[]} */
export default [
  {
    name: "an Allocate that is confirmed twice while the daemon is frozen waits, and takes one server",
    only: "machine",
    async run({ tab, world }, daemon) {
      await Promise.all([world.ready(fleet("arena", { replicas: 3 })), world.ready(fleet("another"))]);
      await tab.visit((await world.dashboard()).address, `#/fleets/${world.namespace}/arena`);
      const dialog = await tab.ask("arena", "Allocate");
      await dialog.get("button", "Allocate").reach();

      daemon.freeze();
      await tab.keys("Enter");
      await dialog.get("status", "Progress").isInSight("Waiting for an answer");
      await dialog.get("button", "Allocate").hasFocus();
      await tab.keys("Enter", "Escape");
      await dialog.isAbsent();
      // Someone who has lost patience starts over. The page may be stale by now, and then ignores these keys.
      await tab.actions("arena").where({ text: "Allocate" }).hasFocus();
      await tab.keys("Enter");
      if ((await dialog.look()).length > 0) {
        await dialog.get("status", "Progress").shows("Waiting for an answer");
        await dialog.get("button", "Allocate").reach();
        await tab.keys("Enter");
      }
      daemon.thaw();

      const [name] = (await tab.outcome.shows("Allocated arena-")).match(/arena-[\w-]+/) ?? [""];
      await tab.selected.shows(name, "Allocated");
      await tab.actions("arena").where({ text: "Allocate" }).shows();
      // This request comes after any that the page has sent.
      await world.allocate({ "agones.dev/fleet": "arena" });
      const states = (await world.servers("agones.dev/fleet=arena")).map(({ status }) => status.state);
      assert.deepEqual(states.sort(), ["Allocated", "Allocated", "Ready"]);
    },
  },
  {
    name: "an outage leaves the log and a dialog's focus alone, and a gap in the chart",
    only: "machine",
    async run({ tab, world }, daemon) {
      const [server] = await world.ready(fleet("arena"));
      await tab.visit((await world.dashboard()).address, "#/capacity");
      const figure = tab.get("figure", "Capacity over time");
      await figure.get("img", /^Servers: 1 Ready/).shows();
      await figure.lacks("No data from");
      await tab.goTo("Servers");
      await tab.options.shows(server.metadata.name);
      await tab.list.press("Home");
      const log = await tab.log.shows("listening on UDP port", "state: Ready");
      const dialog = await tab.ask("arena", "Scale");
      await dialog.get("spinbutton", "Servers").fill("7");
      const confirm = dialog.get("button", "Scale");
      await confirm.reach();

      daemon.freeze();
      await tab.connection.shows("Stale");
      await tab.isTitled("Stale · Regatta");
      await confirm.has("aria-disabled", "true");
      await confirm.hasFocus();
      await tab.keys("Enter", "Escape");
      await tab.problem.isInSight("does not answer");
      await tab.actions("arena").where({ text: "Scale" }).hasFocus();
      await tab.actions("arena").all("are disabled", (all) => all.every((it) => it.attributes["aria-disabled"] === "true"));
      await tab.audit("disconnected");
      await tab.log.shows(log);

      daemon.thaw();
      await tab.connection.shows("Live");
      await tab.problem.isAbsent();
      await tab.goTo("Capacity");
      await figure.shows(/No data from \d\d:\d\d:\d\d to \d\d:\d\d:\d\d/);
      const gaps = await tab.page.$$eval("figure [role=img]", (all) => all.map((it) => it.querySelectorAll(".gap").length > 0));
      assert.deepEqual(gaps, [true, true, true, true]);
      assert.equal((await world.get("fleet arena")).spec.replicas, 1);
    },
  },
  {
    name: "the page follows a daemon to another port, and says when its own command has ended",
    only: "machine",
    async run({ tab, world }, daemon) {
      const [server] = await world.ready(fleet("arena"));
      const { address, command } = await world.dashboard();
      await tab.visit(address, "#/servers");
      await tab.options.shows(server.metadata.name);
      await tab.list.press("Home");
      const log = await tab.log.shows("listening on UDP port", "state: Ready");

      const before = readFileSync(daemon.kubeconfig, "utf8");
      await daemon.stop();
      await tab.connection.shows("Stale");
      await tab.server.shows("The log cannot be followed");
      await tab.log.shows(log);
      do await daemon.stop().then(() => daemon.start());
      while (readFileSync(daemon.kubeconfig, "utf8") === before);

      await tab.connection.shows("Live");
      await tell(server, "after the restart");
      await tab.log.shows("after the restart");
      await tab.scale("arena", 2);
      await tab.matches.shows("2 live");

      await command.stop();
      await tab.problem.shows("Start it again");
      await tab.log.shows("after the restart");
    },
  },
  {
    name: "a database that can store nothing is announced until it can",
    only: "machine",
    async run({ tab, world }, daemon) {
      // The daemon tries its disk by writing this file.
      const obstacle = join(dirname(daemon.kubeconfig), "api/probe");
      await until("the file's name is taken", () => mkdir(obstacle).then(() => true, () => false));
      world.atEnd(() => rm(obstacle, { recursive: true, force: true }));
      await tab.visit((await world.dashboard()).address);
      const alert = tab.get("alert").where({ text: "The database can store no allocation or change" });
      await alert.isInSight();
      await tab.isTitled("Cannot store · Regatta");

      await rm(obstacle, { recursive: true });
      await alert.isAbsent();
      await tab.isTitled("Regatta");
    },
  },
];
