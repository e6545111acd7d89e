// A list of records, and beside it the chosen one with its row before and after.

import { h, show } from "./dom.js";
import { time } from "./format.js";
import { badge, empty, facts } from "./parts.js";

/** @import { KafkaRecord, Payload, Records, Row, Schema } from "./types.js" */

const SUMMARY_MAX_CHARS = 160;

/** @param {Payload} payload */
function textOf(payload) {
  return typeof payload === "string" ? payload : payload && `base64: ${payload.base64}`;
}

/**
 * A null is set apart from the text "NULL".
 * @param {string | null | undefined} value
 */
function cell(value) {
  return value === "" ? h("i", {}, "empty") : (value ?? h("i", {}, "NULL"));
}

/**
 * The key, and the columns that an update changed or that a new row has.
 * @param {KafkaRecord} record
 * @param {Schema | undefined} schema
 */
function summary({ key, value, before, after }, schema) {
  const row = after ?? before;
  if (!row || !schema?.columns.length) return [textOf(key), textOf(value)];
  const pairs = schema.columns.map((column, at) => ({ ...column, at, text: `${column.name}=${row[at] ?? "NULL"}` }));
  const isNews = (/** @type {number} */ at) => (after ? before?.[at] !== after[at] : row[at] !== null);
  const told = pairs.filter(({ key, at }) => !key && isNews(at));
  return [pairs.filter((pair) => pair.key), told].map((some) => some.map(({ text }) => text).join(", "));
}

/**
 * @param {Schema} schema
 * @param {Row | null | undefined} before
 * @param {Row | null | undefined} after
 */
function sideBySide({ columns, partial_before }, before, after) {
  const rows = columns.map(({ name, type, key }, at) => {
    const isUnlogged = partial_before && before?.[at] === null;
    const differs = before && after ? !isUnlogged && before[at] !== after[at] : true;
    /** @type {(row: Row | null | undefined, style: string) => HTMLElement} */
    const side = (row, style) => h("td", { class: row ? differs && style : "absent" }, row && cell(row[at]));
    const label = h("th", { scope: "row" }, name, h("small", {}, key ? `${type} · key` : type));
    const old = isUnlogged ? h("td", { class: "absent" }, h("i", {}, "not logged")) : side(before, "old");
    return h("tr", {}, label, old, side(after, "new"));
  });
  const head = h("tr", {}, ...["Column", "Before", "After"].map((title) => h("th", {}, title)));
  return h("table", { class: "sides" }, h("thead", {}, head), h("tbody", {}, rows));
}

/**
 * @param {KafkaRecord} record
 * @param {Schema | undefined} schema
 */
function detail(
  { partition, offset, timestamp_ms, op, position, before, after, key, value, headers, truncated },
  schema,
) {
  // As the text that was served: parsing it would round large numbers.
  const served = (/** @type {Payload} */ payload) => h("pre", {}, cell(textOf(payload)));
  return [
    h("h2", {}, `Offset ${offset}`, op && badge(op), h("small", {}, `partition ${partition}`)),
    facts([
      ["Time", `${time(timestamp_ms)} UTC`],
      ["Position", position && h("code", {}, position)],
      ["Table", schema?.table],
    ]),
    schema?.columns.length && (before || after) ? sideBySide(schema, before, after) : null,
    truncated && empty("Long values are cut short here. A Kafka client gets them whole."),
    h("h3", {}, "As a consumer gets it"),
    facts([
      ["Key", served(key)],
      ["Value", served(value)],
      ...headers.map(([name, text]) => /** @type {[string, Node]} */ ([name, served(text)])),
    ]),
  ];
}

export function recordList() {
  const [list, side] = [h("div", { class: "records" }), h("aside", { class: "record" })];
  /** @type {{ record: KafkaRecord, schema: Schema | undefined } | undefined} */
  let chosen;
  /**
   * The record that was clicked stays open while newer ones arrive.
   * @param {Records} page
   * @param {string} whenEmpty
   */
  const draw = (page, whenEmpty) => {
    const entries = page.records.map((record) => ({ record, schema: page.schemas[record.schema ?? -1] }));
    const open = chosen ?? entries[0];
    const rows = entries.map((entry) => {
      const { partition, offset, timestamp_ms, op } = entry.record;
      const [key, rest] = summary(entry.record, entry.schema).map((text) => text?.slice(0, SUMMARY_MAX_CHARS));
      const onclick = () => {
        chosen = entry;
        draw(page, whenEmpty);
      };
      const isOpen = open?.record.partition === partition && open.record.offset === offset;
      return h(
        "button",
        { type: "button", onclick, "aria-pressed": String(isOpen) },
        h("span", { class: "offset" }, String(offset)),
        h("time", { title: `${time(timestamp_ms)} UTC` }, time(timestamp_ms).slice(5, 19)),
        h("span", {}, badge(op ?? "record")),
        h("span", { class: "summary" }, h("b", {}, key), rest),
      );
    });
    show(list, rows.length ? rows : empty(whenEmpty));
    show(side, open && detail(open.record, open.schema));
  };
  return {
    element: h("div", { class: "split" }, list, side),
    show: draw,
    forget() {
      chosen = undefined;
    },
  };
}
