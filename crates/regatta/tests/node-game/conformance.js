// Makes every call of Agones' official SDK and checks each answer. It exits with code 0 if all are right.
"use strict";

const assert = require("node:assert/strict");

// The package's types leave out `beta`.
/** @typedef {import("@google-cloud/agones-sdk/src/beta").default} Beta */
/** @typedef {import("@google-cloud/agones-sdk").default & { beta: Beta }} Sdk */
/** @type {new () => Sdk} */
const AgonesSDK = /** @type {never} */ (require("@google-cloud/agones-sdk"));

/** @param {Sdk} sdk */
async function useCounter({ beta }) {
  await beta.incrementCounter("rooms", 4);
  await beta.decrementCounter("rooms", 2);
  assert.equal(await beta.getCounterCount("rooms"), 3);
  await assert.rejects(beta.incrementCounter("rooms", 8), /Found Count: 11, Capacity: 10/);
  await beta.setCounterCount("rooms", 9);
  await beta.setCounterCapacity("rooms", 6);
  assert.equal(await beta.getCounterCapacity("rooms"), 6);
}

/** @param {Sdk} sdk */
async function useList({ beta }) {
  await beta.appendListValue("players", "ann");
  await beta.deleteListValue("players", "test0");
  await assert.rejects(beta.appendListValue("players", "ann"), /already exists/);
  await beta.setListCapacity("players", 1000);
  assert.equal(await beta.getListCapacity("players"), 1000);
  assert.deepEqual(await beta.getListValues("players"), ["test1", "test2", "ann"]);
}

/** @param {Sdk} sdk */
async function trackPlayers({ alpha }) {
  await alpha.setPlayerCapacity(2);
  assert.equal(await alpha.getPlayerCapacity(), 2);
  assert.equal(await alpha.playerConnect("ann"), true);
  assert.equal(await alpha.playerConnect("bo"), true);
  assert.equal(await alpha.playerDisconnect("ann"), true);
  assert.equal(await alpha.isPlayerConnected("ann"), false);
  assert.deepEqual(await alpha.getConnectedPlayers(), ["bo"]);
  assert.equal(await alpha.getPlayerCount(), 1);
}

async function main() {
  const sdk = new AgonesSDK();
  await sdk.connect();
  const { uid, creationTimestamp } = (await sdk.getGameServer()).objectMeta;
  // Writes land in order, so the last brings all the others.
  /** @type {ReturnType<Sdk["getGameServer"]>} */
  const afterLastWrite = new Promise((resolve, reject) => {
    sdk.watchGameServer((server) => {
      if (new Map(server.objectMeta.annotationsMap).get("agones.dev/sdk-uid") === uid) resolve(server);
    }, reject);
  });

  sdk.health(assert.ifError);
  await sdk.ready();
  await sdk.reserve(600);
  await sdk.allocate();
  await useCounter(sdk);
  await useList(sdk);
  await trackPlayers(sdk);
  await sdk.setLabel("born", String(creationTimestamp));
  await sdk.setAnnotation("uid", uid);

  /** @type {Record<string, unknown>} */
  const status = (await afterLastWrite).status;
  assert.equal(status.state, "Allocated");
  assert.deepEqual(status.countersMap, [["rooms", { count: 6, capacity: 6 }]]);
  assert.deepEqual(status.players, { count: 1, capacity: 2, idsList: ["bo"] });
  await sdk.shutdown();
  process.exit(0);
}

setTimeout(() => assert.fail("the calls did not finish in time"), 300_000);
main();
