// The charts, drawn by uPlot. Each is made only as it comes into sight, so a report with many opens at once.
const CHART_HEIGHT = 250, AXIS_FONT = "12px system-ui, sans-serif";
const SMOOTHINGS = ["0", "0.01", "0.025", "0.05", "0.1"], USUAL_SMOOTHING = "0.025";
const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 4 });
const tickLabels = (_, ticks) => ticks.map((tick) => (tick === null ? "" : compact.format(tick || 0).replace("-", "−")));
const smoothing = () => SMOOTHINGS.find((own) => own === view.settings.get("smoothing")) ?? USUAL_SMOOTHING;

// A Gaussian mean of neighbours in pairs, one on either side, as in the PDF. So the ends, and the reference step at the
// index `fixed`, keep their values. A gap stays a gap.
function smoothed(values, share, fixed) {
  const width = share * values.length, reach = Math.floor(3 * width) + 1;
  if (width < 0.25) return values;
  const kernel = Float64Array.from({ length: reach + 1 }, (_, away) => Math.exp(-0.5 * (away / width) ** 2));
  const raw = Float64Array.from(values, (value) => value ?? NaN), last = values.findLastIndex((value) => value !== null);
  // The cost of a mean grows with the length too, so in a long training the points within a pixel share one.
  const stride = Math.ceil(values.length / 2000);
  let mean = null, computedAt = -stride;
  return values.map((value, at) => {
    if (value === null) return null;
    if (at - computedAt < stride && at !== last && at !== fixed) return mean;
    let total = value, weight = 1;
    for (let away = Math.min(reach, at, last - at, fixed === null ? reach : Math.abs(at - fixed)); away > 0; away--) {
      const pair = raw[at - away] + raw[at + away];
      if (Number.isNaN(pair)) continue;
      total += kernel[away] * pair;
      weight += 2 * kernel[away];
    }
    [mean, computedAt] = [total / weight, at];
    return mean;
  });
}

const drawable = (plot, values) => values.map((value) => (plot.log && value <= 0 ? null : value));

function chartData(plot, panel) {
  const heights = (line) =>
    drawable(plot, plot.smoothed ? smoothed(line.value, Number(smoothing()), line.fixed) : line.value);
  return uPlot.join(panel.lines.map((line) => [line.x, heights(line)]));
}

// One range for all of a plot's panels, which fits the lines that are shown.
function verticalRange(plot) {
  if (plot.limits) return plot.limits;
  const lines = plot.panels.flatMap((panel) => panel.lines).filter((line) => !isHidden(line));
  const all = lines.flatMap((line) => (line.thin ? line.value : [...line.value, ...line.low, ...line.high]));
  const [onto, back] = plot.log ? [Math.log10, (power) => 10 ** power] : [Number, Number];
  const values = drawable(plot, [...all, plot.level]).filter((value) => value !== null).map(onto);
  if (!values.length) return [back(0), back(1)];
  const low = values.reduce((a, b) => Math.min(a, b)), high = values.reduce((a, b) => Math.max(a, b));
  const margin = 0.06 * (high - low) || 0.5;
  return [back(low - margin), back(high + margin)];
}

// The runs of neighbouring indices at which all these columns have a value.
function stretches(...columns) {
  const found = [];
  columns[0].forEach((_, at) => {
    if (columns.some((column) => (column[at] ?? null) === null)) return;
    found.at(-1)?.at(-1) === at - 1 ? found.at(-1).push(at) : found.push([at]);
  });
  return found;
}

// Runs `paint` for each visible line, within the axes and in CSS pixels.
function onCanvas(chart, panel, paint) {
  const { ctx, bbox } = chart, ratio = uPlot.pxRatio;
  for (const line of panel.lines.filter((own) => !isHidden(own))) {
    ctx.save();
    ctx.clip(new Path2D(`M${bbox.left} ${bbox.top}h${bbox.width}v${bbox.height}h${-bbox.width}z`));
    ctx.transform(ratio, 0, 0, ratio, bbox.left, bbox.top);
    ctx.setLineDash([]);
    ctx.fillStyle = ctx.strokeStyle = line.colour;
    paint(ctx, line, (values, at) => [chart.valToPos(line.x[at], "x"), chart.valToPos(values[at], "y")]);
    ctx.restore();
  }
}

function drawBeneath(chart, plot, panel) {
  const through = (points) => new Path2D(`M${points.join("L")}`);
  onCanvas(chart, panel, (ctx, line, place) => {
    const [value, low, high] = [line.value, line.low, line.high].map((own) => drawable(plot, own));
    Object.assign(ctx, { globalAlpha: 0.14, lineWidth: 6 });
    for (const own of line.thin ? [] : stretches(low, high)) {
      const outline = through([...own.map((at) => place(low, at)), ...own.map((at) => place(high, at)).reverse()]);
      own.length > 1 ? ctx.fill(outline) : ctx.stroke(outline);
    }
    // Raw values add up where many share a pixel, and would then hide the smoothed line.
    Object.assign(ctx, { globalAlpha: Math.max(0.02, Math.min(0.25, 150 / value.length)), lineWidth: 0.8 });
    for (const own of plot.smoothed ? stretches(value) : []) ctx.stroke(through(own.map((at) => place(value, at))));
  });
  if (plot.level === null) return;
  const { ctx, bbox } = chart;
  ctx.save();
  ctx.fillStyle = "#c0c0c0";
  ctx.fillRect(bbox.left, Math.round(chart.valToPos(plot.level, "y", true)), bbox.width, uPlot.pxRatio);
  ctx.restore();
}

// A point between two gaps would be invisible as a line, so it gets a dot. So does every point where layers are few.
function drawMarkers(chart, plot, panel) {
  onCanvas(chart, panel, (ctx, line, place) => {
    const marked = stretches(drawable(plot, line.value)).filter((own) => line.marker !== null || line.marked || own.length === 1);
    Object.assign(ctx, { lineWidth: 1.2, fillStyle: line.marker !== null || line.dash.length ? "#fff" : line.colour });
    for (const at of marked.flat()) {
      const marker = new Path2D(), [x, y] = place(line.value, at);
      marker.addPath(new Path2D(markerOf(line)), new DOMMatrix().translate(x, y).scale(line.thin ? 0.65 : 1));
      ctx.fill(marker);
      ctx.stroke(marker);
    }
  });
}

const AXIS = { font: AXIS_FONT, labelFont: AXIS_FONT, stroke: "#5b636c", values: tickLabels, ticks: { show: false } };
const X_AXIS = { ...AXIS, size: 24, labelSize: 20, grid: { show: false }, border: { show: true, stroke: "#999", width: 1 } };
const Y_AXIS = { ...AXIS, size: 48, grid: { stroke: "#e6e6e6", width: 1 } };
const WHOLE_STEPS = Array.from({ length: 13 }, (_, power) => [1, 2, 5].map((digit) => digit * 10 ** power)).flat();

function chartOptions(plot, panel, width) {
  const xs = panel.lines.flatMap((line) => [line.x[0], line.x.at(-1)]), [first, last] = [Math.min(...xs), Math.max(...xs)];
  const margin = Math.max(plot.whole || first === last ? 0.5 : 0, 0.015 * (last - first));
  const series = panel.lines.map((line) => ({
    stroke: line.colour, width: widthOf(line), dash: dashOf(line).map((length) => length * uPlot.pxRatio),
    show: !isHidden(line), points: { show: false }, pxAlign: 0,
  }));
  return {
    width, height: CHART_HEIGHT, padding: [8, 10, 0, 0], series: [{}, ...series], legend: { show: false },
    scales: {
      x: { time: false, range: () => [first - margin, last + margin] },
      y: { distr: plot.log ? 3 : 1, range: () => verticalRange(plot) },
    },
    axes: [
      { ...X_AXIS, label: plot.xLabel, ...(plot.whole ? { incrs: WHOLE_STEPS } : {}) },
      { ...Y_AXIS, ...(plot.log ? { splits: logTicks, filter: (_, ticks) => ticks } : {}) },
    ],
    cursor: {
      y: false, points: { size: 7 },
      drag: { x: false, y: false, click: () => {} }, // uPlot would swallow a click during which the pointer moved
      move: (chart, left, top) => [left < 0 ? left : chart.valToPos(chart.data[0][chart.posToIdx(left)], "x"), top],
    },
    hooks: { drawAxes: [(chart) => drawBeneath(chart, plot, panel)], draw: [(chart) => drawMarkers(chart, plot, panel)] },
  };
}

function logTicks(chart, axis, low, high) {
  const multiples = high < 8 * low ? [1, 1.5, 2, 3, 4, 6, 8] : high < 300 * low ? [1, 2, 5] : [1], ticks = [];
  for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; power++) {
    ticks.push(...multiples.map((multiple) => multiple * 10 ** power));
  }
  const within = ticks.filter((tick) => low <= tick && tick <= high);
  // Over so short a range there may be no round number.
  return within.length > 1 ? within : [0.1, 0.5, 0.9].map((share) => low + share * (high - low));
}

// Each panel's element, with a function that shows its values at a layer.
const PANELS = [];
const READOUT_HEIGHT = 200;

// Brings the panel of a model and dataset into sight, with the values at the layer that a finding names.
function showLayer(figure, { model, dataset, layer }) {
  const isOfCell = (line) => line.cell?.model === model && line.cell.dataset === dataset && line.x.includes(Number(layer));
  const found = PANELS.find(({ frame, panel }) => figure.contains(frame) && panel.lines.some(isOfCell));
  if (!found) return;
  // The page is at the figure's heading, and stays there if the panel and its values fit below it.
  if (found.frame.getBoundingClientRect().bottom + READOUT_HEIGHT > innerHeight) found.frame.parentElement.scrollIntoView();
  found.frame.focus({ preventScroll: true });
  // uPlot lays a new chart out only after this event.
  requestAnimationFrame(() => found.showAt(Number(layer)));
}

function panelElement(plot, panel) {
  const frame = Object.assign(element("div", "chart"), { tabIndex: 0, role: "application" });
  frame.ariaLabel = `${plot.label}, ${panel.title}. The arrow keys read its values.`;
  frame.style.height = `${CHART_HEIGHT}px`;
  if (panel.empty) frame.append(element("p", "empty", panel.empty));
  const look = () => JSON.stringify([plot.panels.map((own) => own.lines.map(isHidden)), plot.smoothed && smoothing()]);
  const place = PANELS.push({ frame, panel, showAt: null }) - 1;
  let chart = null, drawnAs = null;
  const make = () => {
    if (chart) return;
    [chart, drawnAs] = [new uPlot(chartOptions(plot, panel, frame.clientWidth), chartData(plot, panel), frame), look()];
    PANELS.at(place).showAt = connectReadout(plot, panel, chart, frame);
    new ResizeObserver(resize).observe(frame);
  };
  const resize = () => {
    const width = frame.clientWidth;
    if (width && width !== chart.width) chart.setSize({ width, height: CHART_HEIGHT });
  };
  const onSight = (entries) => entries.some((own) => own.isIntersecting) && make();
  new IntersectionObserver(onSight, { rootMargin: "300px" }).observe(frame);
  frame.addEventListener("focus", make);
  drawers.push(() => {
    if (!chart || drawnAs === look()) return;
    drawnAs = look();
    panel.lines.forEach((line, index) => chart.setSeries(index + 1, { show: !isHidden(line) }));
    chart.setData(chartData(plot, panel));
  });
  return element("div", "panel", element("h4", "", panel.title), frame, element("p", "missing", panel.note ?? ""));
}

function smoothingControl() {
  const label = (share) => (share === "0" ? "None" : `${100 * share}% of the steps`);
  const choice = element("select", "", ...SMOOTHINGS.map((share) => new Option(label(share), share)));
  choice.addEventListener("input", () => changeView("figures", { smoothing: choice.value }));
  drawers.push(() => (choice.value = smoothing()));
  return element("label", "", "Smoothing ", choice, element("span", "quiet", " The values under the pointer are raw."));
}

function replacePicture(figure, plots) {
  const place = figure.querySelector(".plots");
  for (const plot of plots) {
    const heading = plot.smoothed || plots.length > 1 ? [element("h4", "measure", plot.label)] : [];
    const panels = element("div", "panels", ...plot.panels.map((panel) => panelElement(plot, panel)));
    // Below many panels, the legend would be out of sight.
    const parts = plot.panels.length > 2 ? [legend(plot), panels] : [panels, legend(plot)];
    place.append(element("div", "plot", ...heading, ...parts));
  }
  if (plots[0].smoothed) figure.querySelector(".actions").append(smoothingControl());
  figure.classList.add("live");
}
