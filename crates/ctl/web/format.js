// Numbers, times and names, as the page writes them.

import { keyOf } from "./api.js";

const NUMBER = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const TIME = new Intl.DateTimeFormat([], { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat([], { month: "short", day: "numeric" });

/** @type {(count: number) => string} */
export const number = (count) => NUMBER.format(count);

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @type {(numbers: number[]) => number} */
export const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);

/** @type {() => number} In seconds since 1970, as all times. */
export const now = () => Date.now() / 1000;

/** @type {(at: number) => string} */
export const clock = (at) => TIME.format(at * 1000);

/**
 * With its day, unless that is today.
 * @type {(at: number) => string}
 */
export function moment(at) {
  const day = DAY.format(at * 1000);
  return day === DAY.format() ? clock(at) : `${day}, ${clock(at)}`;
}

/**
 * With its namespace, if the page shows several.
 * @type {(subject: Named, overview: Overview) => string}
 */
export const titleOf = (subject, overview) => (overview.namespace === null ? keyOf(subject) : subject.name);

/** @type {(text: string) => string} */
export const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);
