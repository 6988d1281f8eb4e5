/* Elements and the small widgets that views share. A string only ever becomes a text node. */

/** @typedef {"good" | "info" | "warning" | "bad"} Tone */
/** @typedef {string | number | boolean | undefined | ((event: any) => unknown)} Attribute */

/** @param {Child} child @returns {(Node | string)[]} */
const flatten = (child) => (Array.isArray(child) ? child.flatMap(flatten) : child ? [child] : []);

/**
 * A function among the attributes listens for the event of that name.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, Attribute>} [attributes]
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== undefined) element.setAttribute(name, String(value));
  }
  return fill(element, children);
}

/**
 * @template {Element} Parent
 * @param {Parent} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  parent.replaceChildren(...flatten(children));
  return parent;
}

/**
 * Like fill(), but it alters the nodes that are there, so that focus, selection and scrolling
 * survive a refresh. They also keep their old listeners: it is for text and links.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function patch(parent, ...children) {
  const wanted = [...h("div", {}, children).childNodes];
  wanted.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) {
      parent.append(node);
    } else if (old instanceof Element && node instanceof Element && old.tagName === node.tagName) {
      for (const name of old.getAttributeNames()) {
        // Whether a <details> is open is the reader's choice.
        if (name !== "open" && !node.hasAttribute(name)) old.removeAttribute(name);
      }
      for (const { name, value } of node.attributes) {
        if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      }
      patch(old, [...node.childNodes]);
    } else if (!old.isEqualNode(node)) {
      old.replaceWith(node);
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/**
 * Each tone has a shape of its own as well as a colour.
 * @param {Tone} tone
 * @param {Child} text
 */
export const mark = (tone, text) => h("span", { class: `mark ${tone}` }, text);
/** @param {Child} text */
export const quiet = (text) => h("span", { class: "quiet" }, text);
export const absent = () => h("span", { class: "quiet absent" }, "–");
/** @param {Child} text */
export const tag = (text) => [" ", h("span", { class: "tag" }, text)];
/**
 * Users' text, which must not reorder its neighbours.
 * @param {string | null} text
 */
export const foreign = (text) => (text ? h("bdi", {}, text) : absent());
/** @param {string} title @param {Child} [detail] */
export const empty = (title, detail) =>
  h("div", { class: "empty" }, h("strong", {}, title), detail && h("p", {}, detail));

/** @param {Tone} tone @param {string} title @param {Child} [detail] */
export const notice = (tone, title, detail) =>
  h("div", { class: `notice ${tone}` }, mark(tone, title), detail && h("p", {}, detail));

/** @param {string} title @param {Child[]} children */
export const card = (title, ...children) =>
  h("section", { class: "card", "aria-label": title }, h("h3", {}, title), children);

/** @param {Child} title @param {Child[]} actions */
export const heading = (title, ...actions) =>
  h("div", { class: "heading" }, h("h1", { tabindex: -1 }, title), actions);

/** @param {string} label @param {(event: Event) => unknown} click */
export const button = (label, click, kind = "") =>
  h("button", { type: "button", class: kind, click }, label);

/**
 * It only illustrates figures that stand beside it. With nothing to fill, it is full.
 * @param {number} value
 * @param {number} max
 * @param {Tone} [tone]
 */
export const meter = (value, max, tone = "info") =>
  h("progress", { class: tone, value: max ? value : 1, max: max || 1, "aria-hidden": "true" });

/**
 * @param {string} name
 * @param {Record<string, string>} choices labels, by value
 * @param {string} [chosen] is offered even if it is not among them
 */
export function select(name, choices, chosen = "") {
  const all = chosen && !(chosen in choices) ? { ...choices, [chosen]: chosen } : choices;
  return h("select", { name }, Object.entries(all).map(([value, label]) =>
    h("option", { value, selected: value === chosen }, label)));
}

/** @param {string} name @param {Record<string, Attribute>} [attributes] */
export const input = (name, attributes) =>
  h("input", { name, autocomplete: "off", autocapitalize: "none", spellcheck: "false",
    ...attributes });

/** @param {string} label @param {HTMLElement} control @param {string} [hint] */
export const field = (label, control, hint) =>
  h("div", { class: "field" }, h("label", {}, h("span", {}, label), control),
    hint && h("small", {}, hint));

/**
 * @template Row
 * @typedef {{title: string, cell: (row: Row) => Child, kind?: string}} Column
 */

/**
 * With more than three columns, each row becomes a block on a narrow screen.
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 */
export function table(columns, rows) {
  const head = columns.map(({ title, kind }) => h("th", { scope: "col", class: kind }, title));
  return h("table", { class: columns.length > 3 && "stacking" },
    h("thead", {}, h("tr", {}, head)),
    h("tbody", {}, rows.map((row) => tableRow(columns, row))));
}

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row} row
 */
export const tableRow = (columns, row) =>
  h("tr", {}, columns.map(({ title, cell, kind }) =>
    h("td", { class: kind, "data-title": title }, h("div", {}, cell(row)))));

/**
 * Asks before something that cannot be undone.
 * @param {string} question
 * @param {string} consequence
 * @param {string} verb
 * @returns {Promise<boolean>}
 */
export function confirmed(question, consequence, verb) {
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { "aria-label": question }, h("h2", {}, question),
    h("p", {}, consequence),
    h("div", { class: "actions" },
      button("Cancel", () => dialog.close()),
      button(verb, () => dialog.close(verb), "danger")));
  document.querySelector("main")?.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => {
    dialog.remove();
    resolve(dialog.returnValue === verb);
  }));
}
