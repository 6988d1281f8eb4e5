/* A client's last 10, 15 or 30 days, from the audit. */

import { asApiError, call, clientPath, noAnswer, request } from "./api.js";
import { dailyChart } from "./daily.js";
import { button, card, empty, fill, foreign, h, meter, notice, quiet, table } from "./dom.js";
import { day, minute, number, percent, sentence, span } from "./format.js";
import { panel } from "./panel.js";
import { currentPlace, remember } from "./router.js";

const PERIODS_DAYS = ["10", "15", "30"];
const ROWS = 8;

let timezone = Intl.DateTimeFormat().resolvedOptions().timeZone;

/**
 * Asks for days as the reader has them; or in UTC, if PostgreSQL does not know that zone's name.
 * @template Answer
 * @param {(path: string, options: import("./api.js").Options) => Promise<Answer>} ask
 * @param {string} path
 * @param {import("./api.js").Query} query
 */
const inZone = (ask, path, query) =>
  ask(path, { query: { ...query, timezone } }).catch((error) => {
    if (error.field !== "timezone") throw error;
    timezone = "UTC";
    return ask(path, { query });
  });

/** @type {import("./dom.js").Column<Counts>[]} */
const COUNTS = [
  { title: "Allowed", kind: "number", cell: (row) => number(row.allowed) },
  { title: "Refused", kind: "number", cell: (row) => number(row.denied) },
];

/** @param {Trend} trend */
function totals({ total: { allowed, denied, charged } }) {
  /** @param {string} label @param {number} value @param {string} [kind] @param {string} [note] */
  const figure = (label, value, kind, note) =>
    h("div", {}, h("dt", { class: kind }, label),
      h("dd", {}, h("strong", { class: "figure" }, number(value)), note && quiet(` ${note}`)));
  return h("dl", { class: "totals" },
    figure("Allowed", allowed, "swatch allowed"),
    figure("Refused", denied, "swatch refused", percent(denied, allowed + denied)),
    Object.entries(charged).filter(([unit]) => unit !== "requests")
      .map(([unit, amount]) => figure(`Spent in ${unit}`, amount)));
}

/** @param {Trend} trend */
const dailyCard = (trend) =>
  h("section", { class: "card stack", "aria-label": "Checks by day" },
    totals(trend), dailyChart(trend.points),
    h("details", {}, h("summary", {}, `As a table (days in ${trend.timezone})`),
      table([{ title: "Day", cell: (point) => day(point.at) }, ...COUNTS], trend.points)));

/** @param {Trend} trend */
function callersCard({ callers, caller_count: count, total }) {
  /** @param {Trend["callers"][0]} row */
  const name = ({ caller, allowed }) =>
    [caller ? foreign(caller) : quiet("not labelled"), meter(allowed, total.allowed || 1)];
  return card("Callers", table([{ title: "Caller", cell: name }, ...COUNTS], callers),
    count > callers.length &&
      h("p", { class: "quiet" }, `The CSV has all ${number(count)} callers.`));
}

/** @param {RefusedKey[]} keys */
const refusedCard = (keys) =>
  card("Most refused keys", keys.length
    ? table([
      { title: "Key", cell: (row) => foreign(row.key) },
      { title: "Refused", kind: "number", cell: (row) => number(row.denied) },
    ], keys)
    : h("p", { class: "quiet" }, "No check with a key was refused."));

/** @param {Outage[]} outages one more than is shown, if there are more */
function outagesCard(outages) {
  /** @param {Outage} outage */
  const when = ({ from, to }) => [h("div", {}, minute(from)),
    quiet(`for up to ${span(Date.parse(to) - Date.parse(from))}`)];
  return card("Periods in fallback", outages.length
    ? table([{ title: "From", cell: when }, ...COUNTS], outages.slice(0, ROWS))
    : h("p", { class: "quiet" }, "None in this period."),
  outages.length > ROWS && h("p", { class: "quiet" }, `Only the latest ${ROWS} are shown.`));
}

/** @param {[Trend, {keys: RefusedKey[]}, {outages: Outage[]}]} answers */
function render([trend, { keys }, { outages }]) {
  if (!trend.total.allowed && !trend.total.denied) {
    return empty("No checks in this period.", "They appear here within a minute of being made.");
  }
  return h("div", { class: "stack" }, dailyCard(trend),
    trend.has_gaps && notice("warning", "The audit has a gap in this period.",
      "A node could not record everything, so some decisions may be missing."),
    h("div", { class: "grid" }, callersCard(trend), refusedCard(keys), outagesCard(outages)));
}

/**
 * A link could not carry the key, so the page fetches the file and hands it to the browser.
 * @param {string} name
 * @param {string} days
 */
async function download(name, days) {
  const response = await inZone(request, clientPath(name, "/export"), { days, by: "day,caller" });
  const href = URL.createObjectURL(await response.blob().catch(noAnswer));
  h("a", { href, download: `${name}-${days}-days.csv` }).click();
  URL.revokeObjectURL(href);
}

/** @param {Identity} who @param {string} name */
export function trendView(who, name) {
  if (!who.postgres) {
    return empty("There are no trends.", "This node runs without PostgreSQL, so it has no audit.");
  }
  let days = PERIODS_DAYS.find((each) => each === currentPlace().query.get("days")) ?? "30";
  /** @param {string} route @param {number} limit */
  const report = (route, limit) => inZone(call, clientPath(name, route), { days, limit });
  const trend = panel({
    subject: "Trends",
    everyMs: 60000,
    load: () =>
      Promise.all([report("/trend", ROWS), report("/refused", ROWS), report("/outages", ROWS + 1)]),
    render,
  });

  const choices = PERIODS_DAYS.map((value) => h("label", {},
    h("input", { type: "radio", name: "days", checked: value === days, change() {
      days = value;
      remember({ days });
      trend.reload();
    } }), `${value} days`));
  const problem = h("div", { role: "alert" });
  const save = () => download(name, days).then(() => fill(problem), (error) =>
    fill(problem, notice("bad", "Nothing was downloaded.", sentence(asApiError(error).message))));
  return h("section", { class: "stack" },
    h("div", { class: "heading" }, h("h2", {}, "Trends"),
      h("div", { class: "segments", role: "radiogroup", "aria-label": "Period" }, choices),
      button("Download CSV", save)),
    problem, trend.element);
}
