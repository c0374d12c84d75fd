"""What a chart says about the lines and points that it cannot draw."""

from collections import defaultdict

import pandas as pd

from anchor_lens.figures.looks import Looks
from anchor_lens.results.wording import dataset_titles, model_titles

_FEWEST_EXAMPLES = 20
"""With fewer, the statistics give no value."""
_MOST_LINES_NAMED = 3


def _reason(points: pd.DataFrame) -> str:
    largest = points["n"].max()
    if not largest > 0:
        return "not measured"
    return f"under {_FEWEST_EXAMPLES} examples" if largest < _FEWEST_EXAMPLES else "the value is undefined"


def empty_panel_message(points: pd.DataFrame) -> str:
    """Say why a panel has no line at all, or return nothing if it has one."""
    return f"No lines: {_reason(points)}" if points["value"].isna().all() else ""


def missing_note(points: pd.DataFrame, looks: Looks, panel_columns: list[str]) -> str:
    """Name the lines that are missing from panels that have others, and say why lines have gaps."""
    models = model_titles(points["model"].unique())
    datasets = dataset_titles(points["dataset"].unique())
    points = points[points.groupby(panel_columns)["value"].transform("count") > 0]

    names_by_reason = defaultdict(list)
    kinds_by_reason = defaultdict(list)  # the same lines, without their panels
    gap_reasons = {}
    for (model, dataset), of_cell in points.groupby(["model", "dataset"], sort=False):
        of_model = f" of {models[str(model)]}" if len(models) > 1 else ""
        if of_cell["value"].isna().all():
            names_by_reason[_reason(of_cell)].append(f"{datasets[str(dataset)]}{of_model}")
            kinds_by_reason[_reason(of_cell)].append(datasets[str(dataset)])
            continue
        labels_by_reason = defaultdict(list)
        for (series, pathway), line in of_cell.groupby(["series", "pathway"], sort=False):
            lacking = line[line["value"].isna()]
            if of_cell.loc[of_cell["series"] == series, "n"].any():  # it was measured, so an empty group has too few
                lacking = lacking.assign(n=lacking["n"].clip(lower=1))
            if len(lacking) == len(line):
                labels_by_reason[_reason(lacking)].append(f"“{looks.label(str(series), str(pathway)) or series}”")
            elif len(lacking):
                gap_reasons[_reason(lacking)] = True
        on_dataset = f" on {datasets[str(dataset)]}" if len(datasets) > 1 else ""
        for reason, labels in labels_by_reason.items():
            names_by_reason[reason] += [*labels[:-1], f"{labels[-1]}{of_model}{on_dataset}"]
            kinds_by_reason[reason] += labels

    sentences = []
    for reason, names in names_by_reason.items():
        if len(names) > _MOST_LINES_NAMED:
            kinds = " or ".join(dict.fromkeys(kinds_by_reason[reason]))
            sentences.append(f"Where there is no line for {kinds}: {reason}.")
        else:
            sentences.append(f"No line for {' or '.join(names)}: {reason}.")
    if gap_reasons:
        sentences.append(f"Gaps in lines: {', or '.join(gap_reasons)}.")
    return " ".join(sentences)
