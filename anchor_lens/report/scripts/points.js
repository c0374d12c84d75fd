// From a point of a chart to the examples that it counts.

// The filters that keep just a point's examples, or null if the table cannot tell which those are.
function examplesOfPoint(line, x) {
  const cell = DATA.cells.find((own) => own.model === line.cell?.model && own.dataset === line.cell.dataset);
  if (!cell?.layers.includes(x) || !line.counts) return null;
  const broad = { ...line.cell, layer: String(x), ...line.counts.filters };
  const measured = line.counts.measurements.find((name) => Object.hasOwn(cell.measured, name));
  // These filters keep at least the point's examples. So they are offered only if they keep no more.
  const n = line.n[line.x.indexOf(x)];
  return [broad, { ...broad, measured }].find((filters) => countMatching(filters) === n) ?? null;
}

// The filters for all the examples at a panel's layer, or null if the report has none there.
function examplesOfLayer(panel, x) {
  const isDrawn = (cell) => panel.lines.some((line) => line.cell?.model === cell.model && line.cell.dataset === cell.dataset);
  const cells = DATA.cells.filter((cell) => isDrawn(cell) && cell.layers.includes(x));
  const shared = (field) => (distinct(cells.map((cell) => cell[field])).length === 1 ? cells[0][field] : "");
  return cells.length ? { model: shared("model"), dataset: shared("dataset"), layer: String(x) } : null;
}

// What a click on a place opens, as the table's filters and in words.
function offerAt(panel, { x, line }) {
  if (!line) return { filters: examplesOfLayer(panel, x), words: "all the examples at this layer" };
  const n = line.n[line.x.indexOf(x)];
  return { filters: examplesOfPoint(line, x), words: `the ${counted(n ?? 0)} examples of this point` };
}
