// What a studio, a matchmaker and a player can do, in a namespace of their own on any installation.

import { randomUUID } from "node:crypto";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { BINARY, Running, run } from "./terminal.js";
import { TIMEOUT, until } from "./wait.js";

/** The cluster that `cargo xtask e2e` names, if any. */
export const CLUSTER = process.env.REGATTA_TEST_KUBECONFIG;
const DEMO = CLUSTER ? { image: process.env.REGATTA_TEST_IMAGE, args: ["demo-game"] } : { image: "regatta-demo", args: [] };

/**
 * @typedef {object} FleetOptions
 * @property {number} [replicas]
 * @property {object} [annotations] Of the Fleet.
 * @property {object} [metadata] Of its servers.
 * @property {object} [spec] Of its servers.
 * @property {object} [pod] Of their Pods' spec.
 * @property {string[]} [flags] For the demo game.
 *
 * @typedef {object} Server
 * @property {{name: string, labels: Record<string, string>, deletionTimestamp?: string}} metadata
 * @property {{state: string, address: string, nodeName: string, ports: {name: string, port: number}[]}} status
 */

/** A Fleet of the demo game. @param {string} name @param {FleetOptions} options */
export function fleet(name, { replicas = 1, annotations, metadata, spec, pod, flags = [] } = {}) {
  const containers = [{ name: "game", image: DEMO.image, args: [...DEMO.args, ...flags] }];
  const server = { ports: [{ name: "default", containerPort: 7654 }], template: { spec: { containers, ...pod } }, ...spec };
  const template = { metadata, spec: server };
  return { apiVersion: "agones.dev/v1", kind: "Fleet", metadata: { name, annotations }, spec: { replicas, template } };
}

/** A Fleet whose servers are Ready with no Pod. @param {string} name @param {FleetOptions} options */
export function fleetWithoutGames(name, { metadata, spec, ...options }) {
  return fleet(name, {
    ...options,
    metadata: { ...metadata, annotations: { "agones.dev/dev-address": "192.0.2.1" } },
    spec: { ports: [{ name: "default", portPolicy: "Static", containerPort: 7654, hostPort: 7654 }], ...spec },
  });
}

/** Binds a role to a service account of the same namespace. @param {string} account @param {string} kind @param {string} name */
export function binding(account, kind, name) {
  const group = "rbac.authorization.k8s.io";
  const subjects = [{ kind: "ServiceAccount", name: account }];
  return { apiVersion: `${group}/v1`, kind: "RoleBinding", metadata: { name }, roleRef: { apiGroup: group, kind, name }, subjects };
}

/** Sends a packet to a game, as a player would, and waits for the reply. @param {Server} server @param {string} message */
export async function tell({ status }, message) {
  const socket = createSocket("udp4");
  try {
    socket.send(message, status.ports[0].port, status.address);
    const [reply] = await once(socket, "message", { signal: AbortSignal.timeout(TIMEOUT) });
    if (!String(reply).includes(" heard: ")) throw new Error(`the game answered ${message} with ${reply}`);
  } finally {
    socket.close();
  }
}

export class World {
  namespace = `test-${randomUUID().slice(0, 5)}`;
  /** @type {(() => Promise<unknown>)[]} */
  #cleanups = [];

  /** @param {string} kubeconfig The administrator's. */
  constructor(kubeconfig) {
    this.kubeconfig = kubeconfig;
  }

  /** @param {string} kubeconfig */
  static async create(kubeconfig) {
    const world = new World(kubeconfig);
    const metadata = { name: world.namespace, labels: { "regatta.dev/test": "" } };
    const account = { apiVersion: "v1", kind: "ServiceAccount", metadata: { name: "agones-sdk" } };
    const sdk = CLUSTER ? [account, binding("agones-sdk", "ClusterRole", "agones-sdk")] : [];
    const namespace = { apiVersion: "v1", kind: "Namespace", metadata };
    await world.apply(namespace, ...sdk);
    world.atEnd(() => world.regatta("delete -f - --now --wait=false", JSON.stringify(namespace)));
    return world;
  }

  /** A second namespace, which ends with this one. */
  async neighbour() {
    const other = await World.create(this.kubeconfig);
    this.atEnd(() => other.end());
    return other;
  }

  /** @param {() => Promise<unknown>} cleanup */
  atEnd(cleanup) {
    this.#cleanups.unshift(cleanup);
  }

  async end() {
    for (const cleanup of this.#cleanups.splice(0)) await cleanup();
  }

  /** @param {string} line Split at its spaces. */
  #words(line) {
    return [...line.split(" "), "--kubeconfig", this.kubeconfig, "-n", this.namespace];
  }

  /** @param {string} line */
  regatta(line, input = "") {
    return run(BINARY, this.#words(line), input);
  }

  /** @param {string} line */
  kubectl(line) {
    return run("kubectl", this.#words(line));
  }

  /** Runs a command until it is stopped, or this world ends. @param {string[]} words */
  start(words, { kubeconfig = this.kubeconfig, namespace = this.namespace } = {}) {
    const command = new Running([...words, "--kubeconfig", kubeconfig, "-n", namespace]);
    this.atEnd(() => command.stop());
    return command;
  }

  /** @param {{flags?: string[], kubeconfig?: string, namespace?: string}} options */
  async dashboard({ flags = [], ...target } = {}) {
    const command = this.start(["dashboard", ...flags], target);
    return { command, address: await command.printed(/http:\/\/127\.0\.0\.1:\S+(?=\n)/) };
  }

  /** @param {object[]} objects */
  apply(...objects) {
    return this.regatta("apply -f -", objects.map((object) => JSON.stringify(object)).join("\n"));
  }

  /** @param {string} what Such as `fleet arena`. */
  async get(what) {
    return JSON.parse(await this.regatta(`get ${what} -o json`));
  }

  /** In the order of their names. @param {string} selector @returns {Promise<Server[]>} */
  async servers(selector) {
    /** @type {{items: Server[]}} */
    const { items } = await this.get(`servers -l ${selector}`);
    return items.sort((one, other) => (one.metadata.name < other.metadata.name ? -1 : 1));
  }

  /** Waits until the Fleet has these servers and no others. @param {string} name @param {number} ready */
  settles(name, ready, allocated = 0) {
    const expected = String([...Array(allocated).fill("Allocated"), ...Array(ready).fill("Ready")]);
    return until(
      `${name} has ${ready} Ready and ${allocated} Allocated`,
      () => this.servers(`agones.dev/fleet=${name}`),
      (servers) => String(servers.map(({ status }) => status?.state).sort()) === expected,
    );
  }

  /** @param {ReturnType<typeof fleet>} manifest */
  async ready(manifest) {
    await this.apply(manifest);
    return this.settles(manifest.metadata.name, manifest.spec.replicas);
  }

  /** Waits for a server with these labels. @param {object} matchLabels @returns {Promise<Server>} */
  async allocate(matchLabels) {
    const spec = { selectors: [{ matchLabels }], metadata: { annotations: { "regatta.dev/wait": "50s" } } };
    const request = { apiVersion: "allocation.agones.dev/v1", kind: "GameServerAllocation", spec };
    const name = (await this.apply(request)).match(/allocated (\S+) at/)?.[1];
    return this.get(`server ${name}`);
  }
}
