// Saving the examples that the filters keep, and copying the commands.
const FORMULA = /^[=+\-@\t\r\n]/, NUMBER = /^[-+](\d+([.,]\d+)*|\.\d+)([eE][-+]?\d+)?%?$/;
const rounded = (value, decimals) => (value === null ? null : Number(value.toFixed(decimals)));

const EXPORTED = {
  model: (row) => row.example.cell.model,
  dataset: (row) => row.example.cell.dataset,
  id: (row) => row.example.id,
  question: (row) => row.example.question,
  answer: (row) => row.example.answer,
  gold: (row) => row.example.gold,
  grade: (row) => row.example.grade,
  layer: (row) => row.layer,
  pathway: (row) => row.pathway,
  p_clean: (row) => rounded(row.before, 4),
  p_knockout: (row) => rounded(row.after, 4),
  p_random: (row) => rounded(row.random, 4),
  delta_p: (row) => rounded(row.delta, 1),
  left_out: (row) => row.example.leftOut,
  ...(DATA.cells.some((cell) => Object.keys(cell.sources).length) && { sources: (row) => row.sources }),
  ...(DATA.cells.some((cell) => Object.keys(cell.conflicts).length) && { follows: (row) => row.example.follows }),
};

// A spreadsheet would run text that starts like a formula, so it gets an apostrophe, as in every CSV of a run.
function csvField(value) {
  if (value === null || typeof value === "number") return value ?? "";
  const text = [value].flat().join(" | ");
  return `"${FORMULA.test(text) && !NUMBER.test(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

const FORMATS = {
  // Without the byte order mark, Excel does not read the file as UTF-8.
  csv: (records) => [`\ufeff${Object.keys(EXPORTED)}`, ...records.map((own) => Object.values(own).map(csvField).join(","))],
  jsonl: (records) => records.map((own) => JSON.stringify(own)),
};

function exportRows(rows, format) {
  const records = rows.map((row) => Object.fromEntries(Object.entries(EXPORTED).map(([name, of]) => [name, of(row)])));
  const href = URL.createObjectURL(new Blob(FORMATS[format](records).map((line) => `${line}\n`)));
  Object.assign(element("a"), { href, download: `examples.${format}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function offerCopy(source) {
  const status = Object.assign(element("span", "quiet"), { role: "status" });
  const copy = async () => {
    try {
      await navigator.clipboard.writeText(source.textContent);
      status.textContent = "Copied.";
    } catch {
      getSelection().selectAllChildren(source);
      status.textContent = "The browser does not allow that. The text is selected, for you to copy.";
    }
  };
  source.previousElementSibling.append(button("", copy, "Copy"), status);
}
