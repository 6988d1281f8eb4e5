/* Forms that write. The node is the only validator: its problems name a field, and are shown at
 * the control that has that name. */

import { asApiError } from "./api.js";
import { fill, h, notice } from "./dom.js";
import { names, plural, sentence } from "./format.js";

/**
 * The control named `path`, or the nearest that contains it: "plans" for "plans.pro.rpm".
 * @param {HTMLFormElement} form
 * @param {string} path
 */
function controlFor(form, path) {
  const found = [...form.querySelectorAll("[name]")].filter((control) => {
    const name = control.getAttribute("name");
    return path === name || path.startsWith(`${name}.`) || path.startsWith(`${name}[`);
  });
  return /** @type {HTMLElement | undefined} */ (found.pop());
}

/** @param {HTMLElement} control @param {import("./api.js").ApiError} error */
function showAt(control, { field, message }) {
  const isExact = field === control.getAttribute("name");
  const text = isExact ? sentence(message.replace(`${field}: `, "")) : message;
  control.closest(".field, fieldset")?.append(h("small", { id: "fault", role: "alert" }, text));
  control.setAttribute("aria-invalid", "true");
  control.setAttribute("aria-describedby", "fault");
  control.closest("details")?.setAttribute("open", "");
  control.focus();
}

/**
 * For a failure that no one control caused.
 * @param {HTMLElement} place
 * @param {import("./api.js").ApiError} error
 */
export const showProblem = (place, { message }) =>
  fill(place, notice("bad", sentence(message))).scrollIntoView({ block: "nearest" });

/**
 * @param {() => Promise<void>} send rejects with an ApiError
 * @param {Child} fields
 * @param {Child} actions
 */
export function writeForm(send, fields, actions) {
  const problem = h("div", { role: "alert" });
  const form = h("form", { class: "stack", novalidate: true, submit },
    fields, problem, h("div", { class: "actions" }, actions));

  /** @param {Event} event */
  async function submit(event) {
    event.preventDefault();
    if (form.hasAttribute("aria-busy")) return;
    form.setAttribute("aria-busy", "true");
    fill(problem);
    form.querySelector("#fault")?.remove();
    for (const control of form.querySelectorAll("[aria-invalid]")) {
      control.removeAttribute("aria-invalid");
      control.removeAttribute("aria-describedby");
    }
    const error = await Promise.resolve().then(send).catch(asApiError);
    form.removeAttribute("aria-busy");
    if (!error) return;
    const control = controlFor(form, error.field);
    if (control) showAt(control, error);
    else showProblem(problem, error);
  }
  return form;
}

/**
 * Says how far a write has got.
 * @param {string} what such as "Saved"
 * @param {Written} written
 */
export function receipt(what, { nodes: { applied, unconfirmed } }) {
  const count = `${applied.length} of ${plural(applied.length + unconfirmed.length, "node")}`;
  return notice(unconfirmed.length ? "warning" : "good", `${what}, and in force on ${count}.`,
    unconfirmed.length > 0 &&
      `No confirmation from ${names(unconfirmed)}. Each applies it once it reaches PostgreSQL.`);
}
