/* Allowed against refused, a bar a day. It is a custom element so that the chart lives exactly as
 * long as it is on the page, and so that patch() can update it through its one attribute. */

import { h } from "./dom.js";
import { day } from "./format.js";

const darkScheme = matchMedia("(prefers-color-scheme: dark)");
const compact = new Intl.NumberFormat(undefined, { notation: "compact" });

/**
 * Tells refusals apart without colour.
 * @param {string} ink
 * @param {string} paper
 */
function stripes(ink, paper) {
  const tile = h("canvas", { width: 6, height: 6 });
  const pen = /** @type {CanvasRenderingContext2D} */ (tile.getContext("2d"));
  pen.fillStyle = ink;
  pen.fillRect(0, 0, 6, 6);
  pen.strokeStyle = paper;
  pen.stroke(new Path2D("M-1 1l2-2M0 6l6-6M5 7l2-2"));
  return pen.createPattern(tile, "repeat");
}

/** @param {Trend["points"]} points @param {CSSStyleDeclaration} style */
function configuration(points, style) {
  const color = (/** @type {string} */ name) => style.getPropertyValue(`--${name}`).trim();
  const ticks = { color: color("quiet"), font: { family: style.fontFamily } };
  return {
    type: "bar",
    data: {
      labels: points.map((point) => day(point.at)),
      datasets: [
        { label: "Allowed", data: points.map((point) => point.allowed),
          backgroundColor: color("allowed") },
        { label: "Refused", data: points.map((point) => point.denied),
          backgroundColor: stripes(color("refused"), color("surface")) },
      ],
    },
    options: {
      animation: false,
      maintainAspectRatio: false,
      interaction: { mode: "index", intersect: false },
      datasets: { bar: { maxBarThickness: 48, categoryPercentage: 0.85 } },
      plugins: { legend: { display: false } },
      scales: {
        x: { stacked: true, grid: { display: false, borderColor: color("line") },
          ticks: { ...ticks, maxRotation: 0, autoSkipPadding: 24 } },
        y: { stacked: true, grid: { color: color("line"), drawBorder: false },
          ticks: { ...ticks, precision: 0, maxTicksLimit: 5,
            callback: (/** @type {number} */ value) => compact.format(value) } },
      },
    },
  };
}

class DailyChart extends HTMLElement {
  static get observedAttributes() {
    return ["points"];
  }

  constructor() {
    super();
    this.canvas = h("canvas");
    this.attachShadow({ mode: "open" }).append(this.canvas);
    this.draw = this.draw.bind(this);
  }

  draw() {
    Chart.getChart(this.canvas)?.destroy();
    if (!this.isConnected) return;
    const points = JSON.parse(this.getAttribute("points") ?? "[]");
    new Chart(this.canvas, configuration(points, getComputedStyle(this)));
  }

  connectedCallback() {
    darkScheme.addEventListener("change", this.draw);
    this.draw();
  }

  disconnectedCallback() {
    darkScheme.removeEventListener("change", this.draw);
    this.draw();
  }

  attributeChangedCallback() {
    this.draw();
  }
}
customElements.define("daily-chart", DailyChart);

/** @param {Trend["points"]} points */
export function dailyChart(points) {
  const chart = new DailyChart();
  chart.setAttribute("role", "img");
  chart.setAttribute("aria-label", "Checks allowed and refused each day. A table follows.");
  chart.setAttribute("points", JSON.stringify(points));
  return chart;
}
