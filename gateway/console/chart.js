// A live line chart of the last minutes.

import { h, show, svg } from "./dom.js";
import { greatest } from "./format.js";

/** @import { Sample } from "./types.js" */
/** @typedef {{ name: string, value: (sample: Sample) => number }} Series */

const SPAN_MIN_MS = 30_000;
const SERIES_MAX = 4;
const [WIDTH, HEIGHT] = [600, 100];

/**
 * The least of 1, 2, 4, 6, 8, 10, 20 and so on that is not below `value`.
 * @param {number} value
 */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}

/**
 * One line for each of the few `names` with the greatest values in the history.
 * @param {Sample[]} history
 * @param {string[]} names
 * @param {(sample: Sample) => Map<string, number>} values
 * @returns {Series[]}
 */
export function foremost(history, names, values) {
  const peaks = new Map();
  for (const sample of history) {
    for (const [name, value] of values(sample)) peaks.set(name, Math.max(value, peaks.get(name) ?? 0));
  }
  const chosen = names.toSorted((a, b) => (peaks.get(b) ?? 0) - (peaks.get(a) ?? 0)).slice(0, SERIES_MAX);
  return chosen.sort().map((name) => ({ name, value: (sample) => values(sample).get(name) ?? 0 }));
}

/**
 * @param {string} title
 * @param {(value: number) => string} format
 */
export function chart(title, format) {
  const [plot, legend] = [h("div", { class: "plot" }), h("div", { class: "legend" })];
  /** @type {{ samples: Sample[], series: Series[], pointer: number | null }} */
  const shown = { samples: [], series: [], pointer: null };
  /** @param {Partial<typeof shown>} change */
  const draw = (change) => {
    const { samples, series, pointer } = Object.assign(shown, change);
    const now = samples.at(-1)?.at ?? 0;
    const span = Math.max(now - (samples[0]?.at ?? now), SPAN_MIN_MS);
    const top = ceiling(Math.max(greatest(series.flatMap(({ value }) => samples.map(value))), 1));
    const x = (/** @type {Sample} */ { at }) => WIDTH * (1 - (now - at) / span);
    const pointed = pointer === null ? undefined : samples.find((sample) => x(sample) >= pointer * WIDTH);
    const lines = series.map(({ value }, index) => {
      const points = samples.map((each) => `${x(each).toFixed(1)},${(HEIGHT * (1 - value(each) / top)).toFixed(1)}`);
      const area = [
        `${x(samples[0] ?? /** @type {Sample} */ ({ at: now }))},${HEIGHT}`,
        ...points,
        `${WIDTH},${HEIGHT}`,
      ];
      const shapes = [svg("polygon", { points: area.join(" ") }), svg("polyline", { points: points.join(" ") })];
      return svg("g", { class: `series-${index}` }, shapes);
    });
    const rules = [0, HEIGHT / 2, HEIGHT].map((y) => svg("line", { x1: 0, x2: WIDTH, y1: y, y2: y }));
    const cursor = pointed && svg("line", { class: "cursor", x1: x(pointed), x2: x(pointed), y1: 0, y2: HEIGHT });
    const frame = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": title };
    const ago = (/** @type {number} */ milliseconds) => h("span", {}, `${Math.round(milliseconds / 1000)} s ago`);
    show(
      plot,
      h("div", { class: "scale" }, ...[top, top / 2, 0].map((value) => h("span", {}, value ? format(value) : "0"))),
      svg("svg", frame, rules, lines, cursor),
      h("div", { class: "times" }, ago(span), ago(span / 2), h("span", {}, "now")),
    );
    const read = pointed ?? samples.at(-1);
    const entries = series.map(({ name, value }, index) =>
      h("span", { class: `series-${index}` }, h("span", {}, name), h("b", {}, read && format(value(read)))),
    );
    show(legend, entries);
  };
  plot.onpointermove = ({ clientX }) => {
    const box = plot.querySelector("svg")?.getBoundingClientRect();
    draw({ pointer: box ? (clientX - box.left) / box.width : null });
  };
  plot.onpointerleave = () => draw({ pointer: null });
  return {
    element: h("section", { class: "card chart" }, h("h2", {}, title), plot, legend),
    /**
     * The first poll has no rates, since they take two.
     * @param {Sample[]} history
     * @param {Series[]} series
     */
    show: (history, series) => draw({ samples: history.slice(1), series }),
  };
}
