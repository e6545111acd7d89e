// The gateway's routes, and the console's own addresses.

/** Longer than the gateway searches for records. */
const ANSWER_WAIT_MS = 30_000;

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {string[]} path
 * @param {Record<string, string>} query
 * @returns {Promise<any>}
 */
export async function get(path, query = {}) {
  // Relative, for a proxy that adds a prefix, and without the credentials that the page's address may hold.
  const url = new URL(["v1", ...path].map(encodeURIComponent).join("/"), location.origin + location.pathname);
  url.search = new URLSearchParams(query).toString();
  const response = await fetch(url, { signal: AbortSignal.timeout(ANSWER_WAIT_MS) });
  const text = await response.text();
  const isJson = response.headers.get("content-type")?.startsWith("application/json");
  if (response.ok) return JSON.parse(text);
  throw new Refusal(response.status, isJson ? JSON.parse(text).error : text);
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Refusal ? error.message : "the gateway does not answer";
}

/** @param {string[]} path */
export function link(...path) {
  return `#/${path.map(encodeURIComponent).join("/")}`;
}

/** The path that `link` made the current address from. */
export function currentPath() {
  try {
    return location.hash.split("/").slice(1).map(decodeURIComponent);
  } catch {
    return [];
  }
}
