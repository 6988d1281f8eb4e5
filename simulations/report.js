"use strict";
// Draws the document that `sentinel-sim run --json` prints. Its text only ever becomes text nodes.
/* exported draw */

const WIDTH = 1000;
const LEFT = 56;
const RIGHT = 24;
const TOP = 22;
const BOTTOM = 22;
const SOURCES = ["shared", "fallback", "local", "none"];
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

function add(parent, tag, attributes = {}, text = "") {
  const space = tag === "svg" ? "http://www.w3.org/2000/svg" : parent.namespaceURI;
  const element = document.createElementNS(space, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function label(layer, y, text) {
  add(layer, "text", { x: LEFT - 6, y: y + 4, "text-anchor": "end" }, text);
}

function duration(ms) {
  const units = [[86400000, "d"], [3600000, "h"], [60000, "m"]];
  const [size, unit] = units.find(([size]) => ms > 0 && ms % size === 0) ?? [1000, "s"];
  return `${ms / size}${unit}`;
}

// A round step that divides `range` into `count` parts or fewer.
function roundStep(range, count) {
  const power = 10 ** Math.floor(Math.log10(range / count));
  return [1, 2, 5, 10].map((factor) => factor * power).find((step) => range / step <= count);
}

// A figure with a time axis and the faults marked. Returns the layer to draw on, and its x scale.
function frame(run, caption, legend, height) {
  const figure = add(document.body, "figure");
  const heading = add(figure, "figcaption", {}, caption);
  for (const [name, colour] of legend) {
    const entry = add(heading, "span");
    add(entry, "i", { style: `background: ${colour}` });
    entry.append(name);
  }
  const viewBox = `0 0 ${WIDTH} ${TOP + height + BOTTOM}`;
  const svg = add(figure, "svg", { viewBox, role: "img", "aria-label": caption });
  const layer = add(svg, "g");
  const x = (ms) => LEFT + Math.min(ms / run.duration_ms, 1) * (WIDTH - LEFT - RIGHT);
  const tick = roundStep(run.duration_ms, 12);
  for (let ms = 0; ms <= run.duration_ms; ms += tick) {
    add(svg, "text", { x: x(ms), y: TOP + height + 16, "text-anchor": "middle" }, `${ms / 1000}s`);
  }
  let labelled = -Infinity;
  run.faults.forEach((fault, index) => {
    const at = x(fault.at_ms);
    const mark = add(svg, "g");
    add(mark, "title", {}, `${fault.at_ms / 1000}s: ${fault.text}`);
    const d = `M${at} ${TOP - 6}v${height + 6}`;
    add(mark, "path", { d, stroke: "var(--soft)", "stroke-dasharray": "2 3" });
    if (at - labelled < 16) return;
    add(mark, "text", { x: at, y: TOP - 9, "text-anchor": "middle" }, index + 1);
    labelled = at;
  });
  return { layer, x };
}

// Each series is {name, colour, values} with a value, or null, for each `stepMs`.
function chart(run, caption, series, { stepMs = run.step_ms, height = 130, legend = series } = {}) {
  const { layer, x } = frame(run, caption, legend.map((s) => [s.name, s.colour]), height);
  const highest = Math.max(1, ...series.map((s) => Math.max(...s.values)));
  const tick = Math.max(1, roundStep(highest, 4));
  const top = Math.ceil(highest / tick) * tick;
  const y = (value) => TOP + height * (1 - value / top);
  for (let value = 0; value <= top; value += tick) {
    add(layer, "path", { d: `M${LEFT} ${y(value)}H${WIDTH - RIGHT}`, stroke: "var(--grid)" });
    label(layer, y(value), compact.format(value));
  }
  for (const { name, colour, values, filled, width = 2 } of series) {
    const steps = values.map((value, i) => {
      if (value === null) return "";
      const start = i && values[i - 1] !== null ? "V" : `M${x(i * stepMs)} `;
      return `${start}${y(value)}H${x((i + 1) * stepMs)}`;
    });
    const stroke = { fill: "none", stroke: colour, "stroke-width": width };
    const d = steps.join("") + (filled ? `V${y(0)}H${LEFT}Z` : "");
    add(add(layer, "path", { d, ...(filled ? { fill: colour } : stroke) }), "title", {}, name);
  }
}

const sum = (values) => values.reduce((total, value) => total + value, 0);

const admittedBy = (flow, sources) =>
  flow.steps.offered.map((_, i) => sum(sources.map((source) => flow.steps[source][i])));

function drawRates(run, flow) {
  // Whole seconds at least, or a slow flow would look like a comb.
  const group = Math.ceil(1000 / run.step_ms);
  const perSecond = (counts) =>
    Array.from({ length: Math.ceil(counts.length / group) }, (_, i) => {
      const part = counts.slice(i * group, (i + 1) * group);
      return (sum(part) * 1000) / (part.length * run.step_ms);
    });
  const used = SOURCES.filter((source) => sum(flow.steps[source]));
  const stacked = used.map((name, index) => ({
    name: `admitted: ${name}`,
    colour: `var(--${name})`,
    values: perSecond(admittedBy(flow, used.slice(index))),
    filled: true,
  }));
  const values = perSecond(flow.steps.offered);
  const offered = { name: "offered", colour: "var(--offered)", values };
  chart(run, "Checks a second", [...stacked, offered], { stepMs: group * run.step_ms });
}

function drawQuota(run, flow) {
  const { limit, window_ms: windowMs, unit, cost, keys } = flow.quota;
  const admitted = admittedBy(flow, SOURCES);
  const steps = Math.max(1, Math.floor(windowMs / run.step_ms));
  const scale = (Math.min(1, windowMs / run.step_ms) * cost) / keys;
  const upTo = (end) => sum(admitted.slice(Math.max(0, end - steps), end));
  const values = admitted.map((_, i) => upTo(i + 1) * scale);
  const quota = values.map(() => limit);
  chart(run, `Admitted in the last ${duration(windowMs)}${keys > 1 ? ", mean of all keys" : ""}`, [
    { name: `quota: ${limit.toLocaleString("en")}`, colour: "var(--bad)", values: quota },
    { name: unit, colour: "var(--ink)", values },
  ]);
}

// Nodes often agree, so each line is thinner than the one that it is drawn over.
function drawByNode(run, caption, valuesOf) {
  const count = run.nodes.length;
  const series = run.nodes.map((node, index) => ({
    name: node.name,
    colour: `hsl(${(210 + index * 137) % 360} 60% 52%)`,
    values: valuesOf(node),
    width: 1.5 + (5 * (count - 1 - index)) / count,
  }));
  chart(run, caption, series, { height: 100, legend: count > 12 ? [] : series });
}

function drawModes(run) {
  const row = run.nodes.length > 16 ? 12 : 20;
  const modes = [...new Set(run.nodes.flatMap((node) => node.mode))];
  const legend = modes.map((mode) => [mode, `var(--${mode})`]);
  const { layer, x } = frame(run, "Mode", legend, row * run.nodes.length);
  run.nodes.forEach((node, index) => {
    const y = TOP + index * row;
    label(layer, y + row / 2 - 1, node.name);
    for (let first = 0, end; first < node.mode.length; first = end) {
      const mode = node.mode[first];
      for (end = first; node.mode[end] === mode; ) end++;
      const left = x(first * run.step_ms);
      const box = { x: left, y, width: x(end * run.step_ms) - left, height: row - 3 };
      const stretch = add(layer, "rect", { ...box, fill: `var(--${mode})` });
      add(stretch, "title", {}, `${node.name} ${mode} from ${(first * run.step_ms) / 1000}s`);
    }
  });
}

function drawVerdict(run) {
  const list = add(document.body, "ul");
  const line = (good, text) => {
    const item = add(list, "li");
    add(item, "b", { class: good ? "good" : "bad" }, good ? "✓ " : "✗ ");
    item.append(text);
  };
  for (const { at_ms: at, rule, text } of run.violations) {
    line(false, `“${rule}” at ${at / 1000}s: ${text}`);
  }
  const unlisted = run.violation_count - run.violations.length;
  if (unlisted) line(false, `and ${unlisted} more`);
  for (const { met, text } of run.expectations) line(met, text);
  if (!run.violation_count) line(true, "every answer kept the promises");
  if (run.audited) line(true, `all ${run.audited} answers are in the audit tables, once each`);
  if (run.converged_ms !== null) {
    line(true, `converged ${run.converged_ms / 1000}s after all was healed`);
  }
}

function draw(run) {
  const { body } = document;
  document.title = `${run.scenario.split("/").pop()}: ${run.passed ? "passed" : "failed"}`;
  const heading = add(body, "h1", {}, `${run.scenario.split("/").pop()} `);
  add(heading, "span", { class: run.passed ? "good" : "bad" }, run.passed ? "passed" : "failed");
  const stage = run.real ? "Real processes" : "Virtual time";
  add(body, "p", {}, `${run.about} (${stage}, seed ${run.seed}.)`);
  drawVerdict(run);

  if (run.faults.length) add(body, "h2", {}, "Faults");
  const faults = add(body, "ol");
  for (const fault of run.faults) add(faults, "li", {}, `${fault.at_ms / 1000}s: ${fault.text}`);

  for (const flow of run.traffic) {
    const [admitted, offered] = [flow.admitted, flow.offered].map((n) => n.toLocaleString("en"));
    add(body, "h2", {}, `${flow.name}: ${admitted} of ${offered} admitted`);
    drawRates(run, flow);
    if (!flow.quota) continue;
    drawQuota(run, flow);
    const shareOf = (node) => node.share[flow.name];
    const hasShare = run.nodes.some((node) => shareOf(node).some(Boolean));
    if (hasShare) drawByNode(run, "Share without Redis", shareOf);
  }
  add(body, "h2", {}, "Nodes");
  drawModes(run);
  drawByNode(run, "Live count", (node) => node.live);
  drawByNode(run, "Roster", (node) => node.roster);
}
