// The official Agones SDK, connected. Its `beta` calls are there, but its declarations leave them out.

import AgonesSDK from "@google-cloud/agones-sdk";

/** @typedef {import("@google-cloud/agones-sdk/src/beta").default} Beta */

export const sdk = /** @type {AgonesSDK & { beta: Beta }} */ (new AgonesSDK());
await sdk.connect();
