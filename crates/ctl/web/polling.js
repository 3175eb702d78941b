// A part of the page asks for its data as it is drawn. That is then kept fresh, until a drawing no longer asks for it.

import { messageOf, queryOf, request } from "./api.js";
import { redraw } from "./redraw.js";

/**
 * An error never takes the place of data that has been read.
 * @template Data
 * @typedef {{data?: Data, error?: string, isLoading: boolean}} Polled
 */

/** @typedef {keyof typeof PAUSE_SECONDS} Route */

/** The slower ones cost a request to the API. */
const PAUSE_SECONDS = {
  overview: 1,
  servers: 1,
  server: 1,
  chart: 2,
  nodes: 2,
  builds: 2,
  log: 2,
  events: 5,
  usage: 5,
  undo: 5,
  rights: 10,
  hints: 10,
  demand: 30,
};
const RETRY_SECONDS = 2;

/** @template {Route} Name */
class Poll {
  /** @type {Polled<Replies[Name]>} */
  state;
  isWanted = true;
  #params;
  #timer = 0;
  #round = 0;

  /**
   * @param {Name} route
   * @param {Params} params
   * @param {Replies[Name] | undefined} placeholder
   */
  constructor(route, params, placeholder) {
    this.route = route;
    this.#params = params;
    this.state = { data: placeholder, isLoading: true };
    this.refresh();
  }

  async refresh() {
    this.stop();
    const round = this.#round;
    const news = await request(this.route, this.#params).then(
      (data) => ({ data, error: undefined }),
      (error) => ({ error: messageOf(error) }),
    );
    if (round !== this.#round) return;
    this.state = { ...this.state, ...news, isLoading: false };
    redraw();
    // A hidden tab shows only its title.
    if (document.hidden && this.route !== "overview") return;
    const seconds = Math.min(PAUSE_SECONDS[this.route], news.error ? RETRY_SECONDS : Infinity);
    this.#timer = setTimeout(() => this.refresh(), seconds * 1000);
  }

  /** An answer that is on its way will be ignored. */
  stop() {
    clearTimeout(this.#timer);
    this.#round += 1;
  }
}

/** @type {Map<string, Poll<any>>} */
const polls = new Map();

/**
 * @template {Route} Name
 * @param {Name} route
 * @param {Params} [params]
 * @param {{keepsLast?: boolean}} [options] whether the answer to other parameters stands in until this one has come
 * @returns {Polled<Replies[Name]>}
 */
export function poll(route, params = {}, { keepsLast = false } = {}) {
  const key = `${route}?${queryOf(params)}`;
  const last = () => [...polls.values()].findLast((other) => other.route === route)?.state.data;
  const found = polls.get(key) ?? new Poll(route, params, keepsLast ? last() : undefined);
  polls.set(key, found);
  found.isWanted = true;
  return found.state;
}

/** Call it after each drawing. */
export function stopUnwantedPolls() {
  for (const [key, running] of polls) {
    if (!running.isWanted) {
      running.stop();
      polls.delete(key);
    }
    running.isWanted = false;
  }
}

export function refreshPolls() {
  for (const running of polls.values()) running.refresh();
}

document.addEventListener("visibilitychange", () => document.hidden || refreshPolls());
