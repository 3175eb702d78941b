// The matchmaker: holds seats in one room for a party, and prints the room's address with each player's ticket.

import { homedir } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";

import { ApiException, CustomObjectsApi, KubeConfig } from "@kubernetes/client-node";

const LOCAL_KUBECONFIG = `${process.env.XDG_DATA_HOME || `${homedir()}/.local/share`}/regatta/kubeconfig`;
const MAX_ATTEMPTS = 3;

const party = process.argv.slice(2);
if (party.length === 0) {
  console.error("Usage: node matchmaker.js PLAYER...");
  process.exit(2);
}

const chat = { "agones.dev/fleet": "chat" };
const spec = {
  // Prefer a room that is open, and otherwise open a new one.
  selectors: [{ matchLabels: chat, gameServerState: "Allocated" }, { matchLabels: chat }],
  lists: { players: { addValues: party } },
  metadata: { annotations: { "regatta.dev/wait": "20s" } },
};

const config = new KubeConfig();
config.loadFromFile(process.env.KUBECONFIG || LOCAL_KUBECONFIG);
const api = config.makeApiClient(CustomObjectsApi);

/** Sends the allocation once. */
async function send() {
  const { status } = await api.createNamespacedCustomObject({
    group: "allocation.agones.dev",
    version: "v1",
    namespace: "default",
    plural: "gameserverallocations",
    body: { apiVersion: "allocation.agones.dev/v1", kind: "GameServerAllocation", spec },
  });
  if (status.state !== "Allocated") throw new Error(`The answer is ${status.state}.`);
  return status;
}

// Asking again gives the same seats, so a retry needs no request id.
for (let attempt = 1; ; attempt++) {
  try {
    const { address, ports, metadata } = await send();
    const tickets = JSON.parse(metadata.annotations["regatta.dev/tickets"]);
    for (const player of party) console.log(`${address}:${ports[0].port} ${tickets[player]}`);
    break;
  } catch (error) {
    // As for a party that sits in two rooms, or a name that is too long. The same request would fail again.
    const isRefused = error instanceof ApiException && error.code < 500 && error.code !== 429;
    console.error(`Attempt ${attempt} got no seats. ${isRefused ? error.body : error}`);
    if (isRefused || attempt === MAX_ATTEMPTS) process.exit(1);
    await sleep(1000);
  }
}
