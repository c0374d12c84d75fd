// The table of examples. Only one page of rows is ever in the document.
const PAGE = 50;

function drawTable(entries, page, choice) {
  const body = byId("example-table").tBodies[0], open = view.settings.getAll("open");
  const focused = body.contains(document.activeElement) ? document.activeElement.dataset.key : null;
  const shown = entries.slice((page - 1) * PAGE, page * PAGE);
  const answerRows = ([row]) => exampleRow(row, open.includes(row.example.key), choice.layer === "");
  body.replaceChildren(...shown.flatMap((entry) => (entry.reply ? replyRows(entry, open, choice) : answerRows(entry.rows))));
  [...body.rows].find((row) => row.dataset.key === focused)?.focus({ preventScroll: true });
  byId("at-layer").textContent = choice.layer === "" ? "At the best layer" : `At layer ${choice.layer}`;
  for (const heading of document.querySelectorAll("th[data-sort]")) {
    const key = heading.dataset.sort;
    heading.ariaSort = { [key]: "ascending", [`-${key}`]: "descending" }[choice.sort] ?? null;
  }
  const first = (page - 1) * PAGE;
  for (const pager of document.querySelectorAll(".pager")) {
    const [previous, place, next] = pager.children;
    place.textContent = entries.length ? `${counted(first + 1)}–${counted(first + shown.length)}` : "";
    // A disabled button would drop the keyboard's focus, and with it the reader's place.
    previous.ariaDisabled = String(page === 1);
    next.ariaDisabled = String(page * PAGE >= entries.length);
    pager.dataset.page = page;
  }
}

function turnPage(event, step) {
  if (event.currentTarget.ariaDisabled === "true") return;
  const page = Number(event.currentTarget.parentElement.dataset.page) + step;
  changeView("examples", { page: page > 1 ? page : "" });
  // From the foot of one page, the reader goes on at the head of the next.
  if (byId("results").getBoundingClientRect().top < 0) {
    byId("results").scrollIntoView();
    byId("example-table").tBodies[0].rows[0].focus({ preventScroll: true });
  }
}

function connectTable() {
  for (const pager of document.querySelectorAll(".pager")) {
    pager.append(button("previous", (event) => turnPage(event, -1), "Previous"), element("span", "place"));
    pager.append(button("next", (event) => turnPage(event, 1), "Next"));
  }
  for (const heading of document.querySelectorAll("th[data-sort]")) {
    const key = heading.dataset.sort;
    heading.addEventListener("click", () => {
      changeView("examples", { sort: view.settings.get("sort") === key ? `-${key}` : key, page: "" });
    });
  }
}
