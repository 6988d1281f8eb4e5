/* One client's page, and its tabs. */

import { decisionsView } from "./decisions.js";
import { empty, h, heading } from "./dom.js";
import { policyView } from "./editor.js";
import { historyView } from "./history.js";
import { keysView } from "./keys.js";
import { liveView } from "./live.js";
import { link } from "./router.js";
import { trendView } from "./trend.js";

/**
 * @type {{path: string, label: string, isForClients?: boolean,
 *         view: (who: Identity, name: string) => Child}[]}
 */
const TABS = [
  { path: "usage", label: "Usage", isForClients: true,
    view: (who, name) => [liveView(name), trendView(who, name)] },
  { path: "decisions", label: "Decisions", isForClients: true, view: decisionsView },
  { path: "policy", label: "Policy", view: policyView },
  { path: "keys", label: "Keys", view: keysView },
  { path: "history", label: "History", view: historyView },
];

/** @param {Identity} who @param {string} name */
export function clientView(who, name, path = "usage") {
  const tabs = TABS.filter((tab) => tab.isForClients || !who.client);
  const chosen = tabs.find((tab) => tab.path === path);
  return [
    h("div", {}, heading(name),
      h("nav", { class: "tabs ruled", "aria-label": name }, tabs.map((tab) =>
        h("a", { href: link(["clients", name, tab.path]),
          "aria-current": tab === chosen && "page" }, tab.label)))),
    chosen ? chosen.view(who, name) : empty("There is no such page."),
  ];
}
