/* Calls to the node that served the page. The key travels only in the Authorization header, and
 * is kept in the tab's session storage, so it is gone when the tab closes. */

const KEY_ITEM = "sentinel-key";
const TIMEOUT_MS = 15000;

/** @typedef {Record<string, string | number | null | undefined>} Query */
/**
 * @typedef {object} Options
 * @property {string} [method]
 * @property {Query} [query] empty values are left out
 * @property {unknown} [body]
 * @property {Record<string, string>} [headers]
 */

export class ApiError extends Error {
  /**
   * @param {number} status 0 if no answer came
   * @param {string} message
   * @param {string} [field] the input at fault, such as "limits[0].window"
   */
  constructor(status, message, field = "") {
    super(message);
    this.status = status;
    this.field = field;
  }

  /** Whether the same request may succeed later. */
  get passes() {
    return this.status === 0 || this.status > 501;
  }
}

/**
 * For a catch clause: anything else is our own fault, and must not be shown as the node's.
 * @param {unknown} error
 */
export function asApiError(error) {
  if (error instanceof ApiError) return error;
  throw error;
}

export const session = {
  key: () => sessionStorage.getItem(KEY_ITEM),
  begin: (/** @type {string} */ key) => sessionStorage.setItem(KEY_ITEM, key),
  end: () => sessionStorage.removeItem(KEY_ITEM),
  /** Called when the node does not know the key. */
  onRejected: () => {},
};

/**
 * "?a=1&b=2", or nothing.
 * @param {Query} query
 */
export function queryString(query) {
  const pairs = Object.entries(query).map(([name, value]) => [name, String(value ?? "")]);
  const text = new URLSearchParams(pairs.filter(([, value]) => value)).toString();
  return text && `?${text}`;
}

/** @param {string} name @param {string} [rest] */
export const clientPath = (name, rest = "") => `v1/clients/${encodeURIComponent(name)}${rest}`;

/**
 * Resolves to a successful response, or rejects with an ApiError.
 * @param {string} path
 * @param {Options} options
 */
export async function request(path, { method, query = {}, body, headers } = {}) {
  const key = session.key();
  const timeout = new AbortController();
  const timer = setTimeout(() => timeout.abort(), TIMEOUT_MS);
  const response = await fetch(path + queryString(query), {
    method,
    headers: { Authorization: `Bearer ${key}`, ...headers },
    body: JSON.stringify(body),
    // Or the browser would queue requests for one address behind each other, across tabs.
    cache: "no-store",
    signal: timeout.signal,
  })
    .catch(noAnswer)
    .finally(() => clearTimeout(timer));
  if (response.ok) return response;

  if (response.status === 401 && key === session.key()) session.onRejected();
  // A proxy's error page is not JSON.
  const problem = await response.json().catch(() => ({}));
  const detail = problem.detail ?? `the answer was HTTP ${response.status}`;
  throw new ApiError(response.status, detail, problem.field);
}

/** @returns {never} */
export function noAnswer() {
  throw new ApiError(0, "this node does not answer");
}

/**
 * The same, for the JSON of its body.
 * @param {string} path
 * @param {Options} [options]
 * @returns {Promise<any>}
 */
export const call = async (path, options) => (await request(path, options)).json().catch(noAnswer);

/**
 * No name sorts after a tilde, so the node is spared the list of every client's shares.
 * @returns {Promise<Status>}
 */
export const loadStatus = () => call("status", { query: { after: "~" } });
