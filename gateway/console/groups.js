// The list of consumer groups, and one group.

import { get, link } from "./api.js";
import { chart, foremost } from "./chart.js";
import { h, show } from "./dom.js";
import { compact, count, plural } from "./format.js";
import { badge, empty, heading, lastAnswer, listing, tile } from "./parts.js";

/** @import { Group, GroupDetail, Page } from "./types.js" */

const TOPICS_NAMED_MAX = 3;

/** @param {Group} group */
function topicsOf({ topics }) {
  const named = topics.slice(0, TOPICS_NAMED_MAX).map(({ topic }) => h("a", { href: link("topics", topic) }, topic));
  const rest = topics.length - named.length;
  return h("span", { class: "names" }, named, rest > 0 && `and ${count(rest)} more`);
}

/** @param {string} whenEmpty */
export function groupListing(whenEmpty) {
  /** @type {import("./parts.js").TableColumn<Group>[]} */
  const columns = [
    { title: "Group", cell: ({ name }) => h("a", { href: link("groups", name) }, name) },
    { title: "State", cell: ({ state }) => badge(state) },
    { title: "Topics", cell: topicsOf },
    { title: "Members", cell: ({ members }) => count(members), order: ({ members }) => members },
    { title: "Lag", cell: ({ lag }) => count(lag), order: ({ lag }) => lag },
  ];
  return listing("groups", columns, ({ name }) => name, whenEmpty);
}

/** @returns {Page} */
export function groups() {
  const list = groupListing("No group yet. One appears when a Kafka consumer joins it or commits an offset.");
  return {
    element: h("div", { class: "stack" }, h("h1", {}, "Consumer groups"), list.element),
    update: (state) => list.show(state.groups),
  };
}

/**
 * @param {string} name
 * @returns {Page}
 */
export function group(name) {
  /** @type {import("./parts.js").TableColumn<GroupDetail["offsets"][number]>[]} */
  const columns = [
    { title: "Topic", cell: ({ topic }) => h("a", { href: link("topics", topic) }, topic) },
    { title: "Partition", cell: ({ partition }) => String(partition), numeric: true },
    { title: "Committed offset", cell: (each) => count(each.committed_offset), numeric: true },
    { title: "End offset", cell: (each) => count(each.end_offset), numeric: true },
    { title: "Lag", cell: ({ lag }) => count(lag), order: ({ lag }) => lag },
  ];
  const offsets = listing("partitions", columns, ({ topic }) => topic, "The group has committed no offset.");
  const [top, trouble, lag] = [h("div", { class: "stack" }), h("div", { class: "notices" }), chart("Lag", compact)];
  const body = h("div", { class: "stack" }, lag.element, trouble, offsets.element);
  const ask = lastAnswer((message) => show(trouble, empty(message)));
  return {
    element: h("div", { class: "stack" }, top, body),
    update({ groups, history }) {
      const found = groups.find((each) => each.name === name);
      body.hidden = !found;
      if (!found) return show(top, heading("groups", name), empty("There is no such group, or you may not see it."));
      const tiles = [
        tile("Lag", count(found.lag), `offsets, over ${plural(found.topics.length, "topic")}`),
        tile("Members", count(found.members), found.members ? "connected" : "so its offsets can be reset"),
      ];
      show(top, heading("groups", name, badge(found.state)), h("div", { class: "tiles" }, tiles));
      lag.show(
        history,
        foremost(history, [name], (sample) => sample.groupLags),
      );
      ask(get(["groups", name]), (/** @type {GroupDetail} */ detail) => {
        show(trouble);
        offsets.show(detail.offsets);
      });
    },
  };
}
