/* Who changed which client or key, and how. */

import { call } from "./api.js";
import { empty, foreign, h, quiet } from "./dom.js";
import { instant } from "./format.js";
import { listPanel } from "./panel.js";
import { link } from "./router.js";

const LINES_MAX = 12;
const VERBS = { create: "Created", update: "Changed", delete: "Deleted", reset: "Reset" };

/**
 * A document's plain values, by their paths.
 * @param {unknown} value
 * @returns {[string, string][]}
 */
function leaves(value, path = "") {
  if (value === null) return [];
  if (typeof value !== "object") return [[path, String(value)]];
  return Object.entries(/** @type {object} */ (value)).flatMap(([name, inner]) =>
    leaves(inner, Array.isArray(value) ? `${path}[${name}]` : path ? `${path}.${name}` : name));
}

/** @param {Change} change */
function differences({ before, after }) {
  if (before === "omitted" || after === "omitted") return quiet("too large to show");
  const [old, now] = [before, after].map((document) => new Map(leaves(document)));
  const paths = [...new Set([...old.keys(), ...now.keys()])]
    .filter((path) => path !== "hash" && old.get(path) !== now.get(path));
  /** @param {string} path */
  const line = (path) => h("li", {}, quiet([h("bdi", {}, path), " "]),
    old.has(path) && h("del", {}, old.get(path)), old.has(path) && now.has(path) && " → ",
    now.has(path) && h("ins", {}, now.get(path)));
  return h("ul", { class: "differences" }, paths.slice(0, LINES_MAX).map(line),
    paths.length > LINES_MAX && h("li", {}, quiet(`and ${paths.length - LINES_MAX} more`)));
}

/** @param {Change} change */
const summary = ({ action, kind, name }) => kind === "key"
  ? `${VERBS[action]} key ${name}`
  : [VERBS[action], " ", h("a", { href: link(["clients", name]) }, name)];

/**
 * Of one client, or of everything.
 * @param {Identity} who
 * @param {string} [client]
 */
export function historyView(who, client) {
  if (!who.postgres) return empty("There is no history.", "This node runs without PostgreSQL.");
  return listPanel({
    subject: "The history",
    load: (before) => call("v1/history", { query: { client, before, limit: 50 } })
      .then((page) => ({ rows: /** @type {Change[]} */ (page.changes), next: page.next })),
    columns: [
      { title: "Change", kind: "lead", cell: summary },
      { title: "When", kind: "whole", cell: (change) => instant(change.at) },
      { title: "By", cell: (change) => [foreign(change.author), quiet(` on ${change.node}`)] },
      { title: "Details", kind: "wide", cell: differences },
    ],
    whenEmpty: () => empty("Nothing has been changed yet.",
      "Changes made here or through the API are listed. Edits to a policy file are not."),
  }).element;
}
