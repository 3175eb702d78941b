// A game on Agones' official SDK: it hosts one match, which any packet but "pid" ends.
"use strict";

const dgram = require("node:dgram");

// The package exports the class itself, though its types describe a default export.
/** @type {typeof import("@google-cloud/agones-sdk").default} */
const AgonesSDK = /** @type {never} */ (require("@google-cloud/agones-sdk"));

/** @returns {Promise<void>} */
async function main() {
  const sdk = new AgonesSDK();
  await sdk.connect();
  setInterval(() => sdk.health(console.error), 500);

  /** @type {string | undefined} */
  let map;
  sdk.watchGameServer(
    (server) => {
      if (server.status.state === "Allocated" && map === undefined) {
        map = new Map(server.objectMeta.labelsMap).get("map") ?? "none";
        sdk.setLabel("loaded", map);
      }
    },
    console.error,
  );

  const name = (await sdk.getGameServer()).objectMeta.name;
  const socket = dgram.createSocket("udp4");
  socket.on("message", (packet, player) => {
    if (packet.toString() === "pid") {
      socket.send(String(process.pid), player.port, player.address);
      return;
    }
    socket.send(`${name} played on ${map}`, player.port, player.address, () => sdk.shutdown());
  });
  socket.bind(Number(process.env.PORT), "127.0.0.1", () => sdk.ready());
}

main();
