// Waiting on a condition, as `regatta_apiserver::wait` does.

import { setTimeout as sleep } from "node:timers/promises";
import { inspect } from "node:util";

/** In milliseconds. It is generous, so that a busy machine fails no test. */
export const TIMEOUT = 1000 * Number(process.env.REGATTA_WAIT_SECONDS ?? 300);
const MIN_INTERVAL = 20;
const MAX_INTERVAL = 500;

/**
 * Polls `probe` until its value passes `accepts`, and gives that value.
 * @template T
 * @param {string} what @param {() => T | Promise<T>} probe @param {(value: T) => unknown} accepts
 */
export async function until(what, probe, accepts = Boolean) {
  const start = performance.now();
  for (;;) {
    const value = await probe();
    if (accepts(value)) return /** @type {NonNullable<T>} */ (value);
    const elapsed = performance.now() - start;
    if (elapsed > TIMEOUT) {
      const last = inspect(value, { depth: 4, maxStringLength: 1500, maxArrayLength: 8 });
      throw new Error(`gave up waiting until ${what}; last saw ${last}`);
    }
    await sleep(Math.min(Math.max(elapsed / 8, MIN_INTERVAL), MAX_INTERVAL));
  }
}
