// What a file in `checks/` exports a list of.

/**
 * @typedef {{tab: import("./tab.js").Tab, world: import("./world.js").World}} Scene
 * @typedef {{name: string, width?: number}} Heading `width` is the one that a short run uses, if that matters.
 *
 * @typedef {Heading & (
 *   {only?: "cluster", run(scene: Scene): Promise<void>} |
 *   {only: "machine", run(scene: Scene, daemon: import("./daemon.js").Daemon): Promise<void>}
 * )} Check
 */

export {};
