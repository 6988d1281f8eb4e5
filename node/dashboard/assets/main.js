/* Signs in, draws the frame, and fills it with the view that the address names. What a role is
 * offered here is a convenience: the node checks every request. */

import { asApiError, session } from "./api.js";
import { clientView } from "./client.js";
import { clientsView } from "./clients.js";
import { clusterBanner, clusterView } from "./cluster.js";
import { button, empty, fill, h, heading } from "./dom.js";
import { newClientView } from "./editor.js";
import { historyView } from "./history.js";
import { keysView } from "./keys.js";
import { currentPlace, link, takeMessage } from "./router.js";
import { brand, identify, signInView } from "./signin.js";

const SECTIONS = { clients: "Clients", cluster: "Cluster", keys: "Keys", history: "History" };

/** @param {Identity} who @param {string[]} path */
function view(who, [section, name, tab]) {
  if (who.client) return clientView(who, who.client, name === who.client ? tab : undefined);
  if (section === "clients") return name ? clientView(who, name, tab) : clientsView(who);
  if (section === "new" && who.role === "admin") return newClientView();
  if (section === "cluster") return clusterView();
  if (section === "keys") return [heading("Keys"), keysView(who)];
  if (section === "history") return [heading("History"), historyView(who)];
  return [heading("Not found"), empty("There is no such page.")];
}

/** @param {Identity} who */
function showDashboard(who) {
  const nav = h("nav", { class: "tabs", "aria-label": "Sections" });
  const main = h("main", { class: "stack" });
  const banner = who.client ? h("div") : clusterBanner();
  const account = h("div", { class: "account" },
    h("span", { class: "quiet" }, who.name),
    button("Sign out", () => showSignIn(), "plain"));
  fill(document.body, h("header", {}, h("div", {}, brand(), !who.client && nav, account)),
    banner, main);

  function draw() {
    const { path } = currentPlace();
    if (!path.length) path.push("clients");
    fill(nav, Object.entries(SECTIONS).map(([section, label]) =>
      h("a", { href: link([section]), "aria-current": section === path[0] && "page" }, label)));
    banner.hidden = path[0] === "cluster";
    fill(main, h("div", { role: "status" }, takeMessage()), view(who, path));
    const title = main.querySelector("h1");
    document.title = `${title?.textContent} · Sentinel`;
    // The keyboard carries on from the tab that was chosen, or else from the top of the view.
    const start = (path[2] && main.querySelector("a[aria-current]")) || title;
    if (start instanceof HTMLElement) start.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  window.onhashchange = draw;
  session.onRejected = () => showSignIn("this key is no longer valid");
  draw();
}

/** @param {string} [why] */
function showSignIn(why) {
  session.end();
  session.onRejected = () => {};
  window.onhashchange = null;
  document.title = "Sign in · Sentinel";
  fill(document.body, signInView(showDashboard, why));
  document.querySelector("input")?.focus();
}

if (session.key()) identify().then(showDashboard, (error) => showSignIn(asApiError(error).message));
else showSignIn();
