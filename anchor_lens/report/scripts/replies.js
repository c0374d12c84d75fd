// Long replies in the table of examples. Each is shown once, with its segments coloured by their scores.
const GRADE_SIGNS = { correct: "✓", incorrect: "✗" };

// The table's entries, in the order of the rows: a whole answer's row, or a reply with the rows of its segments.
function entriesOf(rows) {
  const entries = [], ofReply = new Map();
  for (const row of rows) {
    const { reply } = row.example;
    if (reply && ofReply.has(reply)) ofReply.get(reply).rows.push(row);
    else entries.push({ reply, rows: [row] });
    if (reply && !ofReply.has(reply)) ofReply.set(reply, entries.at(-1));
  }
  return entries;
}

// From orange for a doubted segment, through white, to blue for a trusted one.
function scoreColour(probability) {
  const rgb = probability < 0.5 ? "213,94,0" : "0,114,178";
  return `rgba(${rgb},${(0.9 * Math.abs(probability - 0.5)).toFixed(2)})`;
}

function colouredSegment(row, text, matches) {
  const { grade } = row.example, made = element("span", matches ? "segment" : "segment unmatched", text);
  const signs = [GRADE_SIGNS[grade] ?? "?", ...(row.pathway ? [row.pathway[0], row.before.toFixed(2)] : [])];
  if (row.pathway) made.style.background = scoreColour(row.before);
  made.title = row.pathway ? `${grade}, ${row.pathway}, P(correct) ${row.before.toFixed(2)}` : `${grade}. ${whyNoPathway(row)}`;
  if (row.sources) made.title += `, sources: ${row.sources.join(", ") || "none"}`;
  made.dataset.signs = signs.join(" ");
  return made;
}

function colouredReply({ reply, rows }, layer) {
  const matched = new Set(rows.map((row) => row.example)), pieces = [];
  let from = 0;
  for (const example of reply.segments.toSorted((one, other) => one.start - other.start)) {
    // A user's segments may overlap. The text is still shown once, and every segment gets its signs.
    const start = Math.max(from, example.start), end = Math.max(from, example.end);
    pieces.push(reply.characters.slice(from, start).join(""));
    pieces.push(colouredSegment(reading(example, layer), reply.characters.slice(start, end).join(""), matched.has(example)));
    from = end;
  }
  return [...pieces, reply.characters.slice(from).join("")];
}

function replyRows(entry, open, choice) {
  const { reply, rows } = entry, { cell, highlights } = reply, isOpen = open.includes(reply.key);
  const source = DATA.cells.length > 1 ? [element("div", "aside", cell.title)] : [];
  const [start, end] = highlights.question?.[0] ?? [0, 0];
  const content = element("td", "", ...source, element("div", "asked", ...highlighted(reply, start, end)));
  content.append(element("div", "written", ...colouredReply(entry, choice.layer)));
  const made = openable(element("tr", "reply", Object.assign(content, { colSpan: 8 })), reply.key, isOpen);
  if (!isOpen) return [made];
  return [made, ...rows.flatMap((row) => exampleRow(row, open.includes(row.example.key), choice.layer === ""))];
}
