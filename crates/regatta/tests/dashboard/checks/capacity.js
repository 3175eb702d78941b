// The charts, and the nodes.

import assert from "node:assert/strict";
import { fleet } from "../support/world.js";

/** @type {import("../support/check.js").Check[]} */
export default [
  {
    name: "demand, servers, waits and idle time share an axis that the keyboard reads",
    async run({ tab, world }) {
      const [server] = await world.ready(fleet("arena"));
      await tab.visit((await world.dashboard()).address, `#/fleets/${world.namespace}/arena`);
      const policy = { type: "Buffer", buffer: { bufferSize: 2, maxReplicas: 9 } };
      const spec = { fleetName: "arena", policy, sync: { type: "FixedInterval", fixedInterval: { seconds: 1 } } };
      await world.apply({ apiVersion: "autoscaling.agones.dev/v1", kind: "FleetAutoscaler", metadata: { name: "arena" }, spec });
      await world.allocate({ "agones.dev/fleet": "arena" });
      await tab.get("region", "Autoscaler").shows("Scaled");
      await world.settles("arena", 2, 1);

      await tab.goTo("Capacity");
      await tab.get("combobox", "Fleet").press("ArrowDown");
      const figure = tab.get("figure", "Capacity over time");
      for (const name of [/^Demand: /, /^Servers: 2 Ready, 1 Allocated/, /^Waiting requests: /, /^Idle time: /]) {
        await figure.get("img", name).canBeRead();
      }
      const slider = figure.get("slider", "Time");
      const reads = (/** @type {RegExp} */ values) => slider.one(`reads ${values}`, (it) => values.test(it.attributes["aria-valuetext"]));
      await slider.reach(figure);
      await reads(/^Now\. 1 allocation.* 2 Ready, 1 Allocated/);
      // The axis begins before the command did.
      await tab.keys("Home");
      await reads(/^\d\d:\d\d:\d\d\..* no data/);
      await figure.shows("Servers no data");
      await tab.get("table", "Nodes").get("row").where({ text: server.status.nodeName }).shows("Ready");
      await tab.audit("capacity");

      await tab.get("radiogroup", "Time span").get("radio", "15 min").press("ArrowRight");
      await tab.reload();
      const chosen = () => [...document.querySelectorAll(":checked")].map((it) => (it.closest("label, option") ?? it).textContent?.trim());
      await figure.shows();
      assert.deepEqual((await tab.page.evaluate(chosen)).sort(), ["1 h", "arena"]);
    },
  },
  {
    name: "each node has its servers, and one that is leaving comes first",
    only: "cluster",
    async run({ tab, world }) {
      const nodes = (await world.kubectl("get nodes -o jsonpath={.items[*].metadata.name}")).split(" ").sort();
      assert(nodes.length > 1, "the cluster has one node");
      const pinned = (/** @type {string} */ node, /** @type {number} */ number) =>
        world.ready(fleet(`pinned-${number}`, { pod: { nodeSelector: { "kubernetes.io/hostname": node } } }));
      const servers = (await Promise.all(nodes.map(pinned))).flat();
      await tab.visit((await world.dashboard()).address, "#/servers");
      for (const { metadata, status } of servers) {
        await tab.search.fill(status.nodeName);
        await tab.options.are([metadata.name]);
      }

      await tab.goTo("Capacity");
      const rows = tab.get("table", "Nodes").get("row");
      for (const node of nodes) await rows.where({ text: node }).shows(/\bReady/);
      const leaving = nodes[nodes.length - 1];
      world.atEnd(() => world.kubectl(`uncordon ${leaving}`));
      await world.kubectl(`cordon ${leaving}`);
      await rows.all("have the leaving one first", ([, first]) => first.text.includes(leaving) && first.text.includes("Leaving"));
      await tab.audit("leaving");
    },
  },
];
