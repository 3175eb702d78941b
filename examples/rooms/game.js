// The game server: a chat room over TCP. A player's first line is the ticket, and "/leave" gives up the seat.

import { once } from "node:events";
import { createServer } from "node:net";
import { createInterface } from "node:readline";

import { sdk } from "./sdk.js";
import { admit, closeIfEmpty, drop, leave, players } from "./seats.js";

// Keep-alive closes a connection whose player has vanished.
const server = createServer({ keepAlive: true, keepAliveInitialDelay: 10_000 }, (socket) => {
  const lines = createInterface({ input: socket });
  for (const source of [socket, lines]) source.on("error", () => {}); // A "close" follows each.

  lines.once("line", (ticket) => {
    // The name counts only once `admit` has checked the ticket.
    const player = { name: ticket.slice(ticket.indexOf(":") + 1), ticket, socket };
    admit(player);
    socket.on("close", () => drop(player));
    lines.on("line", (line) => (line === "/leave" ? leave(player) : say(player, line)));
  });
});

/**
 * @param {import("./seats.js").Player} player
 * @param {string} line
 */
function say(player, line) {
  if (players.get(player.name) !== player) return;
  for (const { socket } of players.values()) socket.write(`${player.name}: ${line}\n`);
}

setInterval(() => sdk.health(console.error), 2000);
// A seat may also expire, and a Shutdown may be refused, so the game simply keeps looking.
setInterval(() => closeIfEmpty().catch((error) => console.log(`The room stays open. ${error}`)), 1000);

server.listen(Number(process.env.PORT ?? 7654));
await once(server, "listening");
await sdk.ready();
