// All that the game does about seats. It needs no deadline and no list of tickets: Regatta keeps those.

import { sdk } from "./sdk.js";

/** @typedef {{ name: string, ticket: string, socket: import("node:net").Socket }} Player */

/** @type {Map<string, Player>} The newest connection of each player who is in the room. */
export const players = new Map();

// A name's steps run one at a time, so a connection that closes during `admit` is dropped after it.
const lastSteps = new Map();
function inTurn(/** @type {Player} */ { name }, /** @type {() => Promise<void>} */ step) {
  const done = Promise.resolve(lastSteps.get(name)).then(step).catch(console.error);
  lastSteps.set(name, done);
  done.then(() => lastSteps.get(name) === done && lastSteps.delete(name));
}

export const admit = (/** @type {Player} */ player) => inTurn(player, async () => {
  const hasSeat = await sdk.alpha.playerConnect(player.ticket).catch(() => "unknown"); // As with Unavailable.
  if (hasSeat !== true) return void player.socket.end(hasSeat === false ? "You have no seat here.\n" : "Try again.\n");
  players.get(player.name)?.socket.destroy();
  players.set(player.name, player);
  player.socket.write(`Welcome, ${player.name}.\n`);
});

export const drop = (/** @type {Player} */ player) => inTurn(player, async () => {
  if (players.get(player.name) !== player) return; // It was refused, has left, or was replaced by a newer connection.
  players.delete(player.name);
  await sdk.alpha.playerDisconnect(player.name);
});

export const leave = (/** @type {Player} */ player) => inTurn(player, async () => {
  if (players.get(player.name) !== player) return;
  await sdk.beta.deleteListValue("players", player.name);
  players.delete(player.name);
  player.socket.end("Goodbye.\n");
});

export async function closeIfEmpty() {
  const isInUse = (await sdk.getGameServer()).status.state === "Allocated";
  if (isInUse && (await sdk.beta.getListLength("players")) === 0) await sdk.shutdown(); // Fails if a join came first.
}
