// The live charts.

import { el, svg } from "./dom.js";
import { number, rate, time } from "./format.js";

/** @typedef {import("./history.js").Sample} Sample */
/** @typedef {import("./history.js").Figures} Figures */
/** @typedef {{ title: string, key: keyof Figures, format: (value: number) => string, tone: string }} Chart */

const WIDTH = 300;
const HEIGHT = 100;
/** Until there is this much history, a line does not reach the left edge. */
const LEAST_SPAN_MS = 10000;

/**
 * Each depth stands above the rate that drains it.
 * @type {Chart[]}
 */
const CHARTS = [
  { title: "Input tasks", key: "input", format: number, tone: "depth" },
  { title: "Dispatcher throughput", key: "dispatched", format: rate, tone: "rate" },
  { title: "Worker tasks", key: "queued", format: number, tone: "depth" },
  { title: "Worker throughput", key: "ended", format: rate, tone: "rate" },
  { title: "Worker count", key: "workers", format: number, tone: "other" },
  { title: "Wait, p99", key: "wait", format: time, tone: "other" },
  { title: "Result tasks", key: "results", format: number, tone: "depth" },
  { title: "Client throughput", key: "consumed", format: rate, tone: "rate" },
];

/**
 * The least round number that leaves some room above `value`.
 * @param {number} value
 */
function ceiling(value) {
  if (value === 0) return 1;
  const magnitude = 10 ** Math.floor(Math.log10(value));
  const step = [2, 3, 4, 6, 8, 10].find((factor) => factor * magnitude >= value * 1.1);
  return (step ?? 20) * magnitude;
}

/**
 * @param {Chart} chart
 * @param {Sample[]} samples
 */
function draw({ title, key, format, tone }, samples) {
  const latest = samples[samples.length - 1];
  const span = Math.max(latest.at - samples[0].at, LEAST_SPAN_MS);
  const top = ceiling(Math.max(...samples.map((sample) => sample.figures[key])));
  const x = (/** @type {Sample} */ sample) =>
    (WIDTH * (1 - (latest.at - sample.at) / span)).toFixed(1);
  const y = (/** @type {Sample} */ sample) => (HEIGHT * (1 - sample.figures[key] / top)).toFixed(1);
  const line = samples.map((sample) => `${x(sample)},${y(sample)}`).join(" ");

  const plot = svg("svg", {
    viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
    preserveAspectRatio: "none",
    "aria-hidden": "true",
  });
  plot.append(
    svg("path", {
      class: "grid",
      d: `M0 0H${WIDTH}M0 ${HEIGHT / 2}H${WIDTH}M0 ${HEIGHT}H${WIDTH}`,
    }),
    svg("polygon", {
      class: "area",
      points: `${x(samples[0])},${HEIGHT} ${line} ${WIDTH},${HEIGHT}`,
    }),
    svg("polyline", { class: "line", points: line }),
  );
  const caption = el(
    "figcaption",
    "",
    el("span", "", title),
    el("strong", "", format(latest.figures[key])),
  );
  const scale = el(
    "div",
    "scale",
    el("span", "", `last ${time(span / 1000)}`),
    el("span", "", `0 to ${format(top)}`),
  );
  return el("figure", `card chart ${tone}`, caption, plot, scale);
}

/** @param {Sample[]} samples */
export function charts(samples) {
  return CHARTS.map((chart) => draw(chart, samples));
}
