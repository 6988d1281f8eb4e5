/* Parts of a view that show what the node answers, with their loading and error states. Each part
 * loads and fails alone, so an outage takes away only what depends on the missing service. */

import { asApiError } from "./api.js";
import { button, fill, h, notice, patch, table, tableRow } from "./dom.js";
import { sentence, span } from "./format.js";

const RETRY_MS = 3000;

/**
 * Calls `action` after a delay, once the tab is visible, unless `element` has left the page.
 * @param {Element} element
 * @param {number} delayMs
 * @param {() => void} action
 */
function later(element, delayMs, action) {
  const run = () => {
    if (!element.isConnected) return;
    if (document.hidden) document.addEventListener("visibilitychange", run, { once: true });
    else action();
  };
  setTimeout(run, delayMs);
}

/**
 * With `everyMs` it refreshes itself by patch(), and keeps its last figures through a failure.
 * @template Data
 * @param {object} options
 * @param {string} options.subject what it shows, to start a sentence
 * @param {() => Promise<Data>} options.load
 * @param {(data: Data) => Child} options.render
 * @param {number} [options.everyMs]
 */
export function panel({ subject, load, render, everyMs }) {
  const problem = h("div", { role: "status" });
  const body = h("div", {}, h("p", { class: "loading" }, "Loading…"));
  const element = h("div", { class: "panel", "aria-busy": "true" }, problem, body);
  let latest = 0;
  let loadedAt = 0;

  /** @param {import("./api.js").ApiError} error */
  function showFailure({ message, passes }) {
    const keeps = Boolean(everyMs && loadedAt && passes);
    const age = keeps && h("span", { "aria-hidden": "true" },
      ` What is shown is ${span(Date.now() - loadedAt)} old.`);
    patch(problem, notice(passes ? "warning" : "bad",
      `${subject} cannot be ${keeps ? "refreshed" : "shown"}.`,
      [sentence(message), passes && " Trying again.", age]));
    body.classList.toggle("stale", keeps);
    if (keeps) return;
    fill(body);
    loadedAt = 0;
  }

  async function reload() {
    const mine = ++latest;
    const outcome = await load().then((data) => ({ data }), asApiError);
    if (mine !== latest) return;
    let delayMs = everyMs;
    if ("data" in outcome) {
      loadedAt = Date.now();
      fill(problem);
      body.classList.remove("stale");
      (everyMs ? patch : fill)(body, render(outcome.data));
    } else {
      showFailure(outcome);
      if (outcome.passes) delayMs = everyMs ?? RETRY_MS;
    }
    element.removeAttribute("aria-busy");
    if (delayMs) later(element, delayMs, () => mine === latest && reload());
  }

  reload();
  return {
    element,
    /** For when the question has changed, so that the old answer no longer stands. */
    reload() {
      loadedAt = 0;
      element.setAttribute("aria-busy", "true");
      reload();
    },
  };
}

/**
 * A table that grows a page at a time.
 * @template Row
 * @param {object} options
 * @param {string} options.subject
 * @param {(cursor: Cursor) => Promise<{rows: Row[], next: Cursor}>} options.load
 * @param {import("./dom.js").Column<Row>[]} options.columns
 * @param {() => Child} options.whenEmpty
 */
export function listPanel({ subject, load, columns, whenEmpty }) {
  /** @param {{rows: Row[], next: Cursor}} first */
  function render({ rows, next }) {
    if (!rows.length && !next) return whenEmpty();
    const list = table(columns, rows);
    const problem = h("div", { role: "status" });
    const more = button("Show more", async () => {
      if (more.hasAttribute("aria-busy")) return;
      more.setAttribute("aria-busy", "true");
      await load(next).then((page) => {
        list.tBodies[0].append(...page.rows.map((row) => tableRow(columns, row)));
        next = page.next;
        more.hidden = !next;
        fill(problem);
      }, (error) => fill(problem, notice("warning", sentence(asApiError(error).message))));
      more.removeAttribute("aria-busy");
    }, "more");
    return [h("div", { class: "card flush" }, list), problem, next !== null && more];
  }
  return panel({ subject, load: () => load(null), render });
}

/**
 * Controls whose every change asks a new question. Typing asks once it pauses.
 * @param {() => void} ask
 * @param {Child[]} controls
 */
export function filters(ask, ...controls) {
  let timer = 0;
  const soon = (/** @type {Event} */ event) => {
    event.preventDefault();
    clearTimeout(timer);
    timer = setTimeout(() => form.isConnected && ask(), event instanceof InputEvent ? 200 : 0);
  };
  const form = h("form", { class: "filters", role: "search", input: soon, submit: soon }, controls);
  return form;
}

/**
 * What a form's controls hold, as a query.
 * @param {HTMLFormElement} form
 */
export const valuesOf = (form) =>
  Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value)]));
