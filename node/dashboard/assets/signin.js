/* The sign-in page. */

import { ApiError, call, loadStatus, session } from "./api.js";
import { field, h, input, notice } from "./dom.js";
import { writeForm } from "./form.js";
import { sentence } from "./format.js";

export const brand = () =>
  h("div", { class: "brand" }, h("img", { src: "dashboard/icon.svg", alt: "" }), "Sentinel");

/**
 * Who the session's key is. Rejects one that could show nothing here.
 * @returns {Promise<Identity>}
 */
export async function identify() {
  /** @type {Identity} */
  const who = await call("v1/identity");
  if (who.role === "gateway") throw new ApiError(403, "a gateway key can only make checks", "key");
  if (!who.client) {
    await loadStatus().catch((error) => {
      if (error.status !== 404) throw error;
      throw new ApiError(403, "this address is for clients' keys; open the admin port", "key");
    });
  }
  return who;
}

/** @param {(who: Identity) => void} enter @param {string} [why] the last session ended */
export function signInView(enter, why) {
  const key = input("key", { type: "password", autocomplete: "current-password" });

  async function signIn() {
    const secret = key.value.trim().replace(/^Bearer\s+/i, "");
    if (!/^[ -~]+$/.test(secret)) {
      throw new ApiError(400, secret ? "a key has only ASCII characters" : "enter a key", "key");
    }
    session.begin(secret);
    enter(await identify().catch((error) => {
      session.end();
      throw error.status === 401 ? new ApiError(401, error.message, "key") : error;
    }));
  }

  return h("main", { class: "signin stack" }, brand(),
    why && notice("warning", sentence(why)),
    h("div", { class: "card stack" }, h("h1", {}, "Sign in"),
      writeForm(signIn,
        field("Key", key, "A client's key, a viewer key or the admin token. It is kept in this " +
          "tab only."),
        h("button", { class: "primary" }, "Sign in"))));
}
