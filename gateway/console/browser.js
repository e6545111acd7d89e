// Pages through a partition's records, follows its end, and jumps to an offset, a time or a position.

import { get } from "./api.js";
import { h, show } from "./dom.js";
import { count } from "./format.js";
import { button, form, lastAnswer, notice, partitionChooser, prose } from "./parts.js";
import { recordList } from "./records.js";

/** @import { Page, Records, Topic, TopicDetail } from "./types.js" */
/** @typedef {{ offset?: number, backward: boolean }} Place Without an offset, the start or the end. */

const PAGE_RECORDS = 50;
const JUMPS = new Map([
  ["offset", "An offset"],
  ["time", "2030-01-31 14:05 (UTC), or 15m ago"],
  ["position", "A GTID, file:offset or LSN"],
]);

/**
 * @param {string} name
 * @param {number} partition
 * @param {Place} place
 */
async function read(name, partition, { offset, backward }) {
  /** @type {TopicDetail} */
  const { offsets } = await get(["topics", name]);
  const { start_offset: start = 0, end_offset: end = 0 } = offsets[partition] ?? {};
  const from = Math.min(Math.max(offset ?? (backward ? end : start), start), end);
  const query = { offsets: `${partition}:${from}`, limit: String(PAGE_RECORDS), backward: String(backward) };
  /** @type {Records} */
  const page = await get(["topics", name, "records"], query);
  const next = page.next[partition] ?? from;
  return { page, start, end, low: Math.min(from, next), high: Math.max(from, next) };
}

/**
 * @param {Topic} topic
 * @returns {Page}
 */
export function browser({ name, kind, partitions }) {
  const [list, pager, trouble] = [recordList(), h("div", { class: "pager" }), h("div", { class: "notices" })];
  const following = { isOn: true, isBusy: false, end: -1 };
  const ask = lastAnswer((message) => show(trouble, notice("warn", prose(message))));

  /** @param {Awaited<ReturnType<typeof read>>} answer */
  const draw = ({ page, start, end, low, high }) => {
    show(trouble);
    list.show(page, start === end ? "This partition has no records." : "No record lies in this range of offsets.");
    show(
      pager,
      h("span", {}, high > low && `offsets ${count(low)}–${count(high - 1)}`),
      button("Oldest", () => go({ backward: false })),
      button("Older", () => go({ offset: low, backward: true }), low <= start),
      button("Newer", () => go({ offset: high, backward: false }), high >= end),
      h("button", { type: "button", class: "follow", "aria-pressed": String(following.isOn), onclick: toggle }, "Live"),
    );
  };
  /** @param {Place | Promise<Place>} place */
  const go = (place, follows = false) => {
    following.isOn = follows;
    list.forget();
    ask(
      Promise.resolve(place).then((at) => read(name, partition.number(), at)),
      draw,
    );
  };
  const toggle = () => go({ backward: true }, !following.isOn);

  /** @returns {Promise<Place>} */
  const locate = async () => {
    const text = target.value.trim();
    if (by.value === "offset") return { offset: Number(text.replaceAll(",", "")), backward: false };
    const { offsets } = await get(["topics", name, "offsets"], { [by.value]: text });
    return { offset: offsets[partition.number()], backward: false };
  };
  const hint = () => {
    target.placeholder = JUMPS.get(by.value) ?? "";
    target.pattern = by.value === "offset" ? String.raw`\s*\d[\d,]*\s*` : ".*";
  };
  const ways = [...JUMPS.keys()].filter((way) => way !== "position" || kind !== "produced");
  const by = h("select", { "aria-label": "Jump by", onchange: hint }, ...ways.map((way) => h("option", {}, way)));
  const target = h("input", { "aria-label": "Jump to", required: true });
  const partition = partitionChooser(partitions, () => go({ backward: true }, true));
  hint();
  const jump = form(() => go(locate()), partition.element, by, target, h("button", {}, "Jump"));
  return {
    element: h("section", { class: "card" }, h("div", { class: "toolbar" }, jump, pager), trouble, list.element),
    async update({ topics }) {
      const end = topics.find((topic) => topic.name === name)?.end_offset ?? 0;
      if (!following.isOn || following.isBusy || end === following.end) return;
      following.isBusy = true;
      await ask(read(name, partition.number(), { backward: true }), (answer) => {
        following.end = end;
        draw(answer);
      });
      following.isBusy = false;
    },
  };
}
