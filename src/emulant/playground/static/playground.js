// Shows whichever lesson the server describes, and sends back the controls' values.
"use strict";

const POLL_MS = 300;
// Of a step. A browser rounds a slider's numbers, which can put its last step just out of reach or of range.
const SLACK = 1e-3;
const byId = (id) => document.getElementById(id);
const api = `/api/${(sessionStorage.tab ??= crypto.randomUUID())}`;
const remembered = {};
let lesson, shown, drawnControls, busy = false, stale = false, working = false;
const values = () => (remembered[lesson] ??= {});

function say(id, text) {
  byId(id).textContent = text;
  byId(id).hidden = !text;
}

async function call(path, body) {
  const response = await fetch(path, body === undefined ? {} : { method: "POST", body }).catch(() => {
    throw new Error("The playground has stopped. Start it again with `emulant playground`.");
  });
  const answer = await response.json().catch(() => ({ detail: "It failed. The terminal has the details." }));
  if (!response.ok) throw new Error(answer.detail);
  return answer;
}

const guarded = (task) => (...given) => task(...given).catch((error) => say("error", error.message));

function control({ name, label, options, low, high, step }) {
  const input = options
    ? element("select", {}, ...options.map((option) => element("option", { value: option }, option)))
    : element("input", { type: "range", min: low, max: high + step * SLACK, step });
  const reading = element("output", { ariaHidden: "true" });
  const show = () => (reading.textContent = options ? "" : Number(values()[name].toPrecision(5)));
  Object.assign(input, { name, value: values()[name], ariaLabel: label });
  input.oninput = () => {
    values()[name] = options ? input.value : Math.min(Math.max(input.valueAsNumber, low), high);
    show();
    refresh();
  };
  show();
  return element("label", {}, label, reading, input);
}

function drawControls() {
  const described = JSON.stringify([lesson, shown.controls, shown.actions]);
  if (described === drawnControls) return;
  drawnControls = described;
  remembered[lesson] = shown.values;
  byId("controls").replaceChildren(...shown.controls.map(control));
  const buttons = Object.entries(shown.actions).map(([action, label]) => element("button", { type: "button", onclick: () => act(action) }, label));
  byId("actions").replaceChildren(...buttons);
}

async function drawCharts() {
  const box = byId("charts");
  while (box.children.length > shown.charts.length) {
    Plotly.purge(box.lastChild.plot);
    box.lastChild.remove();
  }
  for (const [index, chart] of shown.charts.entries()) {
    const figure = box.children[index] ?? box.appendChild(element("figure"));
    const described = JSON.stringify(chart);
    if (figure.described !== described) await showChart(figure, chart);
    figure.described = described;
  }
}

// One request at a time: moves made meanwhile are answered together, by the next.
const refresh = guarded(async () => {
  stale = true;
  if (busy) return;
  busy = true;
  try {
    while (stale) {
      stale = false;
      const asked = lesson;
      const answer = await call(`${api}/view/${asked}`, JSON.stringify(values()));
      if (asked !== lesson) continue;
      shown = answer;
      for (const id of ["title", "text", "verdict"]) say(id, shown[id]);
      byId("facts").replaceChildren(...shown.facts.map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value))));
      byId("opening").hidden = lesson !== "sandbox";
      byId("download").hidden = !shown.saveable;
      drawControls();
      await drawCharts();
    }
  } finally {
    busy = false;
  }
});

async function follow(work) {
  const owner = lesson;
  for (let doing; work.running; work = await call(`${api}/work`)) {
    byId("work").hidden = false;
    byId("doing").textContent = work.cancelled ? "Cancelling" : work.doing;
    if (work.share === null) byId("share").removeAttribute("value");
    else byId("share").value = work.share;
    if (doing !== work.doing) refresh();
    doing = work.doing;
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
  say("error", work.error);
  Object.assign(remembered[owner], work.values);
  if (Object.keys(work.values).length) drawnControls = null;
  await refresh();
}

const act = guarded(async (action) => {
  if (working) return;
  const mark = (on) => {
    working = on;
    byId("work").hidden = true;
    for (const button of byId("actions").children) button.ariaDisabled = on;
  };
  mark(true);
  say("error", "");
  try {
    await follow(await call(`${api}/act/${lesson}/${action}`, JSON.stringify(values())));
  } finally {
    mark(false);
  }
});

// Plotly lays a cover over the page while a button is down, so the press is what can be heard.
byId("charts").addEventListener("pointerdown", (event) => {
  const plot = byId("charts").firstChild?.plot;
  if (!shown?.clicked || event.button !== 0 || !plot?.contains(event.target) || !event.target.matches(".nsewdrag")) return;
  const area = event.target.getBoundingClientRect();
  const [low, high] = plot.layout.xaxis.range;
  const slider = byId("controls").querySelector(`[name="${shown.clicked}"]`);
  slider.value = low + ((high - low) * (event.clientX - area.left)) / area.width;
  slider.oninput();
  act(Object.keys(shown.actions)[0]);
});

byId("cancel").onclick = guarded(() => call(`${api}/cancel`, ""));
byId("download").href = `${api}/model.emu`;
byId("file").onchange = guarded(async ({ target }) => {
  if (!target.files.length) return;
  say("error", "");
  await call(`${api}/table`, target.files[0]);
  remembered.sandbox = {};
  await refresh();
});

guarded(async () => {
  const titles = await call("/api/lessons");
  byId("lessons").append(...Object.entries(titles).map(([name, title]) => element("a", { href: `#${name}` }, title)));
  window.onhashchange = () => {
    lesson = Object.hasOwn(titles, location.hash.slice(1)) ? location.hash.slice(1) : Object.keys(titles)[0];
    for (const link of byId("lessons").children) link.ariaCurrent = link.hash === `#${lesson}` ? "page" : null;
    say("error", "");
    refresh();
  };
  window.onhashchange();
  await call(`${api}/cancel`, ""); // a reload leaves no one waiting for earlier work
})();
