// A Fleet's states over time, as stacked areas under the line of what it wants.

import { STATES, clock, element, number } from "./dom.js";

const SHORTEST_SPAN_SECONDS = 60;

/**
 * @param {Sample[]} history
 * @returns {Element[]}
 */
export function chart(history) {
  const last = history.at(-1);
  if (!last) return [];
  const start = Math.min(history[0].at, last.at - SHORTEST_SPAN_SECONDS);
  /** @type {(sample: Sample, layers: number) => number} */
  const height = (sample, layers) => STATES.slice(0, layers).reduce((sum, state) => sum + sample[state], 0);
  const top = Math.max(1, ...history.map((sample) => Math.max(sample.desired, height(sample, STATES.length))));
  /** @type {(value: (sample: Sample) => number) => string[]} */
  const points = (value) => history.map((sample) => `${sample.at - start},${top - value(sample)}`);

  const picture = shape("svg", {
    viewBox: `0 ${-top / 50} ${last.at - start} ${top * 1.02}`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `Servers by state since ${clock(history[0].at)}`,
  });
  for (const [layer, state] of STATES.entries()) {
    const [lower, upper] = [layer, layer + 1].map((layers) => points((sample) => height(sample, layers)));
    picture.append(shape("polygon", { class: state, points: [...upper, ...lower.reverse()].join(" ") }));
  }
  picture.append(shape("polyline", { points: points((sample) => sample.desired).join(" ") }));
  return [axis("upright", number(top), "0"), picture, axis("level", clock(start), clock(last.at))];
}

/** @type {(direction: string, ...marks: string[]) => HTMLElement} */
const axis = (direction, ...marks) => element("div", `axis ${direction}`, ...marks.map((mark) => element("span", "", mark)));

/** @type {(tag: string, attributes: Record<string, string>) => SVGElement} */
function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}
