/* A client's latest decisions. The filters stay out of the address, since keys may be personal. */

import { call, clientPath } from "./api.js";
import { button, empty, field, foreign, input, mark, quiet, select } from "./dom.js";
import { instant, number, plural } from "./format.js";
import { filters, listPanel, valuesOf } from "./panel.js";

/** @type {Record<string, string>} */
const REASONS = {
  over_limit: "over the limit",
  cost_exceeds_limit: "costs more than the limit",
  store_unavailable: "no shared count",
};
const SOURCES = { shared: "Shared count", fallback: "Fallback", local: "Local", none: "No count" };

/** @param {Decision} decision */
function result({ allowed, reason, waited_ms: waitedMs }) {
  const why = reason && ` ${allowed ? "in shadow; " : ""}${REASONS[reason] ?? reason}`;
  return [allowed ? mark("good", "Allowed") : mark("bad", "Refused"), why && quiet(why),
    waitedMs ? quiet(` after ${number(waitedMs)} ms`) : null];
}

/** @param {Record<string, number>} cost */
function amounts({ requests = 1, ...others }) {
  const parts = Object.entries(others).map(([unit, amount]) => `${number(amount)} ${unit}`);
  const isImplied = requests === 1 && parts.length > 0;
  return (isImplied ? parts : [plural(requests, "request"), ...parts]).join(" + ");
}

/** @param {Decision} decision */
const costs = ({ cost, reserved }) =>
  [amounts(cost), reserved && quiet(`, settled from ${amounts(reserved)}`)];

/** @type {import("./dom.js").Column<Decision>[]} */
const COLUMNS = [
  { title: "Result", kind: "lead whole", cell: result },
  { title: "When", kind: "whole", cell: (row) => instant(row.at) },
  { title: "Caller", cell: (row) => foreign(row.caller) },
  { title: "Key", cell: (row) => foreign(row.key) },
  { title: "Cost", cell: costs },
  { title: "Decided by", cell: (row) => [SOURCES[row.source], quiet(` on ${row.node}`)] },
  { title: "Request ID", cell: (row) => foreign(row.request_id) },
];

/** @param {Identity} who @param {string} name */
export function decisionsView(who, name) {
  if (!who.postgres) {
    return empty("There is no audit.", "This node runs without PostgreSQL.");
  }
  const form = filters(() => list.reload(),
    field("Result", select("allowed", { "": "Any", true: "Allowed", false: "Refused" })),
    field("Decided by", select("source", { "": "Any", ...SOURCES })),
    field("Caller", input("caller")),
    field("Key", input("key")),
    field("Request ID", input("request_id")),
    button("Refresh", () => list.reload()));
  const list = listPanel({
    subject: "Decisions",
    load: (cursor) =>
      call(clientPath(name, "/decisions"), { query: { ...valuesOf(form), cursor, limit: 50 } })
        .then((page) => ({ rows: page.decisions, next: page.next })),
    columns: COLUMNS,
    whenEmpty: () => Object.values(valuesOf(form)).some(Boolean)
      ? empty("No decision matches.", "Callers, keys and request IDs must match exactly.")
      : empty("No decisions are recorded.",
        "Either there has been no check, or this client's audit keeps counts only."),
  });
  return [form, list.element];
}
