// The `regatta` command and other programs, as someone types them.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { promisify } from "node:util";
import { TIMEOUT, until } from "./wait.js";

const TARGET = process.env.CARGO_TARGET_DIR ?? join(import.meta.dirname, "../../../../../target");
export const BINARY = resolve(process.env.REGATTA_BINARY ?? join(TARGET, "debug/regatta"));

/** A home of the run's own, so that no command finds the developer's kubeconfig or their `regatta up`. */
const HOME = mkdtempSync(join(tmpdir(), "regatta-dashboard-"));
export const ENVIRONMENT = { HOME, PATH: process.env.PATH };

/** What must not outlive this process. The newest goes first. @type {(() => void)[]} */
const cleanups = [() => rmSync(HOME, { recursive: true, force: true })];
process.on("exit", () => cleanups.forEach((cleanup) => cleanup()));
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

/** @param {() => void} cleanup */
export const atExit = (cleanup) => void cleanups.unshift(cleanup);

export const newFolder = () => mkdtempSync(join(HOME, "folder-"));

/**
 * Gives the output of a command that must succeed.
 * @param {string} program @param {string[]} words
 */
export async function run(program, words, input = "") {
  const running = promisify(execFile)(program, words, { env: ENVIRONMENT, timeout: TIMEOUT, maxBuffer: 2 ** 28 });
  // A program that has failed early says why by itself.
  running.child.stdin?.on("error", () => {}).end(input);
  return (await running).stdout;
}

/** A `regatta` that goes on until it is stopped. */
export class Running {
  output = "";

  /** @param {string[]} words */
  constructor(words) {
    this.process = spawn(BINARY, words, { env: ENVIRONMENT, cwd: HOME, stdio: ["ignore", "pipe", "pipe"] });
    this.closed = once(this.process, "close");
    for (const stream of [this.process.stdout, this.process.stderr]) stream.on("data", (text) => (this.output += text));
    atExit(() => this.process.kill("SIGKILL"));
  }

  /** Waits for a match in its output, and gives it. @param {RegExp} pattern */
  async printed(pattern) {
    const isOver = () => this.process.exitCode !== null;
    await until(`it prints ${pattern}`, () => this.output, (output) => pattern.test(output) || isOver());
    const found = this.output.match(pattern);
    if (found) return found[0];
    await this.closed;
    throw new Error(`it ended without ${pattern}:\n${this.output}`);
  }

  async stop() {
    this.process.kill("SIGTERM");
    await this.closed;
  }
}
