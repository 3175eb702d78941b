// The game server: one match of rock, paper, scissors between two players, over UDP.

import { createSocket } from "node:dgram";
import { once } from "node:events";

import AgonesSDK from "@google-cloud/agones-sdk";

/** @typedef {{ player: string, move: string }} Turn */

// A move beats those that stand an odd number of places before it, counting round the end of the list.
const moves = (process.env.MOVES ?? "rock paper scissors").split(" ");
if (moves.length % 2 === 0) {
  console.error(`A fair game needs an odd number of moves, but MOVES has ${moves.length}.`);
  process.exit(1);
}

/**
 * @param {Turn} first
 * @param {Turn} second
 */
function result(first, second) {
  if (first.move === second.move) return `Both chose ${first.move}. It is a draw.`;
  const places = (moves.indexOf(first.move) - moves.indexOf(second.move) + moves.length) % moves.length;
  const [winner, loser] = places % 2 === 1 ? [first, second] : [second, first];
  return `${winner.player} wins: ${winner.move} beats ${loser.move}.`;
}

/** @type {Turn[]} */
const turns = [];

/**
 * Plays a packet such as "ann rock", and returns the reply.
 * @param {string} packet
 */
function play(packet) {
  const [player, move] = packet.trim().split(" ");
  if (turns.length === 2) return "This match is over.";
  if (!moves.includes(move)) return `Choose one of: ${moves.join(", ")}.`;
  turns.push({ player, move });
  return turns.length === 1 ? `${player} is waiting for an opponent.` : result(turns[0], turns[1]);
}

// 1. Connect to the SDK server, which Regatta runs beside the game.
const sdk = new AgonesSDK();
await sdk.connect();

// 2. Keep saying that the game is alive. If the pings stop, Regatta replaces the server.
setInterval(() => sdk.health(console.error), 2000);

const socket = createSocket("udp4");
socket.on("message", (packet, sender) => {
  const reply = play(packet.toString());
  console.log(reply);
  socket.send(reply, sender.port, sender.address, async () => {
    // 4. Say that the match is over. Regatta stops this process, and starts a fresh one.
    if (turns.length === 2) await sdk.shutdown();
  });
});

// On one machine, Regatta picks the port. In a container, it is the Fleet's `containerPort`.
socket.bind(Number(process.env.PORT ?? 7654));
await once(socket, "listening");

// 3. Say that players can connect. Only now can the server be allocated.
await sdk.ready();
