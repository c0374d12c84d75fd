// The row of one answer or segment in the table of examples, and the details that open below it.
const signed = (value) => `${value > 0 ? "+" : ""}${value.toFixed(1)}`.replace("-", "−").replace(/^.0\.0$/, "0.0");

function highlighted(example, from, to) {
  // Ranges count code points, as Python does.
  const characters = Array.from(example.cell.opening + example.rest).slice(0, to), pieces = [];
  const ranges = ["exact_question", "random_0", "exact_answer"]
    .flatMap((name) => (example.highlights[name] ?? []).map((range) => [...range, name]))
    .sort((one, other) => one[0] - other[0]);
  for (const [start, end, name] of ranges) {
    if (end <= from) continue;
    const marked = characters.slice(Math.max(start, from), end).join("");
    pieces.push(characters.slice(from, start).join(""), element("mark", name, marked));
    from = end;
  }
  return [...pieces, characters.slice(from).join("")];
}

const SMALL_CHART = { width: 130, height: 34 }, LARGE_CHART = { width: 360, height: 140 };
const ARM_LABELS = { before: "before", after: "after the knockout", random: "after the random cut" };
const placeOfLayer = (layers, layer, width) => (width * (layer - layers[0])) / (layers.at(-1) - layers[0] || 1);

// P(correct) by layer, for the first few arms.
function scoreLines({ example, layer: chosen }, { width, height }, nArms) {
  const { layers } = example.cell, x = (layer) => placeOfLayer(layers, layer, width), y = (value) => height * (1 - value);
  const svg = shape("svg", { viewBox: `0 0 ${width} ${height}`, class: "by-layer", role: "img", "aria-label": "P(correct) by layer" });
  svg.append(shape("path", { class: "guide", d: `M0 ${y(0.5)}H${width}` }));
  svg.append(shape("path", { class: "guide cursor", d: chosen === null ? "" : `M${x(chosen)} 0V${height}` }));
  ARMS.slice(0, nArms).forEach((name, arm) => {
    if (score(example, arm, 0) === null) return;
    const points = layers.map((layer, index) => `${x(layer).toFixed(1)} ${y(score(example, arm, index)).toFixed(1)}`);
    svg.append(shape("path", { class: name, d: `M${points.join("L")}h0` }));
  });
  return svg;
}

const hasScores = ({ example }) => score(example, 1, 0) !== null;

// The chart of an opened row, with its axes, and below it the values at the layer under the pointer.
function scoreChart(row) {
  const { example } = row, { layers } = example.cell, { width, height } = LARGE_CHART;
  const svg = scoreLines(row, LARGE_CHART, ARMS.length), values = element("p", "values");
  const label = (text, x, y, anchor, more = {}) => svg.append(shape("text", { x, y, "text-anchor": anchor, ...more }, text));
  svg.setAttribute("viewBox", `-44 -8 ${width + 56} ${height + 44}`);
  svg.append(shape("path", { class: "guide", d: `M0 0H${width}M0 ${height}H${width}` }));
  for (const value of [0, 0.5, 1]) label(value, -6, height * (1 - value) + 4, "end");
  const step = Math.ceil(layers.length / 8);
  for (const layer of layers.filter((_, index) => index % step === 0)) label(layer, placeOfLayer(layers, layer, width), height + 15, "middle");
  label("Layer", width / 2, height + 31, "middle");
  label("P(correct)", -height / 2, -32, "middle", { transform: "rotate(-90)" });

  const show = (index) => {
    svg.querySelector(".cursor").setAttribute("d", `M${placeOfLayer(layers, layers[index], width)} 0V${height}`);
    const known = ARMS.map((name, arm) => [name, score(example, arm, index)]).filter(([, value]) => value !== null);
    const parts = known.flatMap(([name, value]) => [", ", `${value.toFixed(2)} `, element("span", `key ${name}`, ARM_LABELS[name])]);
    values.replaceChildren(`At layer ${layers[index]}: `, ...parts.slice(1));
  };
  const point = (event) => {
    const { x } = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
    const distances = layers.map((layer) => Math.abs(placeOfLayer(layers, layer, width) - x));
    show(distances.indexOf(Math.min(...distances)));
  };
  for (const type of ["pointermove", "pointerdown"]) svg.addEventListener(type, point);
  show(row.layer === null ? example.cell.best : layers.indexOf(row.layer));
  return element("div", "scores", svg, values);
}

const MOST_GOLD_SHOWN = 6;

function detailRow(row) {
  const { id, gold, leftOut, refused, said, remembered } = row.example, hasMany = gold.length > MOST_GOLD_SHOWN;
  const about = [`\n\nid: ${id}`, ...(hasMany ? [] : [`gold: ${gold.join(" | ")}`]), ...leftOut.map((why) => `left out of ${why}`)];
  if (said !== null) about.push(`the passage says: ${said}`);
  if (remembered !== null) about.push(`asked without the passage: ${remembered}`);
  if (refused !== null) about.push(`asked again with leave to refuse: ${refused ? "refused" : "answered"}`);
  const texts = element("div", "texts", element("pre", "", ...highlighted(row.example, 0), element("span", "quiet", about.join("\n"))));
  if (hasMany) texts.append(element("details", "quiet", element("summary", "", "The gold answers"), gold.join(" | ")));
  const cell = element("td", "", element("div", "", hasScores(row) ? scoreChart(row) : "", texts));
  return element("tr", "detail", Object.assign(cell, { colSpan: 8 }));
}

function whyNoPathway({ example, layer }) {
  if (example.leftOut[0]?.startsWith("the analysis: ")) return example.leftOut[0].replace("the analysis", "Left out");
  return layer === null && example.cell.layers.length ? "Not probed at this layer" : "No probe";
}

function openable(row, key, isOpen) {
  const toggle = () => changeView("examples", toggled("open", [key], !isOpen), true);
  row.dataset.key = key;
  row.addEventListener("click", () => getSelection().isCollapsed && toggle());
  row.addEventListener("keydown", (event) => event.key === "Enter" && toggle());
  return Object.assign(row, { tabIndex: 0, ariaExpanded: String(isOpen) });
}

function exampleRow(row, isOpen, withLayer) {
  const { example } = row, { cell, gold } = example;
  const source = DATA.cells.length > 1 ? [element("div", "aside", cell.title)] : [];
  const where = withLayer && row.pathway ? [element("div", "aside", `at layer ${row.layer}`)] : [];
  const sources = row.sources ? [element("div", "aside", `sources: ${row.sources.join(", ") || "none"}`)] : [];
  const follows = example.follows ? [element("div", "aside", `follows ${example.follows}`)] : [];
  const columns = {
    question: example.reply
      ? [element("span", "quiet", `${example.position}. `), example.answer]
      : [...source, ...highlighted(example, example.highlights.question?.[0]?.[0] ?? 0)],
    gold: [gold.slice(0, 2).join(" | "), element("span", "quiet", gold.length > 2 ? ` +${gold.length - 2}` : "")],
    grade: [example.grade, ...follows],
    before: row.pathway ? [row.before.toFixed(2)] : [],
    after: row.pathway ? [row.after.toFixed(2)] : [],
    delta: row.pathway ? [signed(row.delta)] : [],
    pathway: [row.pathway ?? element("span", "quiet", whyNoPathway(row)), ...where, ...sources],
    layers: hasScores(row) ? [scoreLines(row, SMALL_CHART, 2)] : [],
  };
  const cells = Object.entries(columns).map(([name, children]) => element("td", `of-${name}`, ...children));
  const made = openable(element("tr", example.reply ? "example of-reply" : "example", ...cells), example.key, isOpen);
  return isOpen ? [made, detailRow(row)] : [made];
}
