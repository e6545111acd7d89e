// The list of topics, and the frame around one topic's tabs.

import { link } from "./api.js";
import { browser } from "./browser.js";
import { chart, foremost } from "./chart.js";
import { h, show } from "./dom.js";
import { bytes, compact, count, plural, rate } from "./format.js";
import { groupListing } from "./groups.js";
import { badge, empty, heading, listing, notice, prose } from "./parts.js";
import { latest } from "./poll.js";
import { preview } from "./preview.js";
import { schemas } from "./schemas.js";

/** @import { Page, State, Topic } from "./types.js" */

/** @param {Topic} topic */
function origin({ base, source }) {
  if (base) return h("a", { href: link("topics", base) }, base);
  return source && h("a", { href: link("sources", source) }, source);
}

export function topicListing() {
  let rates = new Map();
  /** A view has its base's offsets, which do not count its records. */
  const stored = (/** @type {Topic} */ topic, /** @type {number} */ value) => (topic.kind === "view" ? null : value);
  const rateOf = (/** @type {Topic} */ topic) => stored(topic, rates.get(topic.name) ?? 0);
  const offsets = (/** @type {Topic} */ topic) => topic.end_offset - topic.start_offset;
  /** @type {import("./parts.js").TableColumn<Topic>[]} */
  const columns = [
    { title: "Topic", cell: ({ name }) => h("a", { href: link("topics", name) }, name) },
    { title: "Kind", cell: ({ kind, error }) => [badge(kind), error && badge("failed")] },
    { title: "From", cell: origin },
    { title: "Partitions", cell: (each) => count(each.partitions), order: (each) => each.partitions },
    { title: "Offsets", cell: (each) => count(offsets(each)), order: offsets },
    { title: "Rate", cell: (each) => rate(rateOf(each)), order: (each) => rateOf(each) ?? 0 },
    { title: "Stored", cell: (each) => bytes(stored(each, each.stored_bytes)), order: (each) => each.stored_bytes },
  ];
  const list = listing("topics", columns, ({ name }) => name, "There are no topics that you may see.");
  return {
    element: list.element,
    /**
     * @param {State} state
     * @param {Topic[]} topics
     */
    show(state, topics) {
      rates = latest(state).topicRates;
      list.show(topics);
    },
  };
}

/** @returns {Page} */
export function topics() {
  const list = topicListing();
  return {
    element: h("div", { class: "stack" }, h("h1", {}, "Topics"), list.element),
    update: (state) => list.show(state, state.topics),
  };
}

/**
 * @param {Topic} topic
 * @returns {Page}
 */
function activity({ name, kind }) {
  const [rates, lag] = [chart(kind === "view" ? "Rate of offsets" : "Rate", rate), chart("Lag of its groups", compact)];
  const groups = groupListing("No group has committed an offset in this topic.");
  return {
    element: h("div", { class: "stack" }, h("div", { class: "charts" }, rates.element, lag.element), groups.element),
    update({ history, groups: all }) {
      const readers = all.filter((group) => group.topics.some(({ topic }) => topic === name));
      rates.show(
        history,
        foremost(history, [name], (sample) => sample.topicRates),
      );
      lag.show(
        history,
        foremost(
          history,
          readers.map((group) => group.name),
          (sample) => sample.groupLags,
        ),
      );
      groups.show(readers);
    },
  };
}

const TABS = [
  { path: "", title: "Records", open: browser, hasColumns: false },
  { path: "activity", title: "Activity", open: activity, hasColumns: false },
  { path: "schema", title: "Schema history", open: schemas, hasColumns: true },
  { path: "preview", title: "Preview a filter", open: preview, hasColumns: true },
];

/**
 * @param {string} name
 * @returns {Page}
 */
export function topic(name, tab = "") {
  const [top, body] = [h("div", { class: "stack" }), h("div")];
  /** @type {Page | undefined} */
  let page;
  return {
    element: h("div", { class: "stack" }, top, body),
    update(state) {
      const found = state.topics.find((each) => each.name === name);
      body.hidden = !found;
      if (!found) return show(top, heading("topics", name), empty("There is no such topic, or you may not see it."));
      const tabs = TABS.filter(({ hasColumns }) => !hasColumns || found.kind !== "produced");
      const current = tabs.find(({ path }) => path === tab);
      const links = tabs.map((each) =>
        h("a", { href: link("topics", name, each.path), "aria-current": each === current && "page" }, each.title),
      );
      const from = origin(found);
      const size = found.kind === "view" ? "computed when it is fetched" : `${bytes(found.stored_bytes)} stored`;
      const about = h(
        "small",
        {},
        from && ["from ", from, " · "],
        `${plural(found.partitions, "partition")} · ${size}`,
      );
      const failure =
        found.error && notice("bad", "The view does not work as declared", h("p", {}, prose(found.error)));
      show(top, heading("topics", name, badge(found.kind), about), h("nav", { class: "tabs" }, links), failure);
      if (!page && current) {
        page = current.open(found);
        body.append(page.element);
      }
      page?.update?.(state);
    },
  };
}
