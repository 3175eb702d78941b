// A `regatta up` of the run's own.

import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:net";
import { join } from "node:path";
import { BINARY, ENVIRONMENT, Running, atExit, newFolder } from "./terminal.js";

const PORTS_PER_DAEMON = 128;

/** Holds the first port of a block for as long as this process lives, as the daemons of the Rust tests do. */
async function reservePorts() {
  for (let base = 20_000; base < 32_000; base += PORTS_PER_DAEMON) {
    const reservation = createServer().listen(base, "127.0.0.1").unref();
    const isFree = await once(reservation, "listening").then(Boolean, () => false);
    if (isFree) return `${base + 1}-${base + PORTS_PER_DAEMON - 1}`;
  }
  throw new Error("no block of ports is free");
}

export class Daemon {
  #data = join(newFolder(), "data");
  #ports = reservePorts();
  /** @type {Running | undefined} */
  #running;
  kubeconfig = join(this.#data, "kubeconfig");

  constructor() {
    // Games outlive their daemon.
    atExit(() => this.#down());
  }

  /** Each start is on a free port, which the daemon writes into its kubeconfig. */
  async start() {
    this.#running = new Running(["up", "--data-dir", this.#data, "--api-port=0", `--port-range=${await this.#ports}`]);
    await this.#running.printed(/Regatta is up/);
  }

  /** Leaves the games running. */
  async stop() {
    this.thaw();
    await this.#running?.stop();
    this.#running = undefined;
  }

  freeze() {
    this.#running?.process.kill("SIGSTOP");
  }

  thaw() {
    this.#running?.process.kill("SIGCONT");
  }

  /** After a test that may have failed halfway through an outage. */
  async recover() {
    this.thaw();
    if (!this.#running) await this.start();
  }

  #down() {
    spawnSync(BINARY, ["down", "--now", "--data-dir", this.#data], { env: ENVIRONMENT });
  }
}
