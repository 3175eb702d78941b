// The player's client: sends one move to a game server, and prints the reply.

import { createSocket } from "node:dgram";
import { once } from "node:events";

const [server = "", player, move] = process.argv.slice(2);
const [host, port] = server.split(":");
if (!port || !move) {
  console.error("Usage: node play.js HOST:PORT PLAYER MOVE");
  process.exit(2);
}

const socket = createSocket("udp4");
try {
  socket.send(`${player} ${move}`, Number(port), host);
  const [reply] = await once(socket, "message", { signal: AbortSignal.timeout(10_000) });
  console.log(reply.toString());
} catch (error) {
  console.error(`No reply from ${server}: ${error}`);
  process.exitCode = 1;
} finally {
  socket.close();
}
