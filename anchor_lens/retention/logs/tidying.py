"""Leave out the rows that are not data, and give each run one name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator

from anchor_lens.errors import AnchorLensError
from anchor_lens.retention.logs.record import Record

_SUMMARY = re.compile(
    r"(grand |sub-? ?|overall )?(totals?|sum|average|avg|mean|median|overall|all)( \(.*\))?[ :.]*", re.IGNORECASE
)


def run_key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def tidy(rows: Iterable[Record], notes: list[str]) -> Iterator[Record]:
    left_out: Counter[str] = Counter()
    first: dict[str, str] = {}
    names: dict[str, str] = {}
    spellings: dict[tuple[str, str], str] = {}
    for record in rows:
        if kind := "verl's padding rows" if _is_padding(record) else "Rows of totals or means" * _is_summary(record):
            left_out[kind] += 1
            first.setdefault(kind, record.where)
            continue
        if spelling := record.run:
            record.run = names.setdefault(run_key(spelling), spelling)
            step = str(record.cells.get("step")).strip()
            if (other := spellings.setdefault((record.run, step), spelling)) != spelling:
                raise AnchorLensError(
                    f"At {record.where}, the runs {other!r} and {spelling!r} differ only in letter case or spaces, "
                    f"and both have step {step}. Spell them alike if they are one run, or else rename one."
                )
        yield record
    notes += [f"{kind} were left out: {count}, the first at {first[kind]}." for kind, count in left_out.items()]
    merged = sorted({(spelling, run) for (run, _), spelling in spellings.items() if spelling != run})
    notes += [f"The run {spelling!r} was taken as {run!r}." for spelling, run in merged]


def _is_padding(record: Record) -> bool:
    """verl fills a batch with rows that have no text, and `pad` and 32 hexadecimal digits as their uid."""
    uid = str(record.cells.get("uid"))
    is_empty = "input" in record.cells and not record.has("input")
    return uid.startswith("pad") and (is_empty or bool(re.fullmatch(r"pad[\da-f]{32}(_.*)?", uid)))


def _is_summary(record: Record) -> bool:
    if not record.has("step"):  # the label may be in any column, as in a spreadsheet's "Small Total"
        labels = [run_key(cell) for cell in record.cells.values() if isinstance(cell, str)]
        return any(_SUMMARY.fullmatch(label) or label.endswith(" total") for label in labels)
    if _SUMMARY.fullmatch(run := run_key(record.run)):  # a run may well be called "mean", but then it has steps
        return "total" in run or len(record.evidence.steps[record.run]) == 1 < len(record.evidence.steps)
    return isinstance(step := record.cells["step"], str) and bool(_SUMMARY.fullmatch(run_key(step)))
