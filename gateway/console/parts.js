// The parts that pages are made of.

import { link, messageOf } from "./api.js";
import { h, show } from "./dom.js";
import { count } from "./format.js";

/** @import { Child } from "./dom.js" */

const PAGE_ROWS = 50;
/** @type {Record<string, string>} */
const TONES = {
  streaming: "good",
  stable: "good",
  serving: "good",
  insert: "good",
  snapshotting: "busy",
  starting: "busy",
  update: "busy",
  view: "accent",
  retrying: "warn",
  removed: "warn",
  draining: "warn",
  truncate: "warn",
  failed: "bad",
  delete: "bad",
};

/** @param {string} word */
export function toneOf(word) {
  return Object.hasOwn(TONES, word) ? TONES[word] : "plain";
}

/** @param {string} word */
export function badge(word) {
  const spaced = word.replace(/(?<=[a-z])(?=[A-Z])/g, " ").toLowerCase();
  return h("span", { class: `badge ${toneOf(spaced)}` }, spaced);
}

/**
 * A message of the gateway's, with what it has between backticks set as code.
 * @param {string} text
 */
export function prose(text) {
  return text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));
}

/**
 * @param {"bad" | "warn" | "busy"} tone
 * @param {Child} title
 * @param {Child[]} body
 */
export function notice(tone, title, ...body) {
  return h("div", { class: `notice ${tone}` }, h("strong", {}, title), ...body);
}

/**
 * @param {Child} title
 * @param {Child[]} body
 */
export function card(title, ...body) {
  return h("section", { class: "card" }, h("h2", {}, title), ...body);
}

/**
 * @param {string} label
 * @param {Child} value
 * @param {Child} [note]
 */
export function tile(label, value, note) {
  return h("div", { class: "tile" }, h("span", {}, label), h("b", {}, value), h("small", {}, note));
}

/** @param {Child[]} text */
export function empty(...text) {
  return h("p", { class: "empty" }, ...text);
}

/** @param {[string, Child][]} pairs */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value);
  return h("dl", { class: "facts" }, ...known.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

/**
 * @template T
 * @typedef {{ title: string, cell: (item: T) => Child, order?: (item: T) => number, numeric?: boolean }} TableColumn
 */

/**
 * @template T
 * @param {TableColumn<T>[]} columns
 * @param {T[]} items
 * @param {(column: TableColumn<T>) => Child} [headerOf]
 */
export function table(columns, items, headerOf = (column) => column.title) {
  /** @param {TableColumn<T>} column */
  const style = (column) => ({ class: column.numeric || column.order ? "number" : undefined });
  /** @param {T} item */
  const row = (item) => h("tr", {}, ...columns.map((column) => h("td", style(column), column.cell(item))));
  const head = h("tr", {}, ...columns.map((column) => h("th", style(column), headerOf(column))));
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, head), h("tbody", {}, items.map(row))));
}

/**
 * A table that is searched, sorted and shown a page at a time, so that it costs the same with thousands of items.
 * @template T
 * @param {string} noun
 * @param {TableColumn<T>[]} columns
 * @param {(item: T) => string} nameOf
 * @param {Child} whenEmpty
 */
export function listing(noun, columns, nameOf, whenEmpty) {
  /** @type {{ items: T[], first: number, sorted: TableColumn<T> | null }} */
  const shown = { items: [], first: 0, sorted: null };
  /** @param {Partial<typeof shown>} change */
  const draw = (change) => {
    const { items, sorted } = Object.assign(shown, change);
    const words = search.value.toLowerCase().split(/\s+/);
    const found = items.filter((item) => words.every((word) => nameOf(item).toLowerCase().includes(word)));
    const order = sorted?.order;
    if (order) found.sort((a, b) => order(b) - order(a));
    const first = shown.first < found.length ? shown.first : 0;
    const end = Math.min(first + PAGE_ROWS, found.length);
    const nothing = () => (items.length ? `No ${noun} match.` : whenEmpty);
    show(body, found.length ? table(columns, found.slice(first, end), sorter) : empty(nothing()));
    show(
      pager,
      found.length > 0 && h("span", {}, `${count(first + 1)}–${count(end)} of ${count(found.length)}`),
      found.length > PAGE_ROWS && [
        button("Previous", () => draw({ first: first - PAGE_ROWS }), first === 0),
        button("Next", () => draw({ first: end }), end === found.length),
      ],
    );
  };
  /** @param {TableColumn<T>} column */
  const sorter = (column) => {
    const isSorted = column === shown.sorted;
    const onclick = () => draw({ sorted: isSorted ? null : column, first: 0 });
    const attributes = { type: "button", class: "sort", "aria-pressed": String(isSorted), onclick };
    return column.order ? h("button", attributes, column.title) : column.title;
  };
  const label = `Search ${noun}`;
  const oninput = () => draw({ first: 0 });
  const search = h("input", { type: "search", placeholder: label, "aria-label": label, oninput });
  const [body, pager] = [h("div"), h("div", { class: "pager" })];
  const element = h("section", { class: "card" }, h("div", { class: "toolbar" }, search, pager), body);
  return { element, show: (/** @type {T[]} */ items) => draw({ items }) };
}

/**
 * @param {string} label
 * @param {() => void} onclick
 */
export function button(label, onclick, disabled = false) {
  return h("button", { type: "button", onclick, disabled }, label);
}

/**
 * @param {() => void} submit
 * @param {Child[]} children
 */
export function form(submit, ...children) {
  const element = h("form", { class: "controls" }, ...children);
  element.onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  return element;
}

/**
 * Shows the answer to the last question asked, or why there is none, and never an older one that came late.
 * @param {(message: string) => void} fail
 */
export function lastAnswer(fail) {
  let asked = 0;
  /**
   * @template T
   * @param {Promise<T>} question
   * @param {(answer: T) => void} use
   */
  return async (question, use) => {
    const number = ++asked;
    try {
      const answer = await question;
      if (number === asked) use(answer);
    } catch (error) {
      if (number === asked) fail(messageOf(error));
    }
  };
}

/**
 * The title of one item's page, under a link to its list.
 * @param {string} section
 * @param {string} name
 * @param {Child[]} badges
 */
export function heading(section, name, ...badges) {
  const title = h("h1", {}, h("span", {}, name), ...badges);
  return h("div", { class: "heading" }, h("a", { href: link(section) }, section), title);
}

/**
 * @param {number} partitions
 * @param {() => void} onchange
 */
export function partitionChooser(partitions, onchange) {
  const options = Array.from({ length: partitions }, (_, value) => h("option", { value }, `Partition ${value}`));
  const element = h("select", { "aria-label": "Partition", hidden: partitions < 2, onchange }, options);
  return { element, number: () => Number(element.value) };
}
