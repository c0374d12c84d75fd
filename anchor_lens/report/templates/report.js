"use strict";
// Only one page of rows is ever in the document, and users' text enters it as text nodes alone.
const PAGE = 50, FLIPPED = 128, MISSING = 255, ARMS = ["before", "after", "random"];
const byId = (id) => document.getElementById(id);
const cells = JSON.parse(byId("data").textContent);
const collator = new Intl.Collator(undefined, { numeric: true });
const view = { cell: null, examples: [], shown: [], page: 0, key: null, direction: 1 };

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), className ? { className } : {});
  made.append(...children);
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
const layerIndex = () => byId("layer").selectedIndex;
const scoreByte = (example, arm, layer) => example.scores[arm * view.cell.layers.length + layer] ?? MISSING;

function score(example, arm, layer = layerIndex()) {
  const byte = scoreByte(example, arm, layer);
  return byte === MISSING ? null : (byte % FLIPPED) / 100;
}

function pathway(example) {
  const byte = scoreByte(example, 1, layerIndex());
  return byte === MISSING ? null : byte >= FLIPPED ? "Q-Anchored" : "A-Anchored";
}

const SORT_KEYS = {
  question: (example) => example.question,
  gold: (example) => example.gold[0],
  grade: (example) => example.grade,
  before: (example) => score(example, 0),
  after: (example) => score(example, 1),
  pathway,
};

function highlighted(example, from) {
  // Ranges count code points, as Python does.
  const characters = Array.from(view.cell.opening + example.rest), pieces = [];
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

function chart(example, width, height, labelled) {
  const layers = view.cell.layers, [first, last] = [layers[0], layers.at(-1)];
  const x = (layer) => (width * (layer - first)) / (last - first || 1), y = (value) => height * (1 - value);
  const guides = `M0 ${y(0.5)}H${width}M${x(layers[layerIndex()])} 0V${height}`;
  const svg = shape("svg", { width, height, role: "img", "aria-label": "Probe score by layer" });
  svg.append(shape("path", { class: "guide", d: guides + (labelled ? `M0 0H${width}M0 ${height}H${width}` : "") }));
  ARMS.slice(0, labelled ? 3 : 2).forEach((name, arm) => {
    if (score(example, arm, 0) === null) return;
    const points = layers.map((layer, index) => `${x(layer).toFixed(1)} ${y(score(example, arm, index)).toFixed(1)}`);
    svg.append(shape("path", { class: name, d: `M${points.join("L")}h0` }));
  });
  if (!labelled) return svg;
  svg.style.margin = "6px 24px 20px 28px";
  for (const value of [0, 0.5, 1]) svg.append(shape("text", { x: -6, y: y(value) + 4, "text-anchor": "end" }, value));
  for (const layer of new Set([first, layers[layerIndex()], last])) {
    svg.append(shape("text", { x: x(layer), y: height + 15, "text-anchor": "middle" }, layer));
  }
  return svg;
}

function detailRow(example) {
  const about = `\n\nid: ${example.id}\ngold: ${example.gold.join(" | ")}`;
  const prompt = element("pre", "", ...highlighted(example, 0), element("span", "quiet", about));
  const figure = pathway(example) ? [chart(example, 380, 140, true)] : [];
  return element("tr", "detail", Object.assign(element("td", "", element("div", "", prompt, ...figure)), { colSpan: 7 }));
}

function exampleRow(example) {
  const more = example.gold.length > 2 ? ` +${example.gold.length - 2}` : "";
  const columns = [
    highlighted(example, example.highlights.question?.[0]?.[0] ?? 0),
    [example.gold.slice(0, 2).join(" | "), element("span", "quiet", more)],
    [example.grade],
    [score(example, 0)?.toFixed(2) ?? ""],
    [score(example, 1)?.toFixed(2) ?? ""],
    [pathway(example) ?? element("span", "quiet", example.excluded ? `Left out: ${example.excluded}` : "No probe")],
    pathway(example) ? [chart(example, 130, 34, false)] : [],
  ];
  const row = element("tr", "example", ...columns.map((children) => element("td", "", ...children)));
  Object.assign(row, { tabIndex: 0, ariaExpanded: "false" });
  const toggle = () => {
    const open = row.ariaExpanded === "true";
    row.ariaExpanded = String(!open);
    open ? row.nextSibling.remove() : row.after(detailRow(example));
  };
  row.addEventListener("click", () => getSelection().isCollapsed && toggle());
  row.addEventListener("keydown", (event) => event.key === "Enter" && toggle());
  return row;
}

function showPage(page) {
  const rows = view.shown.slice(page * PAGE, (page + 1) * PAGE), total = view.shown.length;
  view.page = page;
  byId("example-table").tBodies[0].replaceChildren(...rows.map(exampleRow));
  byId("count").textContent = total ? `${page * PAGE + 1}–${page * PAGE + rows.length} of ${total}` : "No example matches.";
  byId("previous").disabled = page === 0;
  byId("next").disabled = (page + 1) * PAGE >= total;
}

function refresh() {
  const words = folded(byId("search").value).split(/\s+/), grade = byId("grade").value;
  const matches = (example) => (grade === "any" || example.grade === grade) && words.every((w) => example.words.includes(w));
  const keyed = view.examples.filter(matches).map((example) => [SORT_KEYS[view.key]?.(example) ?? null, example]);
  // Rows with no value come last in either direction.
  keyed.sort(([one], [other]) => {
    if (one === null || other === null) return (one === null) - (other === null);
    return view.direction * (typeof one === "number" ? one - other : collator.compare(one, other));
  });
  view.shown = keyed.map(([, example]) => example);
  showPage(0);
}

function fill(id, labels, selected = 0) {
  byId(id).replaceChildren(...labels.map((label) => new Option(label)));
  byId(id).selectedIndex = selected;
}

function chooseCell() {
  const cell = (view.cell = cells[byId("cell").selectedIndex]), size = ARMS.length * cell.layers.length;
  const packed = atob(cell.scores), bytes = new Uint8Array(packed.length).map((_, at) => packed.charCodeAt(at));
  view.examples = cell.rows.map(([id, question, answer, gold, grade, excluded, rest, highlights], row) => ({
    id, question, gold, grade, excluded, rest, highlights,
    words: folded([id, question, answer, ...gold].join("\n")),
    scores: bytes.subarray(row * size, (row + 1) * size),
  }));
  fill("grade", ["any", ...[...new Set(view.examples.map((example) => example.grade))].sort()]);
  fill("layer", cell.layers, cell.best);
  refresh();
}

const headings = document.querySelectorAll("th[data-key]");
for (const heading of headings) {
  heading.addEventListener("click", () => {
    view.direction = view.key === heading.dataset.key ? -view.direction : 1;
    view.key = heading.dataset.key;
    for (const other of headings) other.removeAttribute("aria-sort");
    heading.ariaSort = view.direction > 0 ? "ascending" : "descending";
    refresh();
  });
}
for (const id of ["search", "grade", "layer"]) byId(id).addEventListener("input", refresh);
byId("cell").addEventListener("input", chooseCell);
byId("previous").addEventListener("click", () => showPage(view.page - 1));
byId("next").addEventListener("click", () => showPage(view.page + 1));
fill("cell", cells.map((cell) => cell.title));
chooseCell();
