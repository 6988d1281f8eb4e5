/* Creates and edits a client. A control is named by its path in the policy, and an empty one
 * leaves its field out, so defaults stay defaults. Fields that have no control are kept. */

import { ApiError, asApiError, call, clientPath, noAnswer, request } from "./api.js";
import { button, confirmed, field, h, heading, input, notice, select } from "./dom.js";
import { receipt, showProblem, writeForm } from "./form.js";
import { panel } from "./panel.js";
import { go } from "./router.js";

const LIMITS_MAX = 8;

/**
 * A field of a policy. With `choices` it is a menu, whose empty value is the default.
 * @typedef {object} Spec
 * @property {string} name
 * @property {string} label
 * @property {string} [usual] the default
 * @property {Record<string, string>} [choices]
 * @property {string} [hint]
 * @property {boolean} [json]
 */
/** @typedef {Record<string, any>} Fields */

/** @type {Spec[]} */
const LIMIT = [
  { name: "limit", label: "Limit", hint: "0 refuses everything" },
  { name: "window", label: "Window", hint: "10s, 1m, month…" },
  { name: "unit", label: "Unit", usual: "requests" },
  { name: "per", label: "Per", usual: "client", hint: "or key, account…" },
  { name: "name", label: "Name", usual: "default", hint: "renaming resets it" },
];
/** @type {Spec[]} */
const LIMIT_EXTRAS = [
  { name: "algorithm", label: "Algorithm",
    choices: { "": "Default", sliding: "Sliding", strict: "Strict", fixed: "Fixed",
      bucket: "Bucket" } },
  { name: "burst", label: "Burst", hint: "of a bucket" },
  { name: "timezone", label: "Time zone", hint: "of a day, week or month" },
  { name: "concurrent", label: "Concurrent", hint: "instead of a limit" },
  { name: "lease", label: "Lease", hint: "instead of a window" },
  { name: "key_type", label: "Keys are", usual: "text", choices: { "": "Text", ip: "Addresses" } },
  { name: "optional", label: "Without the key", usual: "false",
    choices: { "": "An error", true: "Skip it" } },
  { name: "margin", label: "Margin", usual: "0" },
  { name: "spread", label: "Nodes a key reaches", usual: "all" },
];
/** @type {Spec[]} */
const BEHAVIOUR = [
  { name: "on_outage", label: "Without Redis", usual: "open",
    choices: { "": "Use a share", closed: "Refuse" } },
  { name: "outage_fraction", label: "Outage fraction", usual: "0.5" },
  { name: "counting", label: "Counting", usual: "shared",
    choices: { "": "Shared", local: "Local" } },
  { name: "audit", label: "Audit",
    choices: { "": "Default", decisions: "Decisions", counts: "Counts only" } },
  { name: "shadow", label: "Over the limit", usual: "false",
    choices: { "": "Refuse", true: "Only record" } },
];
/** @type {Spec[]} */
const SIZES = [
  { name: "plans", label: "Plans", json: true, hint: 'JSON, such as {"pro": 600}' },
  { name: "overrides", label: "Overrides", json: true,
    hint: 'JSON by key, such as {"monitor": "unlimited"}' },
];

/** @param {Spec} spec @param {unknown} value */
function control({ name, usual, choices, json }, value) {
  if (json) {
    const text = value === undefined ? "" : JSON.stringify(value, null, 2);
    return h("textarea", { name, rows: 5, spellcheck: "false" }, text);
  }
  const text = String(value ?? "");
  if (choices) return select(name, choices, text === usual ? "" : text);
  return input(name, { value: text, placeholder: usual });
}

/** @param {string} name @param {string} text */
function parseJson(name, text) {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new ApiError(400, `${name}: ${/** @type {Error} */ (error).message}`, name);
  }
}

/**
 * A row of controls over some of `fields`.
 * @param {Spec[]} specs
 * @param {Fields} fields
 */
function group(specs, fields) {
  const controls = specs.map((spec) => control(spec, fields[spec.name]));
  return {
    element: h("div", { class: "fields" },
      specs.map(({ label, hint }, i) => field(label, controls[i], hint))),
    /** Reads the controls, having named each by its path. */
    read: (prefix = "") => Object.fromEntries(specs.map(({ name, json }, i) => {
      controls[i].name = prefix + name;
      const text = controls[i].value.trim();
      return [name, text ? (json ? parseJson(name, text) : text) : undefined];
    })),
    isUsed: specs.some(({ name }) => name in fields),
  };
}

/** @param {Fields[]} limits */
function limitsEditor(limits) {
  /** @type {Map<HTMLFieldSetElement, (path: string) => Fields>} */
  const rows = new Map();
  const list = h("div", { class: "limits" });
  const add = button("Add a limit", () => addRow({}).querySelector("input")?.focus());

  function recount() {
    add.hidden = rows.size >= LIMITS_MAX;
    [...rows.keys()].forEach((row, i) => row.setAttribute("aria-label", `Limit ${i + 1}`));
  }

  /** @param {Fields} limit */
  function addRow(limit) {
    const [main, extras] = [LIMIT, LIMIT_EXTRAS].map((specs) => group(specs, limit));
    const remove = button("Remove", () => {
      rows.delete(row);
      row.remove();
      recount();
      add.focus();
    }, "plain remove");
    const row = h("fieldset", {}, main.element,
      h("details", { open: extras.isUsed }, h("summary", {}, "More"), extras.element), remove);
    rows.set(row, (path) => ({ ...limit, ...main.read(`${path}.`), ...extras.read(`${path}.`) }));
    list.append(row);
    recount();
    return row;
  }

  limits.forEach(addRow);
  return {
    element: h("section", { class: "card" }, h("h3", {}, "Limits"), list, add),
    read: () => [...rows].map(([row, read], i) => read((row.name = `limits[${i}]`))),
  };
}

/** @param {Fields} policy */
function policyEditor(policy, disabled = false) {
  const limits = limitsEditor(policy.limits);
  const [behaviour, sizes] = [BEHAVIOUR, SIZES].map((specs) => group(specs, policy));
  return {
    element: h("fieldset", { class: "stack policy", disabled }, limits.element,
      h("section", { class: "card" }, h("h3", {}, "Behaviour"), behaviour.element),
      h("details", { class: "card", open: sizes.isUsed },
        h("summary", {}, "Plans and overrides"), sizes.element)),
    read: () => ({ ...policy, limits: limits.read(), ...behaviour.read(), ...sizes.read() }),
  };
}

/**
 * @param {string} name
 * @param {Fields} body
 * @param {Record<string, string>} headers the condition
 * @param {ApiError} conflict for when it does not hold
 */
async function save(name, body, headers, conflict) {
  const written = await call(clientPath(name), { method: "PUT", body, headers }).catch((error) => {
    throw error.status === 412 ? conflict : error;
  });
  go(["clients", name], receipt("Saved", written));
}

export function newClientView() {
  const name = input("name");
  const editor = policyEditor({ limits: [{}] });
  async function create() {
    const chosen = name.value.trim();
    // The browser would resolve these as steps of the path, so the node would never see them.
    if (/^\.{0,2}$/.test(chosen)) throw new ApiError(400, "enter a name", "name");
    await save(chosen, editor.read(), { "If-None-Match": "*" },
      new ApiError(412, "there is already a client with this name", "name"));
  }
  return [heading("New client"), writeForm(create,
    [h("div", { class: "card" }, h("div", { class: "fields narrow" },
      field("Client name", name, "letters, digits, dots, dashes and underscores"))),
    editor.element],
    h("button", { class: "primary" }, "Create client"))];
}

/** @param {string} name @param {Fields} policy @param {string} etag */
function editForm(name, policy, etag) {
  const editor = policyEditor(policy);
  const headers = { "If-Match": etag };
  const conflict = new ApiError(412,
    "nothing was saved, because someone else has changed this client; reload to see their version");
  const problem = h("div", { role: "alert" });

  async function remove() {
    const consequence = "Its checks will fail with 404, and its keys are revoked. Its audit stays.";
    if (!(await confirmed(`Delete ${name}?`, consequence, "Delete"))) return;
    await call(clientPath(name), { method: "DELETE", headers }).then(
      (written) => go(["clients"], receipt(`Deleted ${name}`, written)),
      (error) => showProblem(problem, asApiError(error)));
  }
  return writeForm(() => save(name, editor.read(), headers, conflict), [editor.element, problem],
    [h("button", { class: "primary" }, "Save"), button("Delete client", remove, "danger apart")]);
}

/** @param {Identity} who @param {string} name */
export function policyView(who, name) {
  async function load() {
    const response = await request(clientPath(name));
    return { policy: await response.json().catch(noAnswer), headers: response.headers };
  }
  return panel({ subject: "The policy", load, render({ policy, headers }) {
    if (policy.domain) {
      return notice("info", "This is an Envoy domain.", "Its rules are in the --envoy-config " +
        "files, and its settings under domains in the policy file.");
    }
    const whyNot = headers.get("Sentinel-Owner") === "file"
      ? "The node's policy file owns this client. Edit that file, and the node reloads it."
      : who.role !== "admin" && "Changes need the admin token.";
    if (!whyNot) return editForm(name, policy, headers.get("ETag") ?? "");
    return h("div", { class: "stack" }, notice("info", "Read-only.", whyNot),
      policyEditor(policy, true).element);
  } }).element;
}
