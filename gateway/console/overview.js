// The first page: is all well, and where do the changes go.

import { chart, foremost } from "./chart.js";
import { h, show } from "./dom.js";
import { flow } from "./flow.js";
import { bytes, compact, count, duration, greatest, plural, rate, sum } from "./format.js";
import { advice, errors } from "./health.js";
import { card, tile } from "./parts.js";
import { latest } from "./poll.js";

/** @import { Page, Sample, State } from "./types.js" */

/** @param {State} state */
function tiles(state) {
  const { sources, topics, groups } = state;
  const { topicRates, sourceLags } = latest(state);
  const stored = topics.filter(({ kind }) => kind !== "view");
  const reading = sources.filter(({ state }) => state === "streaming" || state === "snapshotting");
  const [behind, size] = [
    sum(sources.map((each) => each.lag_bytes ?? 0)),
    sum(stored.map((each) => each.stored_bytes)),
  ];
  const throughput = sum(stored.map(({ name }) => topicRates.get(name) ?? 0));
  const views = plural(topics.length - stored.length, "view");
  return [
    state.node.sees_cluster && tile("Sources", `${reading.length} of ${sources.length}`, "reading their database"),
    tile("Topics", count(topics.length), `${views} · ${bytes(size)} stored`),
    stored.length > 0 && tile("Records", rate(throughput), "into all topics"),
    state.node.sees_cluster &&
      tile("Source lag", duration(greatest(sourceLags.values())), `${bytes(behind)} of log to read`),
    tile("Group lag", compact(sum(groups.map(({ lag }) => lag))), `offsets, over ${plural(groups.length, "group")}`),
  ];
}

/** @returns {Page} */
export function overview() {
  const [notices, figures, diagram] = [
    h("div", { class: "notices" }),
    h("div", { class: "tiles" }),
    h("div", { class: "scroll" }),
  ];
  const [rates, sourceLag, groupLag] = [
    chart("Rate", rate),
    chart("Source lag", duration),
    chart("Group lag", compact),
  ];
  const charts = h("div", { class: "charts" }, rates.element, sourceLag.element, groupLag.element);
  return {
    element: h("div", { class: "stack" }, notices, figures, card("Flow", diagram), charts),
    update(state) {
      const { history, node } = state;
      /** @type {(items: { name: string }[], values: (sample: Sample) => Map<string, number>) => ReturnType<typeof foremost>} */
      const lines = (items, values) =>
        foremost(
          history,
          items.map(({ name }) => name),
          values,
        );
      const stored = state.topics.filter(({ kind }) => kind !== "view");
      show(notices, errors(state), advice(state));
      show(figures, tiles(state));
      show(diagram, flow(state));
      rates.show(
        history,
        lines(stored.length ? stored : state.topics, (sample) => sample.topicRates),
      );
      sourceLag.show(
        history,
        lines(state.sources, (sample) => sample.sourceLags),
      );
      groupLag.show(
        history,
        lines(state.groups, (sample) => sample.groupLags),
      );
      sourceLag.element.hidden = !node.sees_cluster;
    },
  };
}
