// The nodes of a cluster, and which leads what.

import { link } from "./api.js";
import { h, show } from "./dom.js";
import { count } from "./format.js";
import { badge, card, empty, facts, notice, tile } from "./parts.js";

/** @import { Cluster, Page } from "./types.js" */

/** @param {string} name */
function journal(name) {
  const [, source] = name.split("sources/");
  return source
    ? h("a", { class: "badge accent", href: link("sources", source) }, source)
    : h("span", { class: "badge plain" }, name);
}

/** @param {Cluster} cluster */
function panel({ node, coordinator, nodes, journals }) {
  const leaderless = journals.filter(({ leader }) => leader === null).map(({ name }) => journal(name));
  /** @param {Cluster["journals"]} some */
  const names = (some) =>
    some.length
      ? h(
          "span",
          { class: "names" },
          some.map(({ name }) => journal(name)),
        )
      : "nothing";
  const cards = nodes.map(({ id, draining, kafka, admin, rack }) =>
    card(
      [`Node ${id}`, badge(draining ? "draining" : "serving"), id === node && h("small", {}, "this one")],
      facts([
        ["Kafka", kafka],
        ["HTTP", admin],
        ["Rack", rack],
        ["Leads", names(journals.filter(({ leader }) => leader === id))],
      ]),
    ),
  );
  const tiles = [
    tile("Nodes", count(nodes.length), `${count(nodes.filter(({ draining }) => draining).length)} draining`),
    tile("Journals", `${journals.length - leaderless.length} of ${journals.length}`, "have a leader"),
    tile("Coordinator", coordinator.reachable ? "Reachable" : "Unreachable", "from this node"),
  ];
  return [
    h("div", { class: "tiles" }, tiles),
    leaderless.length > 0 && notice("warn", "Waiting for a leader", h("p", { class: "names" }, leaderless)),
    h("div", { class: "charts" }, cards),
  ];
}

/** @returns {Page} */
export function cluster() {
  const element = h("div", { class: "stack" });
  const alone = () => empty("This node is not in a cluster, or you may not see it.");
  return {
    element,
    update: (state) => show(element, h("h1", {}, "Cluster"), state.cluster ? panel(state.cluster) : alone()),
  };
}
