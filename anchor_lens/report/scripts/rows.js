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

function byLayer({ example, layer: chosen }, width, height, labelled) {
  if (score(example, 1, 0) === null) return "";
  const layers = example.cell.layers, [first, last] = [layers[0], layers.at(-1)];
  const x = (layer) => (width * (layer - first)) / (last - first || 1), y = (value) => height * (1 - value);
  const guides = `M0 ${y(0.5)}H${width}${chosen === null ? "" : `M${x(chosen)} 0V${height}`}`;
  const viewBox = labelled ? `-28 -8 ${width + 40} ${height + 28}` : `0 0 ${width} ${height}`;
  const svg = shape("svg", { viewBox, class: "by-layer", role: "img", "aria-label": "P(correct) by layer" });
  svg.append(shape("path", { class: "guide", d: guides + (labelled ? `M0 0H${width}M0 ${height}H${width}` : "") }));
  ARMS.slice(0, labelled ? 3 : 2).forEach((name, arm) => {
    if (score(example, arm, 0) === null) return;
    const points = layers.map((layer, index) => `${x(layer).toFixed(1)} ${y(score(example, arm, index)).toFixed(1)}`);
    svg.append(shape("path", { class: name, d: `M${points.join("L")}h0` }));
  });
  if (!labelled) return svg;
  for (const value of [0, 0.5, 1]) svg.append(shape("text", { x: -6, y: y(value) + 4, "text-anchor": "end" }, value));
  for (const layer of distinct([first, chosen ?? first, last])) {
    svg.append(shape("text", { x: x(layer), y: height + 15, "text-anchor": "middle" }, layer));
  }
  return svg;
}

function detailRow(row) {
  const { id, gold, leftOut, refused, said, remembered } = row.example;
  const about = [`\n\nid: ${id}`, `gold: ${gold.join(" | ")}`, ...leftOut.map((why) => `left out of ${why}`)];
  if (said !== null) about.push(`the passage says: ${said}`);
  if (remembered !== null) about.push(`asked without the passage: ${remembered}`);
  if (refused !== null) about.push(`asked again with leave to refuse: ${refused ? "refused" : "answered"}`);
  const prompt = element("pre", "", ...highlighted(row.example, 0), element("span", "quiet", about.join("\n")));
  const cell = element("td", "", element("div", "", prompt, byLayer(row, 360, 140, true)));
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
  const source = DATA.cells.length > 1 ? [element("div", "aside", `${cell.name} on ${cell.dataset}`)] : [];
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
    layers: [byLayer(row, 130, 34, false)],
  };
  const cells = Object.entries(columns).map(([name, children]) => element("td", `of-${name}`, ...children));
  const made = openable(element("tr", example.reply ? "example of-reply" : "example", ...cells), example.key, isOpen);
  return isOpen ? [made, detailRow(row)] : [made];
}
