"""The table that the summary and the report open with: a row for each model and dataset, with its four verdicts."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from anchor_lens.display import number_ranges
from anchor_lens.results.cells import Cell
from anchor_lens.results.verdicts import HEADINGS, Verdict, question_of, verdicts_of

METHOD = (
    "A probe reads one layer of the model and gives a verdict: is the model's answer right? A cut blocks the model's "
    "attention to some tokens, and may flip that verdict. Four tests compare the cut with a control, and allow for the "
    "number of layers tried:"
)
_MOST_RANGES = 3
_TEXT_WIDTH = 105


@dataclass(frozen=True)
class Row:
    cell: Cell
    size: str
    """Such as "600 answers"."""
    accuracy: str
    auc: str
    layers: str
    verdicts: dict[str, Verdict]


@dataclass(frozen=True)
class Glance:
    rows: list[Row]

    @classmethod
    def of(cls, cells: Sequence[Cell]) -> "Glance":
        return cls([_row(cell) for cell in cells])

    @property
    def headings(self) -> dict[str, str]:
        """The short heading of each claim that some row has."""
        return {claim: text for claim, text in HEADINGS.items() if any(claim in row.verdicts for row in self.rows)}

    @property
    def questions(self) -> list[str]:
        """What each of those headings stands for."""
        cuts = dict.fromkeys(row.cell.cut_words for row in self.rows if row.verdicts)
        return [question_of(claim, " or ".join(cuts)) for claim in self.headings]

    def as_text(self) -> str:
        """Return the table and its key for a terminal. Results without claims need neither, and give nothing."""
        if not self.headings:
            return ""
        lines = [["Model", "Dataset", "Size", "Layers probed", *self.headings.values()]]
        for row in self.rows:
            outcomes = [row.verdicts[claim].outcome if claim in row.verdicts else "-" for claim in self.headings]
            lines.append([row.cell.model_title, row.cell.dataset_title, row.size, row.layers, *outcomes])
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        table = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
        return "\n".join(
            [*table, "", textwrap.fill(METHOD, _TEXT_WIDTH), *(f"  {question}" for question in self.questions)]
        )


def _row(cell: Cell) -> Row:
    overview = cell.overview
    size = "-"
    if not pd.isna(overview.get("answered")):
        size = f"{overview['answered']:,.0f} {cell.noun}"
    elif len(cell["token_detection"]):
        size = f"{cell['token_detection']['n'].iloc[-1]:,} answers"
    accuracy = "" if pd.isna(overview.get("accuracy")) else f"{overview['accuracy']:.0f}% right"
    layers = sorted(set(cell["claims"].get("layer", ())))
    auc = "" if pd.isna(overview.get("auc")) else f"AUC {overview['auc']:.2f}"
    return Row(cell, size, accuracy, auc, _layer_words(layers), verdicts_of(cell))


def _layer_words(layers: Sequence[int]) -> str:
    ranges = number_ranges(layers)
    if ranges.count(",") < _MOST_RANGES:
        return ranges or "-"
    return f"{len(layers)} from {layers[0]} to {layers[-1]}"
