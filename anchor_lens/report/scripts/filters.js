// The controls above the table. Each has the id of its setting in the address, and is set from there.
const SHORTCUTS = {
  "Confidently wrong": { grade: "incorrect", before_from: "0.8", before_to: "" },
  "Right but doubted": { grade: "correct", before_from: "", before_to: "0.2" },
};
const controls = () => [...byId("filters").querySelectorAll("input, select")];
const NUMBER_OF_A_BOUND = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
const MEASUREMENTS = {
  knockout: "the knockout", random: "the random cut", idk_rate: "the I-don't-know rate", rebatched: "the rerun with nothing cut",
};
const LAYER_FILTERS = ["pathway", "control", "source", ...RANGES.flatMap((name) => [`${name}_from`, `${name}_to`])];
let matched = [];

// A bound may be pasted from the table, with a real minus sign, or typed with a decimal comma. A lone sign is no bound yet.
function valueOf(control) {
  if (!control.matches(".bound")) return control.value;
  return control.value.replace(/[\p{Pd}−]/gu, "-").replace(",", ".").replace(/\s/g, "").replace(/^[-+]?\.?$/, "");
}

function addOptions(id, values, label = (value) => value) {
  byId(id).append(...distinct(values).map((value) => new Option(label(value), value)));
}

// What the address asks for, less what this report cannot give, which is named.
function readChoice() {
  const choice = {}, ignored = [];
  const take = (name, isValid) => {
    const value = view.settings.get(name) ?? "", usable = value === "" || isValid(value);
    choice[name] = usable ? value : "";
    if (!usable) ignored.push(`${name} “${value}”`);
  };
  for (const { id, classList, options } of controls()) {
    if (options) take(id, (value) => [...options].some((option) => option.value === value));
    else take(id, (value) => !classList.contains("bound") || NUMBER_OF_A_BOUND.test(value));
  }
  take("sort", (value) => Object.hasOwn(SORT_KEYS, value.replace(/^-/, "")));
  take("page", (value) => /^[1-9]\d*$/.test(value));
  return [choice, ignored];
}

// Names the models that have no scores at the chosen layer, and returns whether the filters therefore have nothing to test.
function noteUnprobed(choice) {
  const chosen = DATA.cells.filter((cell) => ["model", "dataset"].every((name) => ["", cell[name]].includes(choice[name])));
  const unprobed = chosen.filter((cell) => layerIndex(cell, choice.layer) < 0 || !cell.layers.length);
  const needsScores = LAYER_FILTERS.some((name) => choice[name]);
  const sentences = unprobed.map(({ title, layers }) =>
    layers.length ? `${title} was not probed at layer ${choice.layer}, only at ${layers.join(", ")}.` : `${title} has no probe.`);
  if (needsScores) sentences.push("Examples without scores pass no filter on scores.");
  byId("unprobed").textContent = sentences.join(" ");
  byId("unprobed").hidden = !unprobed.length || (!needsScores && choice.layer === "");
  return needsScores && unprobed.length > 0 && unprobed.length === chosen.length;
}

let drawnFor = null;

function drawExamples() {
  const [choice, ignored] = readChoice();
  for (const control of controls()) {
    // A field keeps what was typed, even where that is no number.
    const asked = control.options ? choice[control.id] : (view.settings.get(control.id) ?? "");
    if (valueOf(control) !== asked) control.value = asked;
    control.ariaInvalid = String(asked !== choice[control.id]);
  }
  const wanted = JSON.stringify([choice, ignored, view.settings.getAll("open")]);
  if (wanted === drawnFor) return;
  [drawnFor, matched] = [wanted, matching(choice)];
  for (const shortcut of byId("shortcuts").children) {
    const own = Object.entries(SHORTCUTS[shortcut.textContent]);
    shortcut.ariaPressed = String(own.every(([name, value]) => choice[name] === value));
  }
  byId("ignored").hidden = !ignored.length;
  byId("ignored").textContent = `This report cannot filter by ${ignored.join(", ")}, and ignores that.`;
  const entries = entriesOf(matched), nReplies = entries.filter((entry) => entry.reply).length;
  const inReplies = nReplies ? `, with segments of ${counted(nReplies)} ${nReplies === 1 ? "reply" : "replies"}` : "";
  const hasNoScores = noteUnprobed(choice);
  const count = `${counted(matched.length)} of ${counted(EXAMPLES.length)} examples${inReplies}`;
  byId("count").textContent = hasNoScores ? "Not probed at this layer" : count;
  byId("no-match").hidden = matched.length > 0 || hasNoScores;
  drawTable(entries, Math.max(1, Math.min(Number(choice.page), Math.ceil(entries.length / PAGE))), choice);
}

function connectFilters() {
  const names = new Map(DATA.cells.map((cell) => [cell.model, cell.name]));
  addOptions("model", names.keys(), (model) => names.get(model));
  const datasets = new Map(DATA.cells.map((cell) => [cell.dataset, cell.datasetName]));
  addOptions("dataset", datasets.keys(), (dataset) => datasets.get(dataset));
  const measurements = DATA.cells.flatMap((cell) => Object.keys(cell.measured));
  addOptions("measured", measurements, (name) => (Object.hasOwn(MEASUREMENTS, name) ? MEASUREMENTS[name] : name));
  addOptions("grade", EXAMPLES.map((example) => example.grade).sort());
  addOptions("layer", DATA.cells.flatMap((cell) => cell.layers).sort((one, other) => one - other));
  const cuts = DATA.cells.flatMap((cell) => Object.keys(cell.sources));
  addOptions("source", cuts.length ? [...cuts, "none"] : []);
  addOptions("follows", EXAMPLES.map((example) => example.follows).filter(Boolean).sort());
  for (const id of ["source", "follows"]) byId(id).closest("label").hidden = byId(id).options.length < 2;
  addOptions("left_out", EXAMPLES.flatMap((example) => example.leftOut), (why) => `Left out of ${why}`);

  // One visit to a field is one step for Back, however many keys it takes. Each choice with the pointer is a step.
  let typingIn = null, keyPressedIn = null;
  addEventListener("popstate", () => (typingIn = null));
  for (const type of ["focusout", "pointerdown"]) byId("filters").addEventListener(type, () => (typingIn = keyPressedIn = null));
  byId("filters").addEventListener("keydown", ({ target }) => (keyPressedIn = target));
  byId("filters").addEventListener("input", ({ target }) => {
    if (valueOf(target) === (view.settings.get(target.id) ?? "")) return; // such as a lone minus sign
    // Another layer shows the same page of examples, so that one can be followed through the layers.
    const paging = target.id === "layer" ? {} : { page: "" };
    changeView("examples", { [target.id]: valueOf(target), ...paging }, typingIn === target);
    typingIn = !target.options || keyPressedIn === target ? target : null;
  });

  for (const [label, filters] of Object.entries(SHORTCUTS)) {
    const undone = Object.fromEntries(Object.keys(filters).map((name) => [name, ""]));
    const press = ({ target }) => changeView("examples", { ...(target.ariaPressed === "true" ? undone : filters), page: "" });
    byId("shortcuts").append(button("", press, label));
  }
  byId("clear").addEventListener("click", () => changeView("examples", noExampleSettings()));
  for (const format of Object.keys(FORMATS)) {
    byId(`export-${format}`).addEventListener("click", () => exportRows(matched, format));
  }
  drawers.push(drawExamples);
}
