// The values at one place of a chart, for the pointer and the keyboard, and the way from there to its examples.
const REACH = 14; // pixels within which the pointer is on a line
const CLICK = "Click"; // the gesture that a hovering mouse is offered
// A box that a link or a key opened must stay when the page scrolls a chart away from under a resting pointer.
let isHovering = false;

function shownNumber(value) {
  const text = Math.abs(value) >= 10000 ? counted(Math.round(value)) : String(Number(value.toPrecision(4)));
  return text.replace(/^-/, "−");
}

// The points of the visible lines at `x`.
function pointsAt(panel, x) {
  return panel.lines.filter((line) => !isHidden(line) && line.x.includes(x)).map((line) => {
    const [value, low, high, n] = [line.value, line.low, line.high, line.n].map((own) => own[line.x.indexOf(x)] ?? null);
    return { line, value, low, high, n };
  });
}

function readoutRow({ line, value, low, high, n }, isPicked) {
  const isSmall = value !== null && n !== null && n < DATA.smallGroup;
  const cells = [
    element("th", "", swatch(line), line.label),
    value === null ? element("td", "quiet", !n ? "none" : n < DATA.minGroup ? "too few" : "undefined") : element("td", "", shownNumber(value)),
    element("td", "", low === null || high === null ? "" : `[${shownNumber(low)}, ${shownNumber(high)}]`),
    element("td", isSmall ? "small" : "", n === null ? "" : counted(n), isSmall ? " (small)" : ""),
  ];
  return element("tr", isPicked ? "picked" : "", ...cells);
}

// `gesture` says how to open the examples. A finger gets buttons in its place.
function showReadout(plot, panel, chart, place, gesture, { open, leave }) {
  const { x, line } = place, points = pointsAt(panel, x), { filters, words } = offerAt(panel, place), box = byId("readout");
  const withGroup = distinct(panel.lines.map((own) => own.group)).length > 1;
  const headings = [`${plot.xLabel} ${Number.isInteger(x) ? x : shownNumber(x)}`, "Value", "95% interval", "Group size"];
  const head = element("tr", "", ...headings.map((text) => element("th", "", text)));
  const rows = distinct(points.map((own) => own.line.group)).flatMap((group) => [
    ...(withGroup ? [element("tr", "", Object.assign(element("th", "", group), { colSpan: 4 }))] : []),
    ...points.filter((own) => own.line.group === group).map((own) => readoutRow(own, own.line === line)),
  ]);
  box.replaceChildren(element("table", "", element("caption", "", plot.label), head, ...rows));
  if (filters && gesture) box.append(element("p", "quiet", `${gesture} for ${words}.`));
  if (!filters && line?.cell && DATA.cells.length) box.append(element("p", "quiet", "This point has no list of examples."));
  if (!gesture) {
    const opening = filters ? [button("", open, `Show ${words}`)] : [];
    box.append(element("div", "controls", ...opening, button("", leave, "Close")));
  }
  box.hidden = false;

  // Below the chart, or above it if only that is in sight. It never covers the chart.
  const area = chart.root.getBoundingClientRect(), { width, height } = box.getBoundingClientRect();
  const centre = chart.over.getBoundingClientRect().left + chart.valToPos(x, "x");
  const fitsAbove = area.top - height > document.querySelector("nav").offsetHeight;
  const top = area.bottom + height > innerHeight && fitsAbove ? area.top - height : area.bottom;
  const left = Math.max(4, Math.min(centre - width / 2, document.documentElement.clientWidth - width - 4));
  Object.assign(box.style, { left: `${left + scrollX}px`, top: `${top + scrollY}px` });
}

// Returns a function that shows the values at a place, as if the keyboard had gone there.
function connectReadout(plot, panel, chart, frame) {
  const xs = chart.data[0], place = { x: null, line: null };
  const drawn = () => pointsAt(panel, place.x).filter((point) => point.value !== null);
  const show = (gesture) => {
    isHovering = gesture === CLICK;
    showReadout(plot, panel, chart, place, gesture, { open, leave });
  };
  const leave = () => {
    byId("readout").hidden = true;
    chart.setCursor({ left: -10, top: -10 });
  };
  const open = () => {
    const { filters } = offerAt(panel, place);
    if (!filters) return;
    leave();
    showExamples(filters);
  };
  const point = (event) => {
    const { left, top } = chart.over.getBoundingClientRect();
    place.x = xs[chart.posToIdx(event.clientX - left)];
    const distance = (own) => Math.abs(chart.valToPos(own.value, "y") - (event.clientY - top));
    const near = drawn().filter((own) => distance(own) < REACH);
    place.line = near.sort((one, other) => distance(one) - distance(other))[0]?.line ?? null;
  };

  let isTouch = false;
  chart.over.addEventListener("pointerdown", (event) => (isTouch = event.pointerType === "touch"));
  chart.over.addEventListener("pointermove", (event) => {
    if (event.pointerType === "touch") return;
    point(event);
    show(CLICK);
  });
  chart.over.addEventListener("pointerleave", () => isHovering && leave());
  chart.over.addEventListener("click", (event) => {
    // A finger cannot hover, so a tap only shows the values.
    point(event);
    isTouch ? show(null) : open();
  });

  const stepAlong = (step) => (place.x = xs[Math.max(0, Math.min(xs.indexOf(place.x) + step, xs.length - 1))]);
  const stepAcross = (step) => {
    const lines = [null, ...drawn().map((own) => own.line)];
    place.line = lines.at((Math.max(0, lines.indexOf(place.line)) + step) % lines.length);
  };
  const leap = Math.ceil(xs.length / 10);
  const moves = {
    ArrowLeft: () => stepAlong(-1), ArrowRight: () => stepAlong(1),
    PageUp: () => stepAlong(-leap), PageDown: () => stepAlong(leap),
    Home: () => stepAlong(-Infinity), End: () => stepAlong(Infinity),
    ArrowUp: () => stepAcross(-1), ArrowDown: () => stepAcross(1),
  };
  const showByKey = () => {
    chart.setCursor({ left: chart.valToPos(place.x, "x"), top: 0 });
    show("Up and down choose a line. Press Enter");
  };
  const enter = () => {
    Object.assign(place, { x: place.x ?? xs[0], line: null });
    // The browser has yet to scroll to the chart.
    requestAnimationFrame(() => frame.matches(":focus-visible") && showByKey());
  };
  frame.addEventListener("focus", enter);
  if (frame === document.activeElement) enter();
  frame.addEventListener("blur", leave);
  frame.addEventListener("keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key === "Enter") open();
    if (event.key === "Escape") leave();
    if (!Object.hasOwn(moves, event.key)) return;
    event.preventDefault();
    moves[event.key]();
    showByKey();
  });
  return (x) => {
    Object.assign(place, { x, line: null });
    chart.setCursor({ left: chart.valToPos(x, "x"), top: 0 });
    show(null);
  };
}

// A press on the box must not take the focus from its chart, which would close the box before the click arrives.
byId("readout").addEventListener("mousedown", (event) => event.preventDefault());
