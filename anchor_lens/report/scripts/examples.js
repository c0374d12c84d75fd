// The examples as data: their scores at a layer, and which of them a choice of filters keeps, in what order.
const STEPS = 20000, FLIPPED = 0x8000, MISSING = 0xffff; // as examples.py packs a score
const ARMS = ["before", "after", "random"], RANGES = ["before", "after", "delta"];
const collator = new Intl.Collator(undefined, { numeric: true });

function wholeAnswer([id, question, answer, gold, grade, rest, highlights, refused]) {
  return { id, question, answer, gold, grade, rest, highlights, refused, reply: null };
}

function segment(stored, reply) {
  const { question, gold, rest, highlights } = reply, answer = reply.characters.slice(stored.start, stored.end).join("");
  const made = { ...stored, question, answer, gold, rest, highlights, reply };
  reply.segments.push(made);
  return made;
}

const EXAMPLES = DATA.cells.flatMap((cell, number) => {
  const packed = atob(cell.scores), scores = new Uint16Array(packed.length / 2), size = ARMS.length * cell.layers.length;
  for (let at = 0; at < scores.length; at++) scores[at] = packed.charCodeAt(2 * at) | (packed.charCodeAt(2 * at + 1) << 8);
  for (const reply of cell.replies) {
    // Ranges count code points, as Python does.
    Object.assign(reply, { key: `${number}:${reply.id}`, cell, characters: Array.from(reply.text), segments: [] });
  }
  cell.title = `${cell.name} on ${cell.datasetName}`;
  const conflicts = new Map(Object.entries(cell.conflicts));
  const own = cell.rows.map((stored, row) => {
    const example = Array.isArray(stored) ? wholeAnswer(stored) : segment(stored, cell.replies[stored.reply]);
    const [follows, said, remembered] = conflicts.get(example.id) ?? [null, null, null];
    const common = { key: `${number}:${example.id}`, cell, row, leftOut: [], words: null, follows, said, remembered };
    return Object.assign(example, common, { scores: scores.subarray(row * size, (row + 1) * size) });
  });
  for (const { scope, reason, rows } of cell.exclusions) for (const row of rows) own[row].leftOut.push(`${scope}: ${reason}`);
  return own;
});

// `layer` is a number as text, or empty for each model and dataset's best. A layer that was not probed gives -1.
const layerIndex = (cell, layer) => (layer === "" ? cell.best : cell.layers.indexOf(Number(layer)));

function packedScore(example, arm, index) {
  return index < 0 ? MISSING : (example.scores[arm * example.cell.layers.length + index] ?? MISSING);
}

function score(example, arm, index) {
  const packed = packedScore(example, arm, index);
  return packed === MISSING ? null : ((packed % FLIPPED) + 0.5) / STEPS;
}

// The cuts that flip an example's verdict while their controls do not, or null if none was measured.
function sourcesOf({ cell, row }, index) {
  const marks = Object.entries(cell.sources).map(([cut, packed]) => [cut, packed[row * cell.layers.length + index]]);
  if (index < 0 || marks.every(([, mark]) => mark === "-")) return null;
  return marks.filter(([, mark]) => mark === "1").map(([cut]) => cut);
}

// All that depends on the layer. What was not measured is null.
function reading(example, layer) {
  const index = layerIndex(example.cell, layer), [before, after, random] = ARMS.map((_, arm) => score(example, arm, index));
  const measured = after !== null;
  return {
    example, before, after, random,
    control: random === null ? null : packedScore(example, 2, index) >= FLIPPED ? "flipped" : "held",
    sources: sourcesOf(example, index),
    layer: example.cell.layers[index] ?? null,
    delta: measured ? 100 * (before > 0.5 ? after - before : before - after) : null,
    pathway: measured ? (packedScore(example, 1, index) >= FLIPPED ? "Q-Anchored" : "A-Anchored") : null,
  };
}

const SORT_KEYS = {
  question: (row) => row.example.question,
  gold: (row) => row.example.gold[0] ?? null,
  grade: (row) => row.example.grade,
  before: (row) => row.before,
  after: (row) => row.after,
  delta: (row) => row.delta,
  pathway: (row) => row.pathway,
};

// Rows with no value come last in either direction.
function sorted(rows, sort) {
  if (!sort) return rows;
  const key = SORT_KEYS[sort.replace("-", "")], direction = sort.startsWith("-") ? -1 : 1;
  return rows.sort((first, second) => {
    const one = key(first), other = key(second);
    if (one === null || other === null) return (one === null) - (other === null);
    return direction * (typeof one === "number" ? one - other : collator.compare(one, other));
  });
}

let ordered = { order: null, rows: [] };

function matching(choice) {
  // Reading and sorting cost the most, and no filter changes them.
  const order = `${choice.layer} ${choice.sort}`;
  if (ordered.order !== order) {
    ordered = { order, rows: sorted(EXAMPLES.map((example) => reading(example, choice.layer)), choice.sort) };
  }
  const tests = filterTests(choice);
  return ordered.rows.filter((row) => tests.every((test) => test(row)));
}

function filterTests(choice) {
  const terms = searchTerms(choice.search ?? "");
  const tests = {
    model: (row) => row.example.cell.model === choice.model,
    dataset: (row) => row.example.cell.dataset === choice.dataset,
    grade: (row) => row.example.grade === choice.grade,
    pathway: (row) => row.pathway === choice.pathway,
    control: (row) => row.control !== null && ["any", row.control].includes(choice.control),
    measured: ({ example }) => example.cell.measured[choice.measured]?.[example.row] === "1",
    source: (row) => (choice.source === "none" ? row.sources?.length === 0 : row.sources?.includes(choice.source)),
    follows: (row) => row.example.follows === choice.follows,
    left_out: ({ example: { leftOut } }) =>
      ({ no: !leftOut.length, yes: leftOut.length > 0 })[choice.left_out] ?? leftOut.includes(choice.left_out),
    search: (row) => terms.every((term) => searchable(row.example).includes(term)),
  };
  for (const name of RANGES) {
    tests[`${name}_from`] = (row) => row[name] !== null && row[name] >= Number(choice[`${name}_from`]);
    tests[`${name}_to`] = (row) => row[name] !== null && row[name] <= Number(choice[`${name}_to`]);
  }
  return Object.keys(tests).filter((name) => choice[name]).map((name) => tests[name]);
}

function countMatching(filters) {
  const tests = filterTests(filters);
  const ofCell = EXAMPLES.filter(({ cell }) => cell.model === filters.model && cell.dataset === filters.dataset);
  return ofCell.map((example) => reading(example, filters.layer)).filter((row) => tests.every((test) => test(row))).length;
}
