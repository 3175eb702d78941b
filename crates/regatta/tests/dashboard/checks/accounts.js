// Accounts that lack rights, and credentials that stop working.

import assert from "node:assert/strict";
import { renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { newFolder, run } from "../support/terminal.js";
import { until } from "../support/wait.js";
import { binding, fleet } from "../support/world.js";

/** @typedef {import("../support/world.js").World} World */

const ACCOUNT = { apiVersion: "v1", kind: "ServiceAccount", metadata: { name: "ann" } };
const READ = ["get", "list", "watch"];

/** A token is replaced 5 s before its end, so this is asked again after 3 s, and not for each request. */
const PLUGIN = `
  const token = require("node:fs").readFileSync(process.argv[1], "utf8");
  const status = { token, expirationTimestamp: new Date(Date.now() + 8000).toISOString() };
  console.log(JSON.stringify({ apiVersion: "client.authentication.k8s.io/v1", kind: "ExecCredential", status }));`;

/** No reader sees half of the file. @param {string} content */
function write(content, file = join(newFolder(), "file")) {
  writeFileSync(`${file}.new`, content, { mode: 0o600 });
  renameSync(`${file}.new`, file);
  return file;
}

/** The cluster's kubeconfig, with another user. @param {World} world @param {object} user */
async function kubeconfigOf(world, user) {
  const config = JSON.parse(await world.kubectl("config view --minify --flatten -o json"));
  config.users[0].user = user;
  return JSON.stringify(config);
}

/**
 * Gives Ann a right, and waits until she has it.
 * @param {World} world @param {string} group @param {string[]} resources @param {string[]} verbs
 */
async function allow(world, group, resources, verbs) {
  const name = `${verbs[0]}-${resources[0]}`;
  const rules = [{ apiGroups: [group], resources, verbs }];
  const role = { apiVersion: "rbac.authorization.k8s.io/v1", kind: "Role", metadata: { name }, rules };
  await world.apply(ACCOUNT, role, binding("ann", "Role", name));
  const resource = [resources[0], group].filter(Boolean).join(".");
  const question = `auth can-i ${verbs[0]} ${resource} --as system:serviceaccount:${world.namespace}:ann`;
  await until(`Ann may ${name}`, () => world.kubectl(question).catch(() => false));
}

/**
 * One of Ann's, which works until the Secret of this name is deleted. Kubernetes gives none a life of under 10 minutes.
 * @param {World} world @param {string} secret
 */
async function boundToken(world, secret) {
  await world.kubectl(`create secret generic ${secret}`);
  return (await world.kubectl(`create token ann --bound-object-kind Secret --bound-object-name ${secret}`)).trim();
}

/** @type {import("../support/check.js").Check[]} */
export default [
  {
    name: "a token is offered only what its role allows, and is replaced once revoked or expired",
    only: "machine",
    async run({ tab, world }) {
      const create = (/** @type {string} */ flags) => world.regatta(`token create ${world.namespace} ${flags} -o kubeconfig`);
      await world.ready(fleet("arena"));
      const kubeconfig = write(await create("--role view"));
      await tab.visit((await world.dashboard({ kubeconfig })).address, `#/fleets/${world.namespace}/arena`);
      await tab.banner.shows("Read-only");
      await tab.get("table", "Builds").shows("Revision 1");
      await tab.get("main").get("button").isAbsent();

      await world.regatta(`token revoke ${world.namespace}`);
      await tab.problem.shows("was revoked");
      write(await create("--role view --ttl 2s"), kubeconfig);
      await tab.problem.shows("expired");
      write(await create("--role deploy"), kubeconfig);
      await tab.connection.shows("Live");
      await tab.actions("arena").are(["Scale", "Pause"]);
      await tab.banner.lacks("Read-only");
      await tab.scale("arena", 0);
    },
  },
  {
    name: "an account with few rights sees what it may, and is told what it lacks",
    only: "cluster",
    async run({ tab, world }) {
      const [[server]] = await Promise.all([world.ready(fleet("arena")), allow(world, "agones.dev", ["fleets", "gameservers"], READ)]);
      const kubeconfig = write(await kubeconfigOf(world, { token: await boundToken(world, "login") }));
      await tab.visit((await world.dashboard({ kubeconfig })).address);
      await tab.banner.shows("Read-only", "? lost");
      await tab.get("region", "Not shown").shows(/autoscalers/i, /records/i);
      await tab.get("table", "Fleets").shows("arena", "Healthy");
      await tab.audit("few-rights");

      await tab.goTo("Servers");
      await tab.options.shows(server.metadata.name);
      await tab.list.press("Home");
      await tab.server.shows(server.status.nodeName, "pods/log");
      await tab.actions("arena").isAbsent();

      await allow(world, "agones.dev", ["fleets", "fleets/scale"], ["patch"]);
      await tab.reload();
      await tab.actions("arena").are(["Scale", "Pause"]);
      await tab.scale("arena", 0);
      assert.equal((await world.get("fleet arena")).spec.replicas, 0);
    },
  },
  {
    name: "a credential that stops working is named, and one from a plug-in is renewed",
    only: "cluster",
    async run({ tab, world }) {
      await world.apply(fleet("arena", { replicas: 0 }));
      await allow(world, "agones.dev", ["fleets", "fleets/scale", "gameservers"], [...READ, "patch"]);
      const [first, second] = await Promise.all(["first", "second"].map((secret) => boundToken(world, secret)));
      const token = write(first);
      const exec = {
        apiVersion: "client.authentication.k8s.io/v1",
        interactiveMode: "Never",
        command: process.execPath,
        args: ["-e", PLUGIN, token],
      };
      const kubeconfig = write(await kubeconfigOf(world, { token: first }));
      const renewing = await world.dashboard({ kubeconfig: write(await kubeconfigOf(world, { exec })) });
      const hash = `#/fleets/${world.namespace}/arena`;
      await tab.visit((await world.dashboard({ kubeconfig })).address, hash);

      write(second, token);
      await world.kubectl("delete secret first");
      const refusal = () => run("kubectl", ["--kubeconfig", kubeconfig, "get", "--raw", "/api"]).catch(String);
      await until("the first token is refused", refusal, (said) => said.includes("Unauthorized"));
      await tab.connection.shows("Stale");
      await tab.problem.shows(/credential/i);
      write(await kubeconfigOf(world, { token: second }), kubeconfig);
      await tab.connection.shows("Live");
      await tab.scale("arena", 1);

      await tab.visit(renewing.address, hash);
      await tab.scale("arena", 0);
      assert.equal((await world.get("fleet arena")).spec.replicas, 0);
    },
  },
];
