// The small pieces that all views are made of. Strings only ever become text, so no label or log line can be markup.

import { fleetHref } from "../address.js";
import { about } from "../api.js";
import { capitalized, moment, number, titleOf } from "../format.js";
import { poll } from "../polling.js";
import { h } from "../vendor/preact.js";

/** @type {State[]} From the bottom of a stack to its top. */
export const STATES = ["allocated", "reserved", "ready", "starting"];

/** @type {(word: string, tone: Tone | "in-use") => Child} */
export const badge = (word, tone) => [h("span", { class: `badge ${tone}` }, word), " "];

/** @type {(standing: Standing) => Child} */
export const standingBadge = ({ word, tone }) => badge(word, word === "Allocated" ? "in-use" : tone);

/** @type {(fleet: Fleet, overview: Overview) => Child} */
export const fleetLink = (fleet, overview) => h("a", { href: fleetHref(fleet) }, titleOf(fleet, overview));

/** @type {(fleet: Fleet) => Child} */
export const fleetBadges = ({ standing, isPaused, lost, counts }) =>
  h("span", { class: "badges" },
    standingBadge(standing),
    isPaused && standing.word !== "Paused" && badge("Paused", "busy"),
    lost > 0 && badge(`${number(lost)} lost`, "bad"),
    counts.waiting > 0 && badge(`${number(counts.waiting)} waiting`, "busy"),
  );

/**
 * It only illustrates numbers that stand beside it.
 * @type {(parts: [className: string, size: number][], whole: number) => Child}
 */
export function bar(parts, whole) {
  const pieces = parts.map(([name, size]) =>
    h("span", { class: name, style: { width: `${(100 * size) / Math.max(whole, 1)}%` } }),
  );
  return h("span", { class: "bar" }, pieces);
}

/** @type {(name: string, used: number, capacity: number) => Child} */
export const gauge = (name, used, capacity) =>
  h("span", { class: "gauge" },
    bar([["allocated", used]], capacity),
    h("span", null, `${number(used)}/${number(capacity)} ${name} `),
  );

/** @type {(title: string, ...content: Child[]) => Child} */
export const card = (title, ...content) =>
  h("section", { class: "card", "aria-label": title }, h("h2", null, title), ...content);

/** @type {(...content: Child[]) => Child} */
export const muted = (...content) => h("p", { class: "muted" }, ...content);

/** @type {(text: string | null | undefined, tone?: Tone) => Child} */
export const notice = (text, tone = "plain") => text && h("p", { class: `notice ${tone}` }, capitalized(text));

/** @type {(text: string) => Child} */
export const code = (text) => h("code", null, text);

/** @type {(at: number) => Child} */
export const time = (at) => [h("time", null, moment(at)), " "];

/**
 * @param {string} name
 * @param {[title: string, className?: string][]} columns
 * @param {Child} rows
 */
export function table(name, columns, rows) {
  const titles = columns.map(([title, className]) => h("th", { scope: "col", class: className }, title));
  return h("table", { class: name.toLowerCase(), "aria-label": name },
    h("thead", null, h("tr", null, titles)),
    h("tbody", null, rows),
  );
}

/** @type {(count: number, className?: string) => Child} */
export const numberCell = (count, className = "") => h("td", { class: `number ${className}` }, number(count));

/**
 * @param {string} name
 * @param {[value: string, label: string][]} options
 * @param {string} chosen
 * @param {(value: string) => void} onChoice
 */
export function choice(name, options, chosen, onChoice) {
  const radios = options.map(([value, label]) =>
    h("label", null,
      h("input", { type: "radio", name, checked: value === chosen, onChange: () => onChoice(value) }),
      label,
    ),
  );
  return h("div", { class: "choice", role: "radiogroup", "aria-label": name }, radios);
}

/** @param {{name: string, kind: string, subject: Named}} props */
export function Events({ name, kind, subject }) {
  const { data: events, error } = poll("events", { ...about(subject), kind });
  /** @type {(event: Happening) => Child} */
  const line = ({ at, isWarning, message }) => h("li", { class: isWarning ? "bad" : "" }, time(at), message);
  return h("div", null,
    notice(error),
    events?.length === 0 && muted("No recent events."),
    events && events.length > 0 && h("ol", { class: "events", tabIndex: 0, "aria-label": name }, events.map(line)),
  );
}
