// What is wrong, with its remedy, and how far snapshots are.

import { link } from "./api.js";
import { h } from "./dom.js";
import { count, duration, plural } from "./format.js";
import { notice, prose } from "./parts.js";

/** @import { Source, State } from "./types.js" */

/** A source's own page has them all. */
const SHOWN_MAX = 3;

/** @param {Source} source */
function named({ name }) {
  return h("a", { href: link("sources", name) }, name);
}

/** @param {Source} source */
export function failure(source) {
  const { error, state } = source;
  if (!error) return null;
  return notice(
    state === "failed" ? "bad" : "warn",
    [named(source), state === "failed" ? " has stopped" : ` is ${state}`],
    h("p", {}, prose(error.cause)),
    h("p", { class: "remedy" }, h("b", {}, "To fix it: "), prose(error.remedy)),
  );
}

/** @param {Source} source */
export function warnings(source, most = Number.POSITIVE_INFINITY) {
  const setAside = (source.set_aside ?? []).map((table) => `${table} is set aside`);
  const held = (source.held_deletes ?? []).map(
    ({ table, keys }) => `${plural(keys, "delete")} of ${table} wait for \`logweir source agree\` or \`decline\``,
  );
  const all = [...(source.warnings ?? []), ...setAside, ...held];
  if (!all.length) return null;
  const items = all.slice(0, most).map((text) => h("li", {}, prose(text)));
  return notice("warn", [named(source), ` has ${plural(all.length, "warning")}`], h("ul", {}, items));
}

/** @param {Source} source */
export function progress(source) {
  if (!source.snapshot) return null;
  const { table, tables_left, rows_done, rows_estimated, rows_per_second, seconds_left } = source.snapshot;
  const figures = [
    `${count(rows_done)} of about ${plural(rows_estimated, "row")}`,
    `${count(rows_per_second)} rows/s`,
    `${plural(tables_left, "table")} left`,
    ...(seconds_left ? [`about ${duration(seconds_left)} to go`] : []),
  ];
  return notice(
    "busy",
    [named(source), ` is taking a snapshot of ${table}`],
    h("progress", { value: rows_done, max: Math.max(rows_estimated, 1), "aria-label": "Snapshot" }),
    h("p", {}, figures.join(" · ")),
  );
}

/**
 * All that needs someone to act, the worst first.
 * @param {State} state
 */
export function errors({ sources, views, configuration, cluster }) {
  const text = (/** @type {string} */ message) => h("p", {}, prose(message));
  const unfit = views.filter(({ problem }) => problem).slice(0, SHOWN_MAX);
  const lost = "This node cannot reach the coordinator, so nothing fails over. Check it, and the network to it.";
  const all = [
    ...sources.map(failure),
    cluster?.coordinator.reachable === false &&
      notice("bad", "The coordinator does not answer", text(cluster.coordinator.problem ?? ""), text(lost)),
    ...(cluster?.journals ?? []).map(
      ({ name, problem }) => problem && notice("bad", `The journal ${name} has a problem`, text(problem)),
    ),
    configuration?.error &&
      notice("bad", "The last change of the configuration was refused", text(configuration.error)),
    ...unfit.map(({ name, problem }) =>
      notice("bad", `The view ${name} does not work as declared`, text(problem ?? "")),
    ),
  ];
  return all.filter((each) => each instanceof Element);
}

/** @param {State} state */
export function advice({ sources, configuration }) {
  const general = (configuration?.warnings ?? []).map((text) => h("li", {}, prose(text)));
  return [
    ...sources.map(progress),
    ...sources.map((source) => warnings(source, SHOWN_MAX)),
    general.length > 0 && notice("warn", "Configuration", h("ul", {}, general)),
  ];
}
