// Demand, servers, waits and idle time, as lanes over one time axis. An outage is a gap in all of them.

import { about, keyOf } from "../api.js";
import { capitalized, clock, counted, number, sum } from "../format.js";
import { poll } from "../polling.js";
import { redraw } from "../redraw.js";
import { h } from "../vendor/preact.js";
import { STATES, muted, notice } from "./widgets.js";

/** @typedef {{from: number, to: number, low?: number, high: number}} Block */
/** @typedef {(period: Period) => number} Measure */
/** @typedef {{name: string, look: string, blocks: Block[]}} Series */
/** @typedef {{title: string, summary: string, series: Series[], format: (value: number) => string}} Lane */

const MIN_SPAN_SECONDS = 120;
const MAX_GAPS_NAMED = 3;

/** How many steps before now the pointer or the keyboard is. At 0, each lane shows its summary. */
let stepsBack = 0;

/** @param {{fleet?: Named, span: number}} props */
export function Chart({ fleet, span }) {
  const { data: timeline, error } = poll("chart", { fleet: fleet && keyOf(fleet), span });
  const recorded = fleet && poll("demand", { ...about(fleet), span });
  if (!timeline) return h("div", { class: "chart" }, notice(error));

  const { now, step, periods, gaps } = timeline;
  const requests = recorded?.data?.map(([from, high]) => ({ from, to: from + step, high }));
  const firsts = [periods[0]?.from, requests?.[0]?.from].map((from) => from ?? now);
  const start = Math.max(now - span, Math.min(now - MIN_SPAN_SECONDS, ...firsts));
  const steps = Math.floor((now - start) / step);
  const cursor = stepsBack > 0 ? now - Math.min(stepsBack, steps) * step : undefined;
  const all = lanes(timeline, requests);
  const readings = all.map((lane) => (cursor === undefined ? lane.summary : reading(lane, cursor)));

  /** @param {number} place */
  const moveTo = (place) => {
    stepsBack = steps - place;
    redraw();
  };
  /** @param {PointerEvent & {currentTarget: Element}} event */
  const onPointerMove = ({ clientX, currentTarget }) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    moveTo(Math.round((steps * (clientX - left)) / width));
  };
  const when = cursor === undefined ? "Now" : clock(cursor);

  return h("figure", { class: "chart", "aria-label": "Capacity over time" },
    h("div", { onPointerMove, onPointerLeave: () => moveTo(steps) },
      all.map((lane, place) => h(LanePicture, { lane, text: readings[place], start, now, gaps, cursor })),
    ),
    h("div", { class: "axis" },
      h("span", null, clock(start)),
      cursor === undefined ? h("span", null, clock((start + now) / 2)) : h("strong", null, `Values at ${when}`),
      h("span", null, clock(now)),
    ),
    h("input", {
      class: "unseen",
      type: "range",
      max: steps,
      value: steps - stepsBack,
      "aria-label": "Time",
      "aria-valuetext": `${when}. ${readings.join(". ")}`,
      onInput: ({ currentTarget }) => moveTo(Number(currentTarget.value)),
      onBlur: () => moveTo(steps),
    }),
    gaps.slice(-MAX_GAPS_NAMED).map(([from, to]) => muted(`No data from ${clock(from)} to ${clock(to)}.`)),
    !recorded?.data && notice(recorded?.error),
  );
}

/** @type {(timeline: Timeline, requests: Block[] | undefined) => Lane[]} */
function lanes({ periods, step }, requests) {
  /** @type {(name: string, look: string, high: Measure, low?: Measure) => Series} */
  const series = (name, look, high, low) => ({
    name,
    look,
    blocks: periods.map((period) => ({ from: period.from, to: period.to, high: high(period), low: low?.(period) })),
  });
  /** @type {(layers: number) => Measure} */
  const stacked = (layers) => (period) => sum(STATES.slice(0, layers).map((state) => period[state]));
  const last = periods.at(-1);
  const longestQueue = Math.max(0, ...periods.map(({ waiting }) => waiting));
  let idle = 0;
  const idleSoFar = series("so far", "idle", ({ idleSeconds }) => (idle += idleSeconds));

  return [
    {
      title: "Demand",
      summary: `${counted(sum(periods.map(({ allocations }) => allocations)), "allocation")}, in bars of ${step} s`,
      series: [
        ...(requests ? [{ name: "requested", look: "requested", blocks: requests }] : []),
        series("allocated", "allocated", ({ allocations }) => allocations),
      ],
      format: number,
    },
    {
      title: "Servers",
      summary: `${number(last?.ready ?? 0)} Ready, ${number(last?.allocated ?? 0)} Allocated`,
      series: [
        ...STATES.map((state, layer) => series(state, state, stacked(layer + 1), stacked(layer))),
        series("desired", "desired", ({ desired }) => desired),
      ],
      format: number,
    },
    {
      title: "Waiting requests",
      summary: longestQueue > 0 ? `${number(last?.waiting ?? 0)} now, ${number(longestQueue)} at most` : "none",
      series: [series("waiting", "waiting", ({ waiting }) => waiting)],
      format: number,
    },
    { title: "Idle time", summary: `${serverTime(idle)} in all`, series: [idleSoFar], format: serverTime },
  ];
}

/** @type {(lane: Lane, at: number) => string} */
function reading({ series, format }, at) {
  const values = series.flatMap(({ name, blocks }) => {
    const block = blocks.find(({ from, to }) => from <= at && at < to);
    return block ? [`${format(block.high - (block.low ?? 0))} ${name}`] : [];
  });
  return values.join(", ") || "no data";
}

/** @param {{lane: Lane, text: string, start: number, now: number, gaps: Timeline["gaps"], cursor?: number}} props */
function LanePicture({ lane: { title, summary, series, format }, text, start, now, gaps, cursor }) {
  const peak = Math.max(1, ...series.flatMap(({ blocks }) => blocks.map(({ high }) => high)));
  /** @type {(value?: number) => number} Leaves room for a line at the peak. */
  const y = (value = 0) => 100 - (97 * value) / peak;
  /** @type {(block: Block) => string} */
  const area = ({ from, to, low, high }) => `M${from - start},${y(low)}V${y(high)}H${to - start}V${y(low)}z`;
  /** @type {(block: Block, place: number, all: Block[]) => string} */
  const line = ({ from, to, high }, place, all) =>
    `${all[place - 1]?.to === from ? "L" : "M"}${from - start},${y(high)}H${to - start}`;
  /** @type {(series: Series) => Child} */
  const path = ({ look, blocks }) =>
    h("path", { class: look, d: blocks.map(look === "desired" ? line : area).join("") });
  const frame = { viewBox: `0 0 ${now - start} 100`, preserveAspectRatio: "none" };

  return h("div", { class: title === "Servers" ? "lane tall" : "lane" },
    h("p", null, h("strong", null, title), h("span", { class: "muted" }, text)),
    h("div", { class: "plot" },
      h("svg", { ...frame, role: "img", "aria-label": `${title}: ${summary}` },
        series.map(path),
        gaps.map(([from, to]) => h("rect", { class: "gap", x: from - start, width: to - from, height: 100 })),
        cursor !== undefined && h("path", { class: "cursor", d: `M${cursor - start},0V100` }),
      ),
      h("span", { class: "peak" }, format(peak)),
    ),
    series.length > 1 && h("p", { class: "legend" },
      series.map(({ name, look }) => h("span", { class: look }, capitalized(name))),
    ),
  );
}

/** @type {(seconds: number) => string} */
const serverTime = (seconds) =>
  seconds < 2 * 3600 ? counted(seconds / 60, "server-minute") : counted(seconds / 3600, "server-hour");
