/* Lists, issues and revokes API keys. */

import { asApiError, call } from "./api.js";
import { button, card, confirmed, empty, field, fill, foreign, h, input, notice, quiet, select }
  from "./dom.js";
import { receipt, writeForm } from "./form.js";
import { sentence } from "./format.js";
import { filters, listPanel } from "./panel.js";
import { link } from "./router.js";

const ROLES = {
  client: "One client",
  gateway: "Gateway: checks all",
  viewer: "Viewer: reads all",
};

/** @param {ApiKey & Written & {key: string}} issued */
function showSecret(issued) {
  const secret = input("secret", { value: issued.key, readonly: true, class: "secret",
    focus: () => secret.select() });
  // The clipboard is there only over HTTPS and on loopback.
  const copy = isSecureContext && button("Copy", (event) =>
    navigator.clipboard.writeText(issued.key)
      .then(() => fill(/** @type {Element} */ (event.target), "Copied"), () => secret.focus()));
  return h("div", { class: "stack" }, receipt(`Issued ${issued.name}`, issued),
    h("div", { class: "card filters" }, field("Copy the key now: it is not shown again", secret),
      copy));
}

/** @param {string | undefined} client @param {(issued: any) => void} onIssued */
function issueForm(client, onIssued) {
  const name = input("name", { placeholder: "chosen for you" });
  const role = select("role", ROLES, "client");
  const owner = input("client", { value: client });
  const caller = input("caller", { placeholder: "any" });
  role.addEventListener("change", () => (owner.disabled = role.value !== "client"));

  async function issue() {
    const given = [name, role, owner, caller].filter((each) => !each.disabled && each.value.trim());
    const body = Object.fromEntries(given.map((each) => [each.name, each.value.trim()]));
    await call("v1/keys", { method: "POST", body }).then((issued) => {
      name.value = caller.value = "";
      onIssued(issued);
    });
  }
  return card("Issue a key", writeForm(issue,
    h("div", { class: "fields" }, field("Name", name),
      !client && [field("Role", role), field("Client", owner)],
      field("Caller", caller, "the label on its checks")),
    h("button", { class: "primary" }, "Issue key")));
}

/**
 * Of one client, or of all.
 * @param {Identity} who
 * @param {string} [client]
 */
export function keysView(who, client) {
  const writes = who.role === "admin" && who.postgres;
  const outcome = h("div", { role: "status", tabindex: -1 });
  const search = input("search", { type: "search" });

  /** @param {Child} message */
  function report(message) {
    fill(outcome, message).focus();
    list.reload();
  }

  /** @param {ApiKey} key */
  async function revoke({ name }) {
    const consequence = "Whatever uses it is refused at once, and it cannot be brought back.";
    if (!(await confirmed(`Revoke ${name}?`, consequence, "Revoke"))) return;
    report(await call(`v1/keys/${name}`, { method: "DELETE" }).then(
      (written) => receipt(`Revoked ${name}`, written),
      (error) => notice("bad", sentence(asApiError(error).message))));
  }

  const list = listPanel({
    subject: "Keys",
    load: (after) => call("v1/keys", { query: { client, search: search.value.trim(), after } })
      .then((page) => ({ rows: /** @type {ApiKey[]} */ (page.keys), next: page.next })),
    columns: [
      { title: "Name", kind: "lead", cell: (key) => key.name },
      { title: "Role", cell: (key) => key.role },
      { title: "Client", cell: (key) => key.client
        ? h("a", { href: link(["clients", key.client]) }, key.client) : quiet("all") },
      { title: "Caller", cell: (key) => foreign(key.caller) },
      { title: "", kind: "number", cell: (key) => key.owner === "file"
        ? quiet("in the policy file") : writes && button("Revoke", () => revoke(key), "plain") },
    ],
    whenEmpty: () => empty(search.value ? "No key matches." : "There are no keys yet."),
  });
  return [
    writes && issueForm(client, (issued) => report(showSecret(issued))),
    !who.postgres && notice("info", "Read-only.",
      "This node has no PostgreSQL, so its keys are those of the policy file."),
    outcome, filters(list.reload, field("Search by name", search)), list.element,
  ];
}
