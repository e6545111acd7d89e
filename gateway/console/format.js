// Numbers and times, for reading at a glance.

const ABSENT = "–";
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

/** @typedef {number | null | undefined} Measure */

/** @param {Measure} value */
export function count(value) {
  return typeof value === "number" ? WHOLE.format(value) : ABSENT;
}

/** @param {Measure} value */
export function compact(value) {
  return typeof value === "number" ? COMPACT.format(value) : ABSENT;
}

/** @param {Measure} value */
export function rate(value) {
  return typeof value === "number" ? `${compact(value)}/s` : ABSENT;
}

/** @param {Measure} value */
export function bytes(value) {
  if (typeof value !== "number") return ABSENT;
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), BYTE_UNITS.length - 1);
  return `${(value / 1024 ** power).toFixed(power ? 1 : 0)} ${BYTE_UNITS[power]}`;
}

/** @param {Measure} seconds */
export function duration(seconds) {
  if (typeof seconds !== "number") return ABSENT;
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${Number(seconds.toFixed(1))} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${Number((seconds / 3600).toFixed(1))} h` : `${Math.round(seconds / 86_400)} days`;
}

/**
 * In UTC. A producer may give a record a time that no calendar has.
 * @param {number} milliseconds
 */
export function time(milliseconds) {
  const date = new Date(milliseconds);
  return Number.isNaN(date.getTime()) ? String(milliseconds) : date.toISOString().replace("T", " ").replace("Z", "");
}

/**
 * @param {number} number
 * @param {string} noun
 */
export function plural(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {Iterable<number>} values */
export function sum(values) {
  return [...values].reduce((total, value) => total + value, 0);
}

/** @param {Iterable<number>} values */
export function greatest(values) {
  return [...values].reduce((most, value) => Math.max(most, value), 0);
}
