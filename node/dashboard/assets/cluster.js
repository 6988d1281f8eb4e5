/* The cluster as the serving node sees it. It needs neither Redis nor PostgreSQL. */

import { loadStatus } from "./api.js";
import { absent, h, heading, mark, notice, quiet, table, tag } from "./dom.js";
import { findings, reports } from "./findings.js";
import { names, percent, plural, span } from "./format.js";
import { panel } from "./panel.js";
import { link } from "./router.js";

/** @typedef {import("./dom.js").Tone} Tone */

/** @type {Record<Member["state"], [Tone, string]>} */
const STATES = {
  alive: ["good", "Alive"],
  suspect: ["warning", "Suspect"],
  dead: ["bad", "Dead"],
  left: ["info", "Left"],
  registered: ["info", "Seen in Redis"],
  unheard: ["bad", "Unheard"],
};
/** @type {Record<Mode, [Tone, string]>} */
const MODES = {
  shared: ["good", "Shared"],
  fallback: ["warning", "Fallback"],
  local: ["info", "Local"],
};
/** @type {Record<Reporter["breaker"], [Tone, string]>} */
const BREAKERS = {
  closed: ["good", "Closed"],
  open: ["bad", "Open"],
  half_open: ["warning", "Probing"],
};

/** @param {Reporter} member */
function hearing({ live, roster, unheard }) {
  if (live >= roster) return roster > 1 ? `All ${roster}` : "Itself";
  return [mark("warning", `${live} of ${roster}`),
    unheard.length > 0 && quiet(`, not ${names(unheard)}`)];
}

/** @param {Reporter} member @param {Status["audit"]} audit of this node, which knows its own lag */
function auditLag({ self, audit_pending: reported }, audit) {
  const pending = self ? audit.pending : reported;
  if (!audit.enabled) return quiet("No audit");
  if (!pending) return "None";
  return [plural(pending, "decision"), self && quiet(`, ${span(audit.lag_ms ?? 0)}`)];
}

/** @param {Status} status */
function membersTable({ cluster, audit }) {
  /** @param {string} title @param {(member: Reporter) => Child} cell */
  const reported = (title, cell) => ({
    title,
    cell: (/** @type {Member} */ member) => (reports(member) ? cell(member) : absent()),
  });
  return table([
    { title: "Node", kind: "lead", cell: ({ name, self, awaited }) =>
      [name, self && tag("this node"), awaited && tag("awaited")] },
    { title: "State", cell: ({ state }) => mark(...STATES[state]) },
    reported("Mode", (m) => [mark(...MODES[m.mode]), quiet(` for ${span(m.mode_for_ms)}`)]),
    reported("Breaker", (m) => (m.mode === "local" ? absent() : mark(...BREAKERS[m.breaker]))),
    reported("Share", ({ live, roster }) => percent(2, Math.max(2 * live, roster))),
    reported("Hears", hearing),
    reported("Audit lag", (member) => auditLag(member, audit)),
  ], cluster.members);
}

/** @param {Status} status */
function render(status) {
  const [first, ...rest] = findings(status);
  const { node, cluster, version, uptime_ms: uptimeMs } = status;
  return h("div", { class: "stack" },
    h("div", { class: "verdict" }, notice(first.tone, first.text, first.detail)),
    rest.map(({ tone, text, detail }) => notice(tone, text, detail)),
    h("div", { class: "card flush" }, membersTable(status)),
    h("p", { class: "quiet note" },
      "A node's share is its part of each client's local budget, which without Redis is half " +
      "the quota by default. ",
      !cluster.gossip && cluster.members.length > 1 && "Without --gossip, peers send no reports. ",
      `Cluster ${cluster.name} as seen by ${node}, version ${version}, up ${span(uptimeMs)}.`));
}

export const clusterView = () => [
  heading("Cluster"),
  panel({ subject: "The cluster", everyMs: 1000, load: loadStatus, render }).element,
];

/** The most urgent finding, for the top of other views. Nothing while all is well. */
export function clusterBanner() {
  const { element } = panel({
    subject: "The cluster's state",
    everyMs: 2000,
    load: loadStatus,
    render(status) {
      const [{ tone, text }, ...rest] = findings(status);
      return tone !== "good" && notice(tone, text, h("a", { href: link(["cluster"]) },
        rest.length ? `See the cluster, and ${rest.length} more` : "See the cluster"));
    },
  });
  element.classList.add("banner");
  return element;
}
