/* A client's usage against each of its limits, second by second. It needs no PostgreSQL. */

import { call, clientPath } from "./api.js";
import { empty, field, fill, h, input, mark, meter, notice, quiet } from "./dom.js";
import { number, percent, plural, quota, span } from "./format.js";
import { filters, panel, valuesOf } from "./panel.js";

const NEAR = 0.8;

/**
 * How full a limit is, as a bar and in words.
 * @param {Reading} reading
 * @param {ClientState} client
 */
export function fullness({ per, used, limit }, { source, shadow }) {
  if (source === "none") return { words: mark(shadow ? "warning" : "bad", "Cannot be counted") };
  if (limit === null) return { words: quiet("No limit applies") };
  if (used === null) return { words: quiet(`Counted for each ${per}`) };
  const tone = used >= limit ? "bad" : used >= NEAR * limit ? "warning" : "info";
  const text = used >= limit ? "Used up" : `${percent(used, limit)} used`;
  return {
    bar: meter(used, limit, tone),
    words: tone === "info" ? quiet(text) : mark(tone, text),
  };
}

/** @param {Reading} reading @param {Usage} usage */
function limitCard(reading, usage) {
  const { name, per, used, remaining, reset_ms: resetMs } = reading;
  const { bar, words } = fullness(reading, usage);
  const needsKey = !bar && reading.limit !== null && usage.source !== "none";
  const isShare = bar && (usage.source === "fallback" || usage.source === "local");
  return h("section", { class: "card limit", "aria-label": `Limit ${name}` },
    h("div", { class: "spread title" },
      h("h3", {}, quota(reading), isShare && ", on this node"), name !== "default" && quiet(name)),
    used !== null && remaining !== null && h("p", {},
      h("strong", { class: "figure" }, number(remaining)), quiet(` left, ${number(used)} spent`)),
    bar,
    needsKey ? quiet(`Enter the ${per} above to see how much it has left.`)
      : h("div", { class: "spread" }, words, !!resetMs && quiet(`All back in ${span(resetMs)}`)));
}

/** @param {Usage} usage */
function explain({ source, shadow }) {
  return [
    source === "fallback" && notice("warning", "Redis is unreachable: on local budgets.",
      "Each node allows only its own share of the quota until Redis is back. These figures are " +
      "those of the node that answered."),
    source === "none" && !shadow && notice("bad", "The shared count is unavailable.",
      "This client fails closed, so its checks are refused until Redis is back and restored."),
    shadow && notice("info", "Shadow mode.", "Checks are counted, but none is refused."),
  ];
}

/** @param {string} name */
export function liveView(name) {
  const lookup = filters(() => live.reload());
  let dividers = "";

  /**
   * Offers a box for each key that divides a limit.
   * @param {Usage} usage
   */
  function offerLookup({ limits }) {
    const keys = [...new Set(limits.map(({ per }) => per))].filter((per) => per !== "client");
    if (keys.join() === dividers) return;
    dividers = keys.join();
    fill(lookup, keys.map((key) => field(`For ${key}`, input(`keys.${key}`))),
      keys.length > 0 && field("On plan", input("plan", { placeholder: "none" })));
  }

  const live = panel({
    subject: "Live usage",
    everyMs: 1000,
    load: () => call(clientPath(name, "/usage"), { query: valuesOf(lookup) }),
    render(/** @type {Usage} */ usage) {
      offerLookup(usage);
      return h("div", { class: "stack" }, h("div", { class: "stack", role: "status" },
        explain(usage)),
      usage.domain
        ? empty(`An Envoy domain with ${plural(usage.domain.rules, "rule")}.`,
          "Each descriptor is counted apart; see Decisions.")
        : h("div", { class: "grid" }, usage.limits.map((each) => limitCard(each, usage))));
    },
  });
  return h("section", { class: "stack" },
    h("div", { class: "heading" }, h("h2", {}, "Right now"), lookup), live.element);
}
