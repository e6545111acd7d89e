// Asks the gateway for its state again and again, and keeps the last minutes for the charts.

import { get, messageOf, Refusal } from "./api.js";

/** @import { Sample, State } from "./types.js" */

const INTERVAL_MS = 1000;
/** With very many topics the polls get rarer, so that they take at most this fraction of the time. */
const PAUSE_PER_POLL = 10;
const INTERVAL_MAX_MS = 10_000;
const HISTORY_MS = 300_000;
const NOT_FOUND = 404;

/**
 * @param {(state: State) => void} onState
 * @param {(message: string) => void} onFailure
 */
export async function poll(onState, onFailure) {
  /** @type {State | undefined} */
  let last;
  for (;;) {
    const started = performance.now();
    try {
      last = await measure(last);
    } catch (error) {
      onFailure(messageOf(error));
      await pause(INTERVAL_MS);
      continue;
    }
    onState(last);
    await pause(Math.min(Math.max(INTERVAL_MS, (performance.now() - started) * PAUSE_PER_POLL), INTERVAL_MAX_MS));
  }
}

/**
 * A tab that nobody sees costs the gateway nothing.
 * @param {number} milliseconds
 */
async function pause(milliseconds) {
  await new Promise((resolve) => setTimeout(resolve, milliseconds));
  if (document.hidden) await new Promise((resolve) => addEventListener("visibilitychange", resolve, { once: true }));
}

async function clusterIfAny() {
  try {
    return await get(["cluster"]);
  } catch (error) {
    if (error instanceof Refusal && error.status === NOT_FOUND) return null;
    throw error;
  }
}

/**
 * @param {State | undefined} last
 * @returns {Promise<State>}
 */
async function measure(last) {
  const node = await get(["node"]);
  const [{ topics }, { groups }, { views }, listed, cluster, configuration] = await Promise.all([
    get(["topics"]),
    get(["groups"]),
    node.sees_cluster ? get(["views"]) : { views: [] },
    node.sees_cluster ? get(["sources"]) : null,
    node.sees_cluster && (last?.cluster || !last?.node.sees_cluster) ? clusterIfAny() : null,
    node.sees_cluster ? get(["config"]) : null,
  ]);
  const state = { node, topics, groups, views, sources: listed?.sources ?? [], cluster, configuration, history: [] };
  const sample = sampleOf(state, last);
  return { ...state, history: [...(last?.history ?? []).filter(({ at }) => sample.at - at < HISTORY_MS), sample] };
}

/**
 * @param {State} state
 * @param {State | undefined} last
 * @returns {Sample}
 */
function sampleOf(state, last) {
  const at = Date.now();
  const seconds = Math.max(at - (last?.history.at(-1)?.at ?? 0), 1) / 1000;
  const ends = new Map(last?.topics.map((topic) => [topic.name, topic.end_offset]));
  const jumps = new Map(last?.sources.map((source) => [source.name, source.jumps]));
  // A jump moves the offsets without any record.
  const jumped = new Set(state.sources.filter((each) => each.jumps !== jumps.get(each.name)).map(({ name }) => name));
  const [topicRates, sourceRates, sourceLags] = [new Map(), new Map(), new Map()];
  for (const { name, kind, source, end_offset } of state.topics) {
    const rate = (end_offset - (ends.get(name) ?? end_offset)) / seconds;
    if (rate <= 0 || (source !== null && jumped.has(source))) continue;
    topicRates.set(name, rate);
    if (kind === "captured" && source !== null) sourceRates.set(source, (sourceRates.get(source) ?? 0) + rate);
  }
  for (const { name, lag_seconds } of state.sources) if (lag_seconds) sourceLags.set(name, lag_seconds);
  const lagging = state.groups.filter(({ lag }) => lag > 0);
  return { at, topicRates, sourceRates, sourceLags, groupLags: new Map(lagging.map(({ name, lag }) => [name, lag])) };
}

/** @param {State} state */
export function latest(state) {
  return /** @type {Sample} */ (state.history.at(-1));
}
