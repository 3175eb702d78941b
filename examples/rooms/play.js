// The player's client: shows a ticket at a room's door, says each LINE, and hangs up.
// With no LINE, it chats from the keyboard until Ctrl-D.

import { connect } from "node:net";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

const [server = "", ticket, ...script] = process.argv.slice(2);
const [, host, port] = server.match(/^(.+):(\d+)$/) ?? [];
if (!port || !ticket) {
  console.error("Usage: node play.js HOST:PORT TICKET [LINE...]");
  process.exit(2);
}

/** @param {import("node:net").Socket} socket */
function talk(socket) {
  if (script.length === 0) return void process.stdin.pipe(socket);
  socket.write(script.map((line) => `${line}\n`).join(""));
  // After "/leave", it is the room that hangs up.
  if (!script.includes("/leave")) socket.end();
}

/** Prints all that one connection hears, and returns the first line, which is the door's answer. */
async function play() {
  const socket = connect(Number(port), host);
  socket.write(`${ticket}\n`);
  let answer = "";
  for await (const line of createInterface({ input: socket })) {
    console.log(line);
    if (!answer && line.startsWith("Welcome")) talk(socket);
    answer ||= line;
  }
  return answer;
}

try {
  let answer;
  while ((answer = await play()) === "Try again.") await sleep(1000);
  process.exitCode = answer.startsWith("Welcome") ? 0 : 3;
} catch (error) {
  console.error(`No connection to ${server}: ${error}`);
  process.exitCode = 1;
} finally {
  process.stdin.destroy();
}
