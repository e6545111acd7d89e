// What a view with a filter would hold, tried on the topic's newest changes.

import { get } from "./api.js";
import { h, show } from "./dom.js";
import { count, plural } from "./format.js";
import { card, empty, form, lastAnswer, notice, prose } from "./parts.js";
import { recordList } from "./records.js";

/** @import { Page, Records, Topic, TopicDetail } from "./types.js" */

const RECORDS_MAX = 100;

/**
 * JSON's strings are YAML's too, whatever they hold.
 * @param {string} topic
 * @param {string} filter
 */
function declaration(topic, filter) {
  const text = `views:\n  my-view:\n    from: ${JSON.stringify(topic)}\n    where: ${JSON.stringify(filter)}`;
  const how = prose("Add this to the configuration file, or to one that you give to `logweir apply`.");
  return card("To keep it as a view", h("div", { class: "padded" }, h("p", {}, how), h("pre", {}, text)));
}

/**
 * @param {Topic} topic
 * @returns {Page}
 */
export function preview({ name }) {
  const [list, verdict, own, keep] = [
    recordList(),
    h("div", { class: "notices" }),
    h("div", { class: "notices" }),
    h("div"),
  ];
  const ask = lastAnswer((message) => {
    list.element.hidden = true;
    show(verdict, notice("warn", "This filter cannot be used", h("p", {}, prose(message))));
    show(keep);
  });
  const run = () => {
    const where = filter.value;
    show(verdict, empty("Searching…"));
    ask(
      get(["topics", name, "records"], { where, as_view: "true", backward: "true", limit: String(RECORDS_MAX) }),
      (/** @type {Records} */ page) => {
        const found = `${count(page.records.length)} of the newest ${plural(page.scanned, "record")} pass.`;
        const rule = " An update that enters the filter is an insert, and one that leaves it a delete.";
        show(verdict, h("p", { class: "verdict" }, h("b", {}, found), rule));
        show(keep, declaration(name, where));
        list.element.hidden = false;
        list.forget();
        list.show(page, "No record passes.");
      },
    );
  };
  const placeholder = "total >= 100 AND country IN ('DE', 'FR')";
  const filter = h("input", { class: "sql", "aria-label": "Filter", placeholder, required: true, spellcheck: "false" });
  const controls = form(run, h("code", {}, "WHERE"), filter, h("button", { class: "primary" }, "Preview"));
  list.element.hidden = true;
  show(
    verdict,
    empty("Write a condition over the columns, and see what a view with it would hold. Nothing is changed."),
  );
  lastAnswer(() => show(own))(get(["topics", name]), (/** @type {TopicDetail} */ { where }) =>
    show(own, where && h("p", { class: "verdict" }, "It narrows this view's own filter: ", h("code", {}, where))),
  );
  const trial = h("section", { class: "card" }, h("div", { class: "toolbar" }, controls), own, verdict, list.element);
  return { element: h("div", { class: "stack" }, trial, keep) };
}
