// Shows the page that the address names, and keeps it and the bar above it up to date.

import { currentPath, link } from "./api.js";
import { cluster } from "./cluster.js";
import { h, show } from "./dom.js";
import { plural, sum } from "./format.js";
import { group, groups } from "./groups.js";
import { errors } from "./health.js";
import { overview } from "./overview.js";
import { notice, prose } from "./parts.js";
import { poll } from "./poll.js";
import { source, sources } from "./sources.js";
import { topic, topics } from "./topics.js";

/** @import { Page, State } from "./types.js" */

/** @type {{ path: string, title: string, all: () => Page, one?: (name: string, tab?: string) => Page, isFor?: (state: State) => unknown }[]} */
const SECTIONS = [
  { path: "", title: "Overview", all: overview },
  { path: "sources", title: "Sources", all: sources, one: source, isFor: ({ node }) => node.sees_cluster },
  { path: "topics", title: "Topics", all: topics, one: topic },
  { path: "groups", title: "Groups", all: groups, one: group },
  { path: "cluster", title: "Cluster", all: cluster, isFor: (state) => state.cluster },
];

const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @type {{ state?: State, page?: Page, failure?: string | undefined }} */
const now = {};

function health() {
  if (!now.state || now.failure)
    return { tone: now.failure ? "bad" : "plain", text: now.failure ? "Disconnected" : "Connecting" };
  const problems = errors(now.state).length;
  if (problems) return { tone: "bad", text: plural(problems, "problem") };
  const warnings = sum(now.state.sources.map((each) => each.warnings?.length ?? 0));
  if (warnings) return { tone: "warn", text: plural(warnings, "warning") };
  // Who may not see the sources cannot be told that they are well.
  return { tone: "good", text: now.state.node.sees_cluster ? "Healthy" : "Connected" };
}

function drawBar() {
  const [{ state, failure }, [path = ""], { tone, text }] = [now, currentPath(), health()];
  const sections = SECTIONS.filter(({ isFor }) => !isFor || (state && isFor(state)));
  const links = sections.map((each) =>
    h("a", { href: link(each.path), "aria-current": each.path === path && "page" }, each.title),
  );
  const who =
    state &&
    [state.node.user !== "ANONYMOUS" && state.node.user, `node ${state.node.node}`, `v${state.node.version}`]
      .filter(Boolean)
      .join(" · ");
  show(
    byId("bar"),
    h("a", { class: "brand", href: link("") }, h("img", { src: "console/icon.svg", alt: "" }), "logweir"),
    h("nav", {}, links),
    h("small", {}, who),
    h("a", { class: `badge dot ${tone}`, href: link("") }, text),
  );
  const stale = h("p", {}, state ? "What is shown is from before. Trying again…" : "Trying again…");
  show(byId("connection"), failure && notice("bad", prose(failure), stale));
}

function navigate() {
  const [path, name, tab] = currentPath();
  const section = SECTIONS.find((each) => each.path === path);
  now.page = name && section?.one ? section.one(name, tab) : (section?.all ?? overview)();
  document.title = [name, section?.title, "logweir"].filter(Boolean).join(" · ");
  byId("page").replaceChildren(now.page.element);
  scrollTo(0, 0);
  draw();
}

function draw() {
  drawBar();
  byId("page").hidden = !now.state;
  if (now.state) now.page?.update?.(now.state);
}

addEventListener("hashchange", navigate);
navigate();
poll(
  (state) => {
    Object.assign(now, { state, failure: undefined });
    draw();
  },
  (failure) => {
    now.failure = failure;
    drawBar();
  },
);
