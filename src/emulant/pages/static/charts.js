// Draws what pages/charts.py describes. Text goes in as text nodes, never as HTML.
"use strict";

const PLOT_OPTIONS = { responsive: true, displayModeBar: false, showTips: false };
const FRAME_MS = 60;
const GLYPHS = { x: "✖", diamond: "◆", star: "★", square: "■", "square-open": "□", "circle-open": "○", "triangle-up": "▲" };

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// In HTML, where it wraps as text does. Plotly's own covers the chart after a resize.
function legendEntry(trace) {
  const lined = trace.mode?.includes("lines");
  const glyph = lined ? (trace.line.dash && trace.line.dash !== "solid" ? "╍╍" : "━━") : trace.mode === "markers" ? (GLYPHS[trace.marker.symbol] ?? "●") : "■";
  const key = element("span", { ariaHidden: "true" }, glyph);
  Object.assign(key.style, { color: trace.fillcolor ?? (lined ? trace.line : trace.marker).color, opacity: trace.opacity ?? 1 });
  // Names are escaped for Plotly, and a text node needs them plain.
  const name = trace.name.replaceAll("&lt;", "<").replaceAll("&gt;", ">").replaceAll("&amp;", "&");
  return element("li", {}, key, " ", name);
}

// The browser's own controls, since Plotly's sliders cannot be worked from a keyboard.
function frameControls(figure) {
  const { sliders, playing } = figure.chart;
  const menu = element("select", { ariaLabel: "The input to move" }, ...sliders.map(({ name }) => element("option", {}, name)));
  const range = element("input", { type: "range", min: 0 });
  const label = element("output");
  const button = element("button", { type: "button" });
  let timer = null;

  const slider = () => figure.chart.sliders[menu.selectedIndex];
  const draw = () => {
    range.max = slider().frames.length - 1;
    const frame = slider().frames[range.value];
    label.textContent = range.ariaValueText = frame.label;
    range.ariaLabel = slider().name;
    const traces = [...frame.traces, ...figure.chart.traces.slice(frame.traces.length)];
    return Plotly.react(figure.plot, traces, figure.chart.layout, PLOT_OPTIONS);
  };
  const centre = () => {
    range.max = slider().frames.length - 1;
    range.value = playing ? 0 : Math.floor(range.max / 2);
  };
  const play = (on) => {
    clearInterval(timer);
    timer = on ? setInterval(advance, FRAME_MS) : null;
    button.textContent = on ? "Pause" : "Play";
  };
  const advance = () => {
    if (!range.isConnected) return play(false);
    const box = figure.getBoundingClientRect();
    if (box.bottom < 0 || box.top > innerHeight) return;
    range.value = (range.valueAsNumber + 1) % slider().frames.length;
    draw();
  };

  range.oninput = () => (play(false), draw());
  menu.onchange = () => (centre(), draw());
  button.onclick = () => play(timer === null);
  centre();
  play(playing && !matchMedia("(prefers-reduced-motion: reduce)").matches);
  figure.draw = draw;
  return element("div", { className: "slider" }, playing ? button : "", sliders.length > 1 ? menu : sliders[0].name, range, label);
}

// A figure that already shows a chart of this title keeps its controls, so an animation plays on.
function showChart(figure, chart) {
  const fresh = figure.chart?.title !== chart.title;
  figure.chart = chart;
  Object.assign(chart.layout, { showlegend: false });
  if (fresh) {
    if (figure.plot) Plotly.purge(figure.plot);
    figure.className = chart.wide ? "wide" : "";
    figure.plot = element("div", { className: "plot", role: "img", ariaLabel: chart.title });
    figure.draw = () => Plotly.react(figure.plot, figure.chart.traces, figure.chart.layout, PLOT_OPTIONS);
    const caption = element("figcaption", {}, element("h3", {}, chart.title), element("p", { className: "quiet" }));
    figure.replaceChildren(caption, element("ul", { className: "key" }), figure.plot, chart.sliders.length ? frameControls(figure) : "");
  }
  figure.querySelector("p").textContent = chart.caption;
  const named = chart.traces.filter((trace) => trace.showlegend && (trace.x.length || chart.playing));
  figure.querySelector("ul").replaceChildren(...named.map(legendEntry));
  return figure.draw();
}
