/* The address's fragment names the view, so links and the back button work. */

import { queryString } from "./api.js";

/** @typedef {import("./api.js").Query} Query */

/** @type {Child} */
let parcel = null;

/** @param {string[]} path @param {Query} [query] */
export const link = (path, query = {}) => `#/${path.join("/")}${queryString(query)}`;

export function currentPlace() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  return { path: path.split("/").filter(Boolean), query: new URLSearchParams(query) };
}

/**
 * Records a view's own state in the address, without drawing it again.
 * @param {Query} query
 */
export const remember = (query) => history.replaceState(null, "", link(currentPlace().path, query));

/**
 * Opens another view, with a message on top.
 * @param {string[]} path
 * @param {Child} message
 */
export function go(path, message) {
  parcel = message;
  location.hash = link(path);
}

/** The message that go() left, once. */
export function takeMessage() {
  const message = parcel;
  parcel = null;
  return message;
}
