// The flow from sources to topics to groups. Of many it draws those that matter most, and counts the rest.

import { link } from "./api.js";
import { h, svg } from "./dom.js";
import { compact, count, duration, plural, rate } from "./format.js";
import { toneOf } from "./parts.js";
import { latest } from "./poll.js";

/** @import { Group, Source, State, Topic } from "./types.js" */

const [SOURCES_MAX, TOPICS_MAX, VIEWS_MAX, GROUPS_MAX] = [8, 8, 4, 8];
/** As in the style sheet. */
const ROW_PIXELS = 50;
const LANE_WIDTH = 100;

/**
 * The `most` items that rank highest, in their own order.
 * @template T
 * @param {T[]} items
 * @param {number} most
 * @param {(item: T) => number} rank
 */
function choose(items, most, rank) {
  const chosen = new Set(items.toSorted((a, b) => rank(b) - rank(a)).slice(0, most));
  return items.filter((item) => chosen.has(item));
}

/**
 * Stored topics, each followed by its views. Those that the groups read come first.
 * @param {Topic[]} all
 * @param {Group[]} groups
 */
function chooseTopics(all, groups) {
  const wanted = new Set(groups.flatMap(({ topics }) => topics.map(({ topic }) => topic)));
  const byName = new Map(all.map((topic) => [topic.name, topic]));
  /** @type {(topic: Topic) => Topic} */
  const rootOf = (topic) => {
    const base = byName.get(topic.base ?? "");
    return base ? rootOf(base) : topic;
  };
  const rank = (/** @type {Topic} */ { name, end_offset }) => Number(wanted.has(name)) * 2 ** 52 + end_offset;
  const derived = all.filter((topic) => byName.has(topic.base ?? ""));
  const views = choose(derived, VIEWS_MAX, rank);
  for (const view of views) wanted.add(rootOf(view).name);
  const roots = all.filter((topic) => !byName.has(topic.base ?? ""));
  const ordered = choose(roots, TOPICS_MAX, rank).sort((a, b) => Number(!a.source) - Number(!b.source));
  return ordered.flatMap((root) => [root, ...views.filter((view) => rootOf(view) === root)]);
}

/**
 * @param {string} section
 * @param {string} name
 * @param {string} style
 * @param {string} note
 * @param {string} figure
 */
function box(section, name, style, note, figure) {
  const text = h("span", {}, h("b", {}, name), h("small", {}, note));
  return h("a", { class: `box ${style}`, href: link(section, name), title: name }, text, h("em", {}, figure));
}

/**
 * @param {string} section
 * @param {HTMLElement[]} boxes
 * @param {number} total
 */
function column(section, boxes, total) {
  const rest =
    total > boxes.length && h("a", { class: "box more", href: link(section) }, `${count(total - boxes.length)} more`);
  const none = total === 0 && h("span", { class: "box more" }, `No ${section} yet`);
  const all = [...boxes, rest, none].filter(Boolean);
  return { rows: all.length, element: h("div", { class: "column" }, all) };
}

/**
 * The curves between two columns, both centred on the tallest.
 * @param {number} rows
 * @param {[number, number]} sides
 * @param {{ from: number, to: number, isLive: boolean }[]} edges
 */
function lane(rows, [left, right], edges) {
  const y = (/** @type {number} */ row, /** @type {number} */ of) => (row + (rows - of + 1) / 2) * ROW_PIXELS;
  const curves = edges.map(({ from, to, isLive }) => {
    const [start, end, middle] = [y(from, left), y(to, right), LANE_WIDTH / 2];
    const d = `M0 ${start}C${middle} ${start} ${middle} ${end} ${LANE_WIDTH} ${end}`;
    return svg("path", { d, class: isLive ? "live" : undefined });
  });
  const height = rows * ROW_PIXELS;
  const frame = { viewBox: `0 0 ${LANE_WIDTH} ${height}`, height, preserveAspectRatio: "none", "aria-hidden": "true" };
  return svg("svg", frame, curves);
}

/** @param {State} state */
export function flow(state) {
  const { topicRates, sourceRates } = latest(state);
  const sources = choose(state.sources, SOURCES_MAX, (source) => Number(Boolean(source.error)));
  const groups = choose(state.groups, GROUPS_MAX, ({ members, lag }) => Number(members > 0) * 2 + Number(lag > 0));
  const topics = chooseTopics(state.topics, groups);
  const rowOf = new Map(topics.map(({ name }, row) => [name, row]));
  const recent = state.history.slice(-3);
  const moves = (/** @type {string} */ name) => recent.some((sample) => sample.topicRates.has(name));

  const sourceBox = (/** @type {Source} */ { name, state, lag_seconds }) =>
    box(
      "sources",
      name,
      `dot ${toneOf(state)}`,
      `${state} · lag ${duration(lag_seconds)}`,
      rate(sourceRates.get(name) ?? 0),
    );
  const topicBox = (/** @type {Topic} */ { name, kind, base, start_offset, end_offset }) =>
    kind === "view"
      ? box("topics", name, base ? "view nested" : "view", base ? `view of ${base}` : "view", "")
      : box(
          "topics",
          name,
          "",
          `${kind} · ${plural(end_offset - start_offset, "offset")}`,
          rate(topicRates.get(name) ?? 0),
        );
  const groupBox = (/** @type {Group} */ { name, members, lag }) =>
    box("groups", name, `dot ${members ? "good" : "plain"}`, plural(members, "member"), `lag ${compact(lag)}`);
  const left = column("sources", sources.map(sourceBox), state.sources.length);
  const middle = column("topics", topics.map(topicBox), state.topics.length);
  const right = column("groups", groups.map(groupBox), state.groups.length);

  const rows = Math.max(left.rows, middle.rows, right.rows);
  const captures = topics.flatMap(({ name, kind, source }, to) => {
    const from = sources.findIndex((each) => each.name === source);
    return from >= 0 && kind === "captured" ? [{ from, to, isLive: moves(name) }] : [];
  });
  const reads = groups.flatMap((group, to) =>
    group.topics.flatMap(({ topic }) => {
      const from = rowOf.get(topic);
      return from === undefined ? [] : [{ from, to, isLive: group.members > 0 && moves(topic) }];
    }),
  );
  const label = (/** @type {string} */ text) => [h("h3", {}, text), h("span")];
  const hasSources = state.node.sees_cluster;
  return h(
    "div",
    { class: hasSources ? "flow" : "flow short" },
    hasSources && label("Sources"),
    label("Topics and views"),
    h("h3", {}, "Consumer groups"),
    hasSources && [left.element, lane(rows, [left.rows, middle.rows], captures)],
    [middle.element, lane(rows, [middle.rows, right.rows], reads), right.element],
  );
}
