/* Numbers, spans and instants as people read them, in the browser's locale and time zone. */

const numbers = new Intl.NumberFormat();
const shares = new Intl.NumberFormat(undefined, { style: "percent", maximumFractionDigits: 1 });
const instants = new Intl.DateTimeFormat(undefined, {
  month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit",
});
const minutes = new Intl.DateTimeFormat(undefined, {
  month: "short", day: "numeric", hour: "2-digit", minute: "2-digit",
});
const days = new Intl.DateTimeFormat(undefined, {
  month: "short", day: "numeric", timeZone: "UTC",
});

/** @type {[string, number][]} */
const UNITS_S = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];
/** @type {Record<string, string>} */
const WINDOWS = {
  "1s": "second", "1m": "minute", "1h": "hour", "1d": "day",
  day: "calendar day", week: "calendar week", month: "calendar month",
};

export const number = (/** @type {number} */ value) => numbers.format(value);
export const instant = (/** @type {string} */ iso) => instants.format(new Date(iso));
export const minute = (/** @type {string} */ iso) => minutes.format(new Date(iso));
/** The date as it is written, whatever its zone. */
export const day = (/** @type {string} */ iso) => days.format(new Date(iso.slice(0, 10)));

/**
 * Some is never shown as none, nor most as all.
 * @param {number} part
 * @param {number} whole
 */
export function percent(part, whole) {
  const between = part > 0 && part < whole;
  return shares.format(between ? Math.min(Math.max(part / whole, 0.001), 0.999) : part && 1);
}

/**
 * "1 node", "2 nodes".
 * @param {number} count
 * @param {string} noun
 */
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/**
 * In its two largest units: "42 s", "3 min 5 s".
 * @param {number} ms
 */
export function span(ms) {
  const seconds = Math.max(1, Math.ceil(ms / 1000));
  const first = UNITS_S.findIndex(([, size]) => seconds >= size);
  const [[unit, size], [smallUnit, smallSize] = ["", 1]] = UNITS_S.slice(first);
  const rest = Math.floor((seconds % size) / smallSize);
  return `${Math.floor(seconds / size)} ${unit}${rest ? ` ${rest} ${smallUnit}` : ""}`;
}

/**
 * "100 requests per minute, for each key".
 * @param {Reading} reading
 */
export function quota({ limit, unit, window, per, concurrent, refill }) {
  const each = per === "client" ? "" : `, for each ${per}`;
  if (limit === null) return `Unlimited ${unit}${each}`;
  if (concurrent) return `${number(limit)} at a time${each}`;
  const burst = refill && refill !== limit ? `, in bursts of ${number(limit)}` : "";
  return `${number(refill || limit)} ${unit} per ${WINDOWS[window] ?? window}${burst}${each}`;
}

/**
 * "n1, n2, n3 and 4 more".
 * @param {string[]} all
 */
export function names(all) {
  const shown = all.length > 4 ? [...all.slice(0, 3), `${all.length - 3} more`] : all;
  return [shown.slice(0, -1).join(", "), ...shown.slice(-1)].filter(Boolean).join(" and ");
}

/**
 * The API's messages are lower-case clauses.
 * @param {string} clause
 */
export const sentence = (clause) =>
  clause.charAt(0).toUpperCase() + clause.slice(1) + (/[.?]$/.test(clause) ? "" : ".");
