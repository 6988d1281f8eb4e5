/* Every client, with the limit that it is nearest to. */

import { call } from "./api.js";
import { absent, empty, field, h, heading, input, quiet, select, table, tag } from "./dom.js";
import { number, plural, quota } from "./format.js";
import { fullness } from "./live.js";
import { filters, panel, valuesOf } from "./panel.js";
import { currentPlace, link, remember } from "./router.js";

const PAGE_SIZE = 50;
const ORDERS = { "": "Fullest first", name: "Name" };

/** @param {Gauge} gauge */
function usage(gauge) {
  if (!gauge.fullest) return absent();
  const { bar, words } = fullness(gauge.fullest, gauge);
  return h("div", { class: "gauge" }, bar, words);
}

/** @param {Gauge} gauge */
const title = ({ client, source, on_outage: onOutage, shadow }) => [
  h("a", { href: link(["clients", client]) }, client),
  onOutage === "closed" && tag("fails closed"),
  shadow && tag("shadow"),
  (source === "local" || source === "fallback") && tag(source),
];

/** @param {Gauge} gauge */
function limit({ fullest, source, domain }) {
  if (!fullest) return domain && quiet(`Envoy domain, ${plural(domain.rules, "rule")}`);
  const isShare = fullest.used !== null && source !== "shared";
  return [quota(fullest), isShare && quiet(", on this node")];
}

/** @param {Gauge} gauge */
const left = ({ fullest }) =>
  fullest && fullest.remaining !== null ? number(fullest.remaining) : absent();

/** @type {import("./dom.js").Column<Gauge>[]} */
const COLUMNS = [
  { title: "Client", kind: "lead", cell: title },
  { title: "Fullest limit", cell: limit },
  { title: "Left", kind: "number", cell: left },
  { title: "Usage", kind: "wide", cell: usage },
];

/** @param {number} offset @param {number} total @param {import("./api.js").Query} query */
function pager(offset, total, query) {
  /** @param {string} label @param {number} to */
  const step = (label, to) =>
    h("a", { class: "button", href: link(["clients"], { ...query, offset: to || null }) }, label);
  const past = Math.min(offset + PAGE_SIZE, total);
  return h("nav", { class: "heading", "aria-label": "Pages" },
    quiet(`${number(offset + 1)}–${number(past)} of ${number(total)}`),
    offset > 0 && step("Previous", Math.max(0, offset - PAGE_SIZE)),
    past < total && step("Next", past));
}

/** @param {Identity} who */
export function clientsView(who) {
  const { query } = currentPlace();
  const creates = who.role === "admin" && who.postgres;
  let offset = Number(query.get("offset")) || 0;
  const form = filters(
    () => {
      offset = 0;
      remember(valuesOf(form));
      list.reload();
    },
    field("Search by name", input("search", { type: "search", value: query.get("search") ?? "" })),
    field("Sort by", select("sort", ORDERS, query.get("sort") ?? "")));

  /** @param {{clients: Gauge[], total: number}} page */
  function render({ clients, total }) {
    const asked = valuesOf(form);
    if (clients.length) {
      return h("div", { class: "stack" },
        h("div", { class: "card flush" }, table(COLUMNS, clients)), pager(offset, total, asked));
    }
    if (total) {
      return empty("This page is past the end.", h("a", { href: link(["clients"]) }, "First page"));
    }
    if (asked.search) return empty("No client matches.");
    return empty("There are no clients yet.", creates && "A client is a named quota. Create one.");
  }
  const list = panel({
    subject: "Clients",
    everyMs: 5000,
    load: () => call("v1/usage", { query: { ...valuesOf(form), offset, limit: PAGE_SIZE } }),
    render,
  });
  const create = h("a", { class: "button primary", href: link(["new"]) }, "New client");
  return [heading("Clients", creates && create), form, list.element];
}
