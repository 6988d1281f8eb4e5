/* What a node's status means, in plain sentences, the most urgent first. */

import { names, number, plural, sentence, span } from "./format.js";

/** @typedef {{tone: import("./dom.js").Tone, text: string, detail?: string | null}} Finding */
/** @typedef {(status: Status) => Finding | false} Check */

const AUDIT_LATE_MS = 10000;

/** @param {Member} member @returns {member is Reporter} */
export const reports = (member) => "mode" in member;
/** @param {number} count */
const are = (count) => (count === 1 ? "is" : "are");
/** @param {number} count */
const waiting = (count) => `${plural(count, "decision")} ${are(count)} waiting in its journal`;

/** Nodes that --min-nodes expects count too, though nobody knows their names. */
const size = (/** @type {Status} */ { cluster }) =>
  Math.max(cluster.roster, cluster.members.filter(reports).length);

/** @param {Status} status */
function refusing({ clients: { fail_closed: count } }) {
  return `${plural(count, "fail-closed client")} ${are(count)} being refused`;
}

/**
 * A dead shard of a Redis Cluster takes only its own keys with it.
 * @type {Check}
 */
function shardAway({ node, redis: { servers = [], last_error: detail } }) {
  const lanes = servers.flatMap(({ address, lanes }) => lanes.map((one) => ({ address, ...one })));
  const open = lanes.filter(({ breaker }) => breaker !== "closed");
  return open.length > 0 && open.length < lanes.length && {
    tone: "bad",
    text: `Part of Redis is unreachable from ${node}: ` +
      `${names([...new Set(open.map(({ address }) => address))])}, with ${open.length} of ` +
      `${lanes.length} lanes. Keys there are on local budgets, or refused if they fail closed.`,
    detail,
  };
}

/** @type {Check} */
function redisAway(status) {
  const heard = status.cluster.members.filter(reports);
  const away = heard.filter((member) => member.mode === "fallback");
  if (!away.length) return false;
  const isEverywhere = away.length === heard.length;
  const from = isEverywhere ? "" : ` from ${names(away.map((member) => member.name))}`;
  const since = span(Math.max(...away.map((member) => member.mode_for_ms)));
  const unknown = size(status) - heard.length;
  const clauses = [
    `${away.length} of ${plural(size(status), "node")} ` +
      (away.length === 1 ? "is on a local budget" : "are on local budgets") +
      (unknown ? ` (${unknown} ${are(unknown)} not heard)` : ""),
    status.clients.fail_closed && refusing(status) + (isEverywhere ? "" : " there"),
  ];
  return {
    tone: status.clients.fail_closed ? "bad" : "warning",
    text: `Redis unreachable${from} for ${since}: ${clauses.filter(Boolean).join("; ")}.`,
    detail: status.mode === "fallback" ? status.redis.last_error : null,
  };
}

/** @type {Check} */
function restoring(status) {
  const awaited = status.cluster.members.filter((each) => each.awaited).map(({ name }) => name);
  return status.recovery.holding_closed && status.mode === "shared" && {
    tone: "bad",
    text: "Redis lost its counts: fail-closed clients are being refused until they are restored" +
      (awaited.length ? ` by ${names(awaited)}.` : "."),
    detail: awaited.length ? 'if a node is gone for good, run "sentinel forget NAME"' : null,
  };
}

/** @type {Check} */
function nodesMissing(status) {
  const { members } = status.cluster;
  const missing = members.filter(({ state, counted }) =>
    counted && (state === "dead" || state === "unheard"));
  const serving = members.filter(({ state }) => ["alive", "suspect", "registered"].includes(state));
  const expected = size(status) - members.filter((m) => m.counted && m.state === "left").length;
  if (!missing.length && serving.length >= expected) return false;
  const who = missing.length
    ? `${names(missing.map(({ name }) => name))} ${are(missing.length)} down or cut off`
    : "Fewer nodes have joined than --min-nodes expects";
  return {
    tone: "warning",
    text: `${who}: ${status.node} knows ${serving.length} of ${expected} to be serving.`,
  };
}

/** @type {Check} */
function gossipBlocked({ node, cluster: { gossip, members } }) {
  const unheard = members.filter(({ state }) => state === "registered").map(({ name }) => name);
  return Boolean(gossip) && unheard.length > 0 && {
    tone: "warning",
    text: `${names(unheard)} ${are(unheard.length)} seen in Redis, but not heard by ${node}.`,
    detail: "check UDP both ways, --advertise and the cluster secret",
  };
}

/** @type {Check} */
function postgresAway({ node, policies: { postgres }, audit }) {
  return Boolean(postgres?.error) && {
    tone: "warning",
    text: `PostgreSQL unreachable from ${node}: checks go on, but trends and changes are ` +
      `unavailable${audit.pending ? `; ${waiting(audit.pending)}` : ""}.`,
    detail: postgres?.error,
  };
}

/** @type {Check} */
function auditLate({ node, policies, audit }) {
  return !policies.postgres?.error && (audit.lag_ms ?? 0) > AUDIT_LATE_MS && {
    tone: "warning",
    text: `The audit of ${node} is ${span(audit.lag_ms ?? 0)} behind: ${waiting(audit.pending)}.`,
    detail: audit.worker_error,
  };
}

/**
 * A check for a field that holds a cause while something is wrong.
 * @param {Finding["tone"]} tone
 * @param {(status: Status) => string | null | undefined} cause
 * @param {string} text what follows the node's name
 * @returns {Check}
 */
const fault = (tone, cause, text) => (status) =>
  Boolean(cause(status)) && { tone, text: `${status.node} ${text}.`, detail: cause(status) };

/** @type {Check[]} */
const CHECKS = [
  (status) => shardAway(status) || redisAway(status),
  restoring,
  fault("bad", ({ audit }) => audit.journal_error, "cannot write its audit journal"),
  fault("bad", ({ cluster }) => cluster.gossip?.name_conflict, "shares its name with another node"),
  nodesMissing,
  gossipBlocked,
  postgresAway,
  auditLate,
  fault("warning", ({ audit }) => (audit.rows && audit.rows !== "all" ? "see --journal-max" : null),
    "has a nearly full journal, and keeps only counts of some decisions"),
  fault("warning", ({ audit }) => (audit.damaged_files ? "see its log" : null),
    "has found damage in its audit journal"),
  fault("warning", ({ policies }) => policies.file?.error,
    "cannot load a file of policies, and keeps the last good one"),
  fault("warning", ({ policies }) => names(Object.keys(policies.postgres?.refused ?? {})),
    "cannot apply some stored policies"),
  fault("warning", ({ table }) => table.ledger_error,
    "cannot save its local spending, so a restart would forget it"),
  fault("warning", ({ redis }) => redis.eviction_policy,
    "finds that Redis may evict counters; set its maxmemory-policy to noeviction"),
];

/** @param {Status} status @returns {Finding} */
function allWell(status) {
  const count = status.cluster.members.filter((m) => m.counted && m.state !== "left").length;
  const how = status.mode === "local" ? "locally, without Redis" : "in Redis";
  const text = `All is well: ${number(count)} of ${plural(count, "node")} ${are(count)} counting`;
  return { tone: "good", text: `${text} ${how}.` };
}

/**
 * There is always at least one.
 * @param {Status} status
 * @returns {Finding[]}
 */
export function findings(status) {
  const found = CHECKS.flatMap((check) => check(status) || [])
    .map((each) => ({ ...each, detail: each.detail && sentence(each.detail) }));
  return found.length ? found : [allWell(status)];
}
