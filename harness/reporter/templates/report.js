// Draws the page's charts for the chosen variants and environments. Users' text reaches Plotly only through `plain`.
"use strict";

const MAX_BANDS = 6, TIME_POINTS = 100;
const root = document.documentElement, dark = matchMedia("screen and (prefers-color-scheme: dark)");
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const plain = text => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const mean = values => values.reduce((sum, value) => sum + value, 0) / values.length;
const color = name => getComputedStyle(root).getPropertyValue(`--${name}`).trim();
const parsed = {}, read = id => parsed[id] ??= JSON.parse(document.getElementById(`data-${id}`).textContent);
const page = read("page"), boxes = { variant: all("input[name=variant]"), env: all("input[name=env]") };
const chosen = kind => boxes[kind].flatMap((box, place) => box.checked ? [place] : []);
const isChosen = (kind, place) => place == null || boxes[kind][place].checked;

function styleOf(variant) {
  const { name, color: own, dash, symbol } = page.variants[variant];
  return { line: { color: own, dash, width: 2 }, marker: { color: own, symbol }, hovertext: plain(name) };
}

// Curves

function interpolate(x, xs, ys) {
  const right = xs.findIndex(value => value >= x);
  if (right <= 0) return ys.at(right);
  return ys[right - 1] + (ys[right] - ys[right - 1]) * (x - xs[right - 1]) / (xs[right] - xs[right - 1]);
}

// The window narrows at the start, or a quick learner would seem to start high.
function smoothed(values, points) {
  const reach = at => Math.min(at, (points - 1) / 2);
  return values.map((_, at) => mean(values.slice(at - reach(at), at + reach(at) + 1)));
}

function inSeconds(line, axis) {
  const { steps, lines } = read("clock"), clock = lines.find(([run]) => run === line.run);
  const share = axis === "CPU seconds" ? page.runs[line.run].cpuShare : 1;
  return clock && share ? [{ ...line, x: line.x.map(step => share * interpolate(step, steps[clock[1]], clock[2])) }] : [];
}

// Runs reach a step at different times. A mean starts once all have a value, and ends with the median run.
function onCommonTimes(lines) {
  const ends = lines.map(line => line.x.at(-1)).sort((a, b) => a - b), start = Math.max(...lines.map(line => line.x[0]));
  const end = Math.max(start, (ends[(ends.length - 1) >> 1] + ends[ends.length >> 1]) / 2);
  const x = Array.from({ length: TIME_POINTS }, (_, at) => start + (end - start) * at / (TIME_POINTS - 1));
  return lines.map(line => ({ x, y: x.map(time => interpolate(time, line.x, line.y)) }));
}

// Up to a tenth is left out at the start, where only the runs with the shortest first episodes have a value.
function average(lines) {
  const points = new Map(), latest = at => Math.max(...lines.map(line => line.x.at(at)));
  const start = Math.min(latest(0), latest(-1) / 10);
  for (const { x, y } of lines) x.forEach((at, i) => points.get(at)?.push(y[i]) ?? points.set(at, [y[i]]));
  const x = [...points.keys()].filter(at => at >= start).sort((a, b) => a - b), y = x.map(at => mean(points.get(at)));
  const errorOf = (own, centre) => Math.sqrt(mean(own.map(value => (value - centre) ** 2)) / (own.length - 1)) || 0;
  return { x, y, error: x.map((at, i) => errorOf(points.get(at), y[i])) };
}

function optionsOf(figure) {
  const { quantity, axis, smoothing, seeds, log } = figure.querySelector("form").elements, data = read(quantity.value);
  // A mean of seeds has no clock and no seeds of its own.
  seeds.disabled = axis.disabled = !data.hasSeeds;
  const options = { data, name: quantity.selectedOptions[0].text, points: +smoothing.value, log: log.checked };
  Object.assign(options, data.hasSeeds ? { axis: axis.value, seeds: seeds.checked } : { axis: "steps", seeds: false });
  return { ...options, bands: data.hasSeeds && !options.seeds && chosen("variant").length <= MAX_BANDS };
}

function curves(figure, env) {
  const { data, name, axis, points, seeds, bands, log } = optionsOf(figure), under = [], means = [];
  const here = data.lines.filter(([run]) => page.runs[run].env === env);
  for (const variant of chosen("variant")) {
    let lines = here.filter(([run]) => page.runs[run].variant === variant)
      .map(([run, steps, values]) => ({ run, x: data.steps[steps], y: smoothed(values, points) }));
    if (axis !== "steps") lines = lines.flatMap(line => inSeconds(line, axis));
    if (!lines.length) continue;
    const style = styleOf(variant), { x, y, error } = average(axis === "steps" ? lines : onCommonTimes(lines));
    means.push({ ...style, x, y, mode: new Set(x).size < 3 ? "lines+markers" : "lines", meta: { variant, is: "mean" } });
    if (bands) under.push({
      x: [...x, ...x.toReversed()], y: [...y.map((v, i) => v + error[i]), ...y.map((v, i) => v - error[i]).reverse()],
      mode: "none", fill: "toself", fillcolor: `${style.line.color}2b`, hoverinfo: "skip", meta: { variant, is: "band" },
    });
    // One trace for all of a variant's seeds, since Plotly's time goes by the number of traces.
    const joined = of => lines.flatMap(line => [...of(line), null]);
    if (seeds) under.push({
      x: joined(line => line.x), y: joined(line => line.y), mode: "lines", opacity: 0.5, meta: { variant, is: "seeds" },
      hovertext: joined(line => line.x.map(() => `${style.hovertext}, seed ${page.runs[line.run].seed}`)),
      line: { color: style.line.color, width: 1 },
    });
  }
  const layout = { xaxis: { title: { text: axis }, rangemode: "tozero", automargin: false }, yaxis: { title: { text: plain(name) } } };
  if (log) Object.assign(layout.yaxis, { type: "log", minorloglabels: "complete" });
  else if (data.random[env] != null) layout.shapes = [{
    type: "line", xref: "paper", x0: 0, x1: 1, y0: data.random[env].value, y1: data.random[env].value, layer: "below",
    line: { color: color("muted"), width: 1, dash: "dot" },
    label: { text: data.random[env].name, textposition: "end", yanchor: "bottom", font: { size: 10, color: color("muted") } },
  }];
  return { traces: [...under, ...means], layout };
}

function describeCurves(figure) {
  const { data, axis, points, seeds, bands, log } = optionsOf(figure);
  const holds = { seeds, bands, log, smoothed: points > 1, meansOnly: !data.hasSeeds, [axis]: true, timed: axis !== "steps" };
  holds.crowded = data.hasSeeds && !seeds && !bands;
  for (const sentence of all("[data-if]", figure)) sentence.hidden = !holds[sentence.dataset.if];
  for (const output of all("output", figure)) output.value = points;
}

// Other charts

function profile() {
  const envs = chosen("env").filter(env => page.envs[env].counted), traces = [];
  for (const variant of envs.length ? chosen("variant") : []) {
    const samples = envs.map(env => page.variants[variant].normalized[env]);
    if (!samples.every(Boolean)) continue;
    const x = [...new Set([...page.profileRange, ...samples.flat()])].sort((a, b) => a - b), style = styleOf(variant);
    const y = x.map(bar => mean(samples.map(own => own.filter(score => score > bar).length / own.length)));
    traces.push({ ...style, x, y, mode: "lines", line: { ...style.line, shape: "hv" }, meta: { variant } });
  }
  const xaxis = { title: { text: "normalized score" }, range: [...page.profileRange] };
  return { traces, layout: { xaxis, yaxis: { title: { text: "share of runs above it" }, range: [-0.02, 1.02] } } };
}

// Python has made these. A trace belongs to one `variant`, or has `variants` with one for each point.
function prepared(panel) {
  const { traces, layout } = structuredClone(read(panel.dataset.chart));
  const masked = (values, variants, blank) => values.map((value, at) =>
    Array.isArray(value) ? masked(value, variants[at], blank) : isChosen("variant", variants[at]) ? value : blank);
  const styled = ({ variant, variants, tone, ...trace }) => {
    const style = variant == null ? { line: { color: color(tone) }, marker: { color: color(tone) } } : styleOf(variant);
    for (const key of variants ? (trace.z ? ["z", "text"] : ["y"]) : []) trace[key] = masked(trace[key], variants, key === "text" ? "" : null);
    if (variant == null && !tone) return trace;
    if (trace.error_y) trace.error_y.color = style.line.color;
    return { ...style, ...trace, line: { ...style.line, ...trace.line }, marker: { ...style.marker, ...trace.marker } };
  };
  return { traces: traces.filter(trace => isChosen("variant", trace.variant)).map(styled), layout };
}

// Drawing

const stale = new Set(), near = new Set();

function draw(panel) {
  const figure = panel.closest("figure"), plot = panel.querySelector(".plot");
  if (panel.hidden || !stale.delete(panel)) return;
  const { traces, layout } =
    panel.dataset.chart ? prepared(panel) : figure.id === "profile" ? profile() : curves(figure, +panel.dataset.env);
  // A finger has to scroll the page, not zoom a chart.
  const fixedrange = matchMedia("(pointer: coarse)").matches;
  const axis = { gridcolor: color("grid"), linecolor: color("rule"), zeroline: false, automargin: true, fixedrange };
  Object.assign(axis, { exponentformat: "SI", minexponent: 4, hoverformat: ".4~g", title: { standoff: 6 } });
  const template = {
    data: { scatter: [{ hoverinfo: "x+y+text" }] },
    layout: {
      xaxis: { ...axis, showline: true, hoverformat: ",.6~r" }, yaxis: axis, showlegend: false, hovermode: "closest",
      font: { family: getComputedStyle(root).fontFamily, size: 12, color: color("ink") },
      paper_bgcolor: "transparent", plot_bgcolor: "transparent", margin: { l: 52, r: 14, t: 6, b: 44 },
    },
  };
  panel.classList.toggle("empty", !traces.length);
  const size = { width: plot.clientWidth, height: plot.clientHeight };
  Plotly.react(plot, traces, { ...layout, ...size, template }, { displayModeBar: false, showTips: false });
}

// Only panels near the screen are drawn, one at a time, so that a click never waits for them all.
let timer;
function drawSoon() {
  clearTimeout(timer);
  const next = [...near].find(panel => stale.has(panel) && !panel.hidden);
  root.toggleAttribute("data-drawn", !next);
  if (next) timer = setTimeout(() => { draw(next); drawSoon(); });
}

function refresh(within = document) {
  const hasAllEnvs = chosen("env").length === boxes.env.length;
  for (const element of all("main [data-variant], main [data-env], main [data-pooled]")) {
    const { variant, env, pooled } = element.dataset;
    element.hidden = !isChosen("variant", variant) || !isChosen("env", env) || pooled === String(!hasAllEnvs);
  }
  for (const count of all("[data-count]")) count.textContent = chosen(count.dataset.count).length;
  document.getElementById("shown-runs").textContent = all("#runs tbody tr:not([hidden])").length;
  all("figure.curves").forEach(describeCurves);
  for (const panel of all(".panel", within)) stale.add(panel);
  drawSoon();
}

function sortRuns(header) {
  const sign = header.ariaSort === "ascending" ? -1 : 1, body = header.closest("table").tBodies[0];
  const collator = new Intl.Collator(undefined, { numeric: true }), isNumber = !header.classList.contains("text");
  const keyOf = ({ dataset, textContent }) => isNumber ? Number(dataset.value) : textContent;
  const compare = (a, b) => isNumber ? isNaN(a) - isNaN(b) || sign * (a - b) : !a - !b || sign * collator.compare(a, b);
  const rows = [...body.rows].map(row => [keyOf(row.cells[header.cellIndex]), row]).sort(([a], [b]) => compare(a, b));
  body.replaceChildren(...rows.map(([, row]) => row));
  for (const cell of header.parentElement.cells) cell.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
}

document.addEventListener("input", ({ target }) => refresh(target.closest("figure") ?? document));
document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.dataset.choose) {
    boxes[button.dataset.choose].forEach((box, place) => box.checked = ["all", String(place)].includes(button.value));
    refresh();
  } else if (button?.matches(".enlarge")) {
    const panel = button.closest(".panel");
    button.textContent = panel.classList.toggle("large") ? "Shrink" : "Enlarge";
    panel.scrollIntoView({ block: "nearest" });
  } else if (button?.closest("th")) sortRuns(button.closest("th"));
});

const approaching = new IntersectionObserver(entries => {
  for (const { target, isIntersecting } of entries) isIntersecting ? near.add(target) : near.delete(target);
  drawSoon();
}, { rootMargin: "300px" });
const resizing = new ResizeObserver(entries => {
  for (const { target } of entries) if (target.clientWidth !== target.layout?.width || target.clientHeight !== target.layout.height) {
    stale.add(target.closest(".panel"));
  }
  drawSoon();
});
for (const panel of all(".panel")) {
  approaching.observe(panel);
  resizing.observe(panel.querySelector(".plot"));
}

// A printer does not wait for scripts, so every chart is drawn now, at the paper's width and in light colours.
addEventListener("beforeprint", () => { root.classList.add("printing"); refresh(); all(".panel").forEach(draw); });
addEventListener("afterprint", () => { root.classList.remove("printing"); refresh(); });
dark.addEventListener("change", () => refresh());
const wide = matchMedia("(min-width: 64rem)"), openIfWide = () => document.getElementById("choice").open = wide.matches;
wide.addEventListener("change", openIfWide);
openIfWide();
refresh();
