// The list of sources, and one source.

import { link } from "./api.js";
import { chart, foremost } from "./chart.js";
import { h, show } from "./dom.js";
import { bytes, count, duration, rate } from "./format.js";
import { failure, progress, warnings } from "./health.js";
import { badge, card, empty, facts, heading, listing, tile } from "./parts.js";
import { latest } from "./poll.js";
import { topicListing } from "./topics.js";

/** @import { Page, Source } from "./types.js" */

/** @returns {Page} */
export function sources() {
  let rates = new Map();
  /** @type {import("./parts.js").TableColumn<Source>[]} */
  const columns = [
    { title: "Source", cell: ({ name }) => h("a", { href: link("sources", name) }, name) },
    { title: "State", cell: ({ state }) => badge(state) },
    { title: "Server", cell: ({ server }) => server },
    { title: "Position", cell: ({ position }) => position && h("code", {}, position) },
    { title: "Rate", cell: ({ name }) => rate(rates.get(name) ?? 0), order: ({ name }) => rates.get(name) ?? 0 },
    { title: "Lag", cell: (each) => duration(each.lag_seconds), order: (each) => each.lag_seconds ?? 0 },
    { title: "Log to read", cell: (each) => bytes(each.lag_bytes), order: (each) => each.lag_bytes ?? 0 },
  ];
  const list = listing("sources", columns, ({ name }) => name, "No source is configured.");
  const notices = h("div", { class: "notices" });
  return {
    element: h("div", { class: "stack" }, h("h1", {}, "Sources"), notices, list.element),
    update(state) {
      rates = latest(state).sourceRates;
      show(notices, state.sources.map(failure), state.sources.map(progress));
      list.show(state.sources);
    },
  };
}

/** @param {Source} source */
function tiles({ lag_seconds, lag_bytes, journal, retained_wal_bytes, slot }) {
  return [
    tile("Lag", duration(lag_seconds), "behind the database"),
    tile("Log to read", bytes(lag_bytes), "on the server"),
    tile("Commit age", duration(journal?.commit_age_seconds), "of the oldest uncommitted change"),
    tile("Tail", bytes(journal?.tail_bytes), "in memory"),
    slot !== undefined && tile("Retained WAL", bytes(retained_wal_bytes), `for the slot ${slot}`),
  ];
}

/** @param {NonNullable<Source["audit"]>} audit */
function auditLine({ finished_at, tables_done, tables_total, tables_different }) {
  if (!finished_at) return `${tables_done} of ${tables_total} tables done, of which ${tables_different} differ`;
  return `${tables_different} of ${tables_total} tables differed at ${finished_at}`;
}

/** @param {Source} source */
function details({ server, node, position, checkpoint, journal, jumps, audit, repairs = [], interventions = [] }) {
  const repairing = repairs.map(({ table, rows_done }) =>
    h("div", {}, `${table}: ${rows_done === null ? "waiting" : `${count(rows_done)} rows read`}`),
  );
  const orders = interventions.map(({ at, what }) => h("div", {}, `${at}: ${what}`));
  return facts([
    ["Server", server],
    ["Node", node !== null && String(node)],
    ["Position", position && h("code", {}, position)],
    ["Checkpoint", checkpoint && h("code", {}, checkpoint)],
    ["Commits", count(journal?.commits)],
    ["Jumps", count(jumps)],
    ["Repairs", repairing.length > 0 && repairing],
    ["Audit", audit && auditLine(audit)],
    ["Orders", orders.length > 0 && orders],
  ]);
}

/**
 * @param {string} name
 * @returns {Page}
 */
export function source(name) {
  const [top, about] = [h("div", { class: "stack" }), h("div")];
  const [rates, lag, topics] = [chart("Rate", rate), chart("Lag", duration), topicListing()];
  const charts = h("div", { class: "charts" }, rates.element, lag.element);
  const body = h("div", { class: "stack" }, charts, card("Details", about), topics.element);
  return {
    element: h("div", { class: "stack" }, top, body),
    update(state) {
      const found = state.sources.find((each) => each.name === name);
      body.hidden = !found;
      if (!found) return show(top, heading("sources", name), empty("There is no such source, or you may not see it."));
      const notices = h("div", { class: "notices" }, failure(found), progress(found), warnings(found));
      show(top, heading("sources", name, badge(found.state)), notices, h("div", { class: "tiles" }, tiles(found)));
      show(about, details(found));
      rates.show(
        state.history,
        foremost(state.history, [name], (sample) => sample.sourceRates),
      );
      lag.show(
        state.history,
        foremost(state.history, [name], (sample) => sample.sourceLags),
      );
      topics.show(
        state,
        state.topics.filter((topic) => topic.source === name),
      );
    },
  };
}
