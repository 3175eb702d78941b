// The matchmaker: finds a seat for one player, and prints the address of that game server.

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { request } from "node:https";
import { homedir } from "node:os";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

/** @typedef {{ address: string, ports: { port: number }[], message?: string }} Answer */

const ALLOCATOR = "https://127.0.0.1:8443/gameserverallocation";
const CERTIFICATES = `${process.env.XDG_DATA_HOME || `${homedir()}/.local/share`}/regatta/allocator`;
const MAX_ATTEMPTS = 3;

const duel = { "agones.dev/fleet": "duel" };
const allocation = {
  namespace: "default",
  gameServerSelectors: [
    // Prefer a match in which a player is waiting, and otherwise open a new one.
    { matchLabels: duel, gameServerState: "ALLOCATED", counters: { players: { minCount: 1, minAvailable: 1 } } },
    { matchLabels: duel, gameServerState: "READY" },
  ],
  counters: { players: { action: "Increment", amount: 1 } },
  metadata: {
    annotations: {
      "regatta.dev/request-id": randomUUID(),
      "regatta.dev/wait": "20s",
    },
  },
};

/** Sends the allocation once. */
async function send() {
  const call = request(ALLOCATOR, {
    method: "POST",
    ca: readFileSync(`${CERTIFICATES}/ca.crt`),
    cert: readFileSync(`${CERTIFICATES}/client.crt`),
    key: readFileSync(`${CERTIFICATES}/client.key`),
    signal: AbortSignal.timeout(30_000), // Longer than the request may wait for a server.
  });
  call.end(JSON.stringify(allocation));
  const [response] = await once(call, "response");
  const answer = /** @type {Answer} */ (await json(response));
  if (response.statusCode !== 200) throw new Error(`${response.statusCode}: ${answer.message}`);
  return answer;
}

// Every attempt has the same request id, so a retry cannot take a second seat.
for (let attempt = 1; ; attempt++) {
  try {
    const { address, ports } = await send();
    console.log(`${address}:${ports[0].port}`);
    break;
  } catch (error) {
    console.error(`Attempt ${attempt} got no seat from ${ALLOCATOR}. ${error}`);
    if (attempt === MAX_ATTEMPTS) process.exit(1);
    await sleep(1000);
  }
}
