// The versions of a topic's columns, newest first, each with what it changed.

import { get } from "./api.js";
import { h, show } from "./dom.js";
import { count, time } from "./format.js";
import { card, empty, lastAnswer, notice, prose, table } from "./parts.js";

/** @import { Column, Page, SchemaVersion, Topic } from "./types.js" */

/** @param {Column} column */
function declared({ type, nullable, key }) {
  return [type, nullable ? "" : " NOT NULL", key ? ", key" : ""].join("");
}

/**
 * @param {SchemaVersion} version
 * @param {SchemaVersion | undefined} earlier
 */
function changes({ columns }, earlier) {
  const old = new Map(earlier?.columns.map((column) => [column.name, declared(column)]));
  /** @type {(tone: string, text: string) => HTMLElement} */
  const mark = (tone, text) => h("span", { class: `badge ${tone}` }, text);
  const kept = columns.map((column) => {
    const [was, type] = [old.get(column.name), declared(column)];
    old.delete(column.name);
    const change = was === undefined ? mark("good", "added") : was !== type && mark("busy", `was ${was}`);
    return { name: column.name, type, change: earlier && change };
  });
  return [...kept, ...[...old].map(([name, type]) => ({ name, type, change: mark("bad", "dropped") }))];
}

/**
 * @param {SchemaVersion} version
 * @param {number} index
 * @param {SchemaVersion[]} all
 */
function describe(version, index, all) {
  const earlier = all.slice(0, index).findLast((other) => other.table === version.table);
  const since = `from offset ${count(version.offset)} · ${time(version.timestamp_ms)} UTC · ${version.format}${version.partial_before ? " · old rows hold only their key" : ""}`;
  /** @type {import("./parts.js").TableColumn<ReturnType<typeof changes>[number]>[]} */
  const columns = [
    { title: "Column", cell: ({ name }) => name },
    { title: "Type", cell: ({ type }) => h("code", {}, type) },
    { title: "Change", cell: ({ change }) => change },
  ];
  const title = [`Version ${index + 1}`, h("small", {}, version.table && `${version.table} · `, since)];
  return card(
    title,
    version.columns.length ? table(columns, changes(version, earlier)) : empty("Its records are an outbox's payloads."),
  );
}

/**
 * @param {Topic} topic
 * @returns {Page}
 */
export function schemas({ name, partitions }) {
  const element = h("div", { class: "stack versions" });
  const ask = lastAnswer((message) => show(element, notice("warn", prose(message))));
  ask(get(["topics", name, "schemas"]), (/** @type {{ partition: number, schemas: SchemaVersion[] }} */ answer) => {
    const versions = answer.schemas.map(describe).reverse();
    const note = partitions > 1 && h("small", {}, `The offsets are those of partition ${answer.partition}.`);
    show(element, versions.length ? [...versions, note] : empty("A schema is shown with the topic's first record."));
  });
  return { element };
}
