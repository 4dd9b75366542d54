// <data-chart>: a Chart.js chart of its data-chart attribute, drawn again when that or the theme changes.
const DOTS = { spark: 0, curve: 0, versions: 4 };

class DataChart extends HTMLElement {
  static observedAttributes = ["data-chart"];
  #chart;

  connectedCallback() {
    this.draw();
  }

  disconnectedCallback() {
    this.#chart?.destroy();
    this.#chart = undefined;
  }

  attributeChangedCallback(_name, before, after) {
    if (this.#chart && before !== after) this.draw();
  }

  draw() {
    if (!this.#chart) this.replaceChildren(document.createElement("canvas"));
    const config = configure(JSON.parse(this.dataset.chart), (name) => this.#colour(name));
    if (this.#chart) Object.assign(this.#chart, { data: config.data, options: config.options }).update();
    else this.#chart = new Chart(this.firstChild, config);
  }

  // A canvas knows no variables, so the style engine is asked what one comes to.
  #colour(name) {
    this.firstChild.style.color = `var(--${name})`;
    return getComputedStyle(this.firstChild).color;
  }
}

function configure({ kind, series, x, y }, colour) {
  const [isSpark, isBars] = [kind === "spark", kind === "bars"];
  const axis = (text, options) => ({
    type: "linear",
    display: !isSpark,
    title: { display: Boolean(text), text, color: colour("muted") },
    border: { display: false },
    grid: { color: colour("line") },
    ticks: { color: colour("muted"), maxTicksLimit: 7, precision: 0 },
    ...options,
  });
  const scores = series.flatMap(([, points]) => points.map(([, value]) => value));
  const scales = {
    x: axis(x, { grid: { display: false }, reverse: isBars, bounds: isBars ? "ticks" : "data", offset: false }),
    y: axis(y, { beginAtZero: isBars }),
  };
  if (isSpark) scales.x.suggestedMin = series[0][1].at(-1)[0] - 1; // a lone point sits where the others end
  if (kind === "curve") {
    delete scales.y.ticks.precision;
    scales.x.beginAtZero = true;
  }
  // Some room around the scores, or a tenth of a point would look like a cliff.
  if (isSpark || kind === "versions") {
    scales.y.suggestedMin = Math.max(0, Math.min(...scores) - 2);
    scales.y.suggestedMax = Math.min(100, Math.max(...scores) + 2);
  }
  return {
    type: isBars ? "bar" : "line",
    data: {
      datasets: series.map(([label, points], index) => ({
        label,
        data: points.map(([x, y]) => ({ x, y })),
        borderColor: colour(`series-${index}`),
        backgroundColor: colour(`series-${index}`),
        borderWidth: isBars ? 0 : 2,
        pointRadius: ({ dataIndex }) => DOTS[kind] || (dataIndex === points.length - 1 ? 2.5 : 0),
        clip: false,
      })),
    },
    options: {
      animation: false,
      maintainAspectRatio: false,
      layout: { padding: isSpark ? 4 : { top: 6, right: 6 } },
      interaction: { mode: "nearest", axis: "x", intersect: false },
      scales,
      plugins: {
        tooltip: { enabled: !isSpark, callbacks: { title: ([point]) => `${x}: ${point.parsed.x}` } },
        legend: {
          display: kind === "versions",
          position: "bottom",
          labels: { color: colour("text"), usePointStyle: true, boxHeight: 7 },
        },
      },
    },
  };
}

Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
customElements.define("data-chart", DataChart);

const redraw = () => document.querySelectorAll("data-chart").forEach((chart) => chart.draw());
document.addEventListener("themechange", redraw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
