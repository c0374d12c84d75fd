"""What a chart says about the lines and points that it cannot draw."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from anchor_lens.figures.looks import Looks
from anchor_lens.results.wording import dataset_titles, model_titles
from anchor_lens.thresholds import MIN_GROUP

_MOST_LINES_NAMED = 3


@dataclass(frozen=True)
class _Absence:
    """A line, or all the lines of a dataset, with no value at some points."""

    name: str
    place: str
    """Such as " of gpt2 on PopQA". It leaves out what all panels share."""
    reason: str
    is_whole: bool
    """Whether no point has a value. Otherwise the line is drawn with gaps."""


def empty_panel_message(points: pd.DataFrame) -> str:
    """Say why a panel has no line at all, or return nothing if it has one."""
    return f"No lines: {_reason(points)}" if points["value"].isna().all() else ""


def missing_note(points: pd.DataFrame, looks: Looks, panel_columns: list[str]) -> str:
    """Name the lines that are missing from panels that have others, and say why lines have gaps."""
    missing_by_reason = defaultdict(list)
    gap_reasons = []
    for absence in _absences(points, looks, panel_columns):
        if absence.is_whole:
            missing_by_reason[absence.reason].append(absence)
        else:
            gap_reasons.append(absence.reason)

    sentences = [f"{_no_line_for(missing)}: {reason}." for reason, missing in missing_by_reason.items()]
    if gap_reasons:
        sentences.append(f"Gaps in lines: {', or '.join(dict.fromkeys(gap_reasons))}.")
    return " ".join(sentences)


def _absences(points: pd.DataFrame, looks: Looks, panel_columns: list[str]) -> Iterator[_Absence]:
    """Yield what is missing from the panels that have a line. An empty panel speaks for itself."""
    models = model_titles(points["model"].unique())
    datasets = dataset_titles(points["dataset"].unique())
    points = points[points.groupby(panel_columns)["value"].transform("count") > 0]

    for (model, dataset), cell in points.groupby(["model", "dataset"], sort=False):
        of_model = f" of {models[str(model)]}" if len(models) > 1 else ""
        on_dataset = f" on {datasets[str(dataset)]}" if len(datasets) > 1 else ""
        if cell["value"].isna().all():
            yield _Absence(datasets[str(dataset)], of_model, _reason(cell), is_whole=True)
            continue
        for (series, pathway), line in cell.groupby(["series", "pathway"], sort=False):
            lacking = line[line["value"].isna()]
            if lacking.empty:
                continue
            if cell.loc[cell["series"] == series, "n"].any():  # it was measured, so an empty group has too few
                lacking = lacking.assign(n=lacking["n"].clip(lower=1))
            label = looks.label(str(series), str(pathway)) or series
            yield _Absence(f"“{label}”", of_model + on_dataset, _reason(lacking), is_whole=len(lacking) == len(line))


def _reason(points: pd.DataFrame) -> str:
    largest = points["n"].max()
    if not largest > 0:
        return "not measured"
    return f"under {MIN_GROUP} examples" if largest < MIN_GROUP else "the value is undefined"


def _no_line_for(missing: list[_Absence]) -> str:
    """Begin a sentence on missing lines. A few are named with their models and datasets, and many without."""
    if len(missing) > _MOST_LINES_NAMED:
        return f"Where there is no line for {_one_of([absence.name for absence in missing])}"
    names_by_place = defaultdict(list)
    for absence in missing:
        names_by_place[absence.place].append(absence.name)
    return "No line for " + ", or for ".join(_one_of(names) + place for place, names in names_by_place.items())


def _one_of(names: list[str]) -> str:
    *others, last = dict.fromkeys(names)
    return f"{', '.join(others)} or {last}" if others else last
