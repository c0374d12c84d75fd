// The controls above the table. Each has the id of its setting in the address, and is set from there.
const SHORTCUTS = {
  "Confidently wrong": { grade: "incorrect", before_from: "0.8", before_to: "" },
  "Right but doubted": { grade: "correct", before_from: "", before_to: "0.2" },
};
const controls = () => [...byId("filters").querySelectorAll("input, select")];
let matched = [];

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
  for (const { id, type, options } of controls()) {
    if (options) take(id, (value) => [...options].some((option) => option.value === value));
    else take(id, (value) => type !== "number" || /^-?\d*\.?\d+(e[-+]?\d+)?$/i.test(value));
  }
  take("sort", (value) => Object.hasOwn(SORT_KEYS, value.replace(/^-/, "")));
  take("page", (value) => /^[1-9]\d*$/.test(value));
  return [choice, ignored];
}

let drawnFor = null;

function drawExamples() {
  const [choice, ignored] = readChoice();
  for (const control of controls()) {
    // A number that is half typed reads as empty, and must not be wiped.
    if (control.value !== choice[control.id]) control.value = choice[control.id];
  }
  const wanted = JSON.stringify([choice, ignored, view.settings.getAll("open")]);
  if (wanted === drawnFor) return;
  [drawnFor, matched] = [wanted, matching(choice)];
  for (const shortcut of byId("shortcuts").children) {
    const own = Object.entries(SHORTCUTS[shortcut.textContent]);
    shortcut.ariaPressed = String(own.every(([name, value]) => choice[name] === value));
  }
  byId("ignored").hidden = !ignored.length;
  byId("ignored").textContent = `The address asks for what this report does not have, so it ignores ${ignored.join(", ")}.`;
  const entries = entriesOf(matched), nReplies = entries.filter((entry) => entry.reply).length;
  const inReplies = nReplies ? `, with segments of ${counted(nReplies)} ${nReplies === 1 ? "reply" : "replies"}` : "";
  byId("count").textContent = `${counted(matched.length)} of ${counted(EXAMPLES.length)} examples${inReplies}`;
  byId("no-match").hidden = matched.length > 0;
  drawTable(entries, Math.max(1, Math.min(Number(choice.page), Math.ceil(entries.length / PAGE))), choice);
}

function connectFilters() {
  const names = new Map(DATA.cells.map((cell) => [cell.model, cell.name]));
  addOptions("model", names.keys(), (model) => names.get(model));
  addOptions("dataset", DATA.cells.map((cell) => cell.dataset));
  addOptions("grade", EXAMPLES.map((example) => example.grade).sort());
  addOptions("layer", DATA.cells.flatMap((cell) => cell.layers).sort((one, other) => one - other));
  const cuts = DATA.cells.flatMap((cell) => Object.keys(cell.sources));
  addOptions("source", cuts.length ? [...cuts, "none"] : []);
  addOptions("follows", EXAMPLES.map((example) => example.follows).filter(Boolean).sort());
  for (const id of ["source", "follows"]) byId(id).closest("label").hidden = byId(id).options.length < 2;
  addOptions("left_out", EXAMPLES.flatMap((example) => example.leftOut), (why) => `Left out of ${why}`);

  // One visit to a field is one step for Back, however many keys it takes.
  let typingIn = null;
  addEventListener("popstate", () => (typingIn = null));
  byId("filters").addEventListener("focusout", () => (typingIn = null));
  byId("filters").addEventListener("input", ({ target }) => {
    if (target.value === (view.settings.get(target.id) ?? "")) return; // such as a lone minus sign
    // Another layer shows the same page of examples, so that one can be followed through the layers.
    const paging = target.id === "layer" ? {} : { page: "" };
    changeView("examples", { [target.id]: target.value, ...paging }, typingIn === target);
    typingIn = target.options ? null : target;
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
