"""The answers, their scores and who was left out of what, packed for the page's table."""

import base64
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from rapidfuzz.distance import Prefix

from anchor_lens.figures.panels import short_names
from anchor_lens.results.tables import Results

# A score is two bytes: which of these steps it lies in, plus a bit if the verdict flipped. The steps' edges are the
# multiples of 0.00005, so rounding to four decimals or fewer gives what the full number would.
_STEPS = 20_000
_FLIPPED = 0x8000
_MISSING = 0xFFFF
_ANALYSIS = "the analysis"
_CONTROL = "the random control and its claims"
_REFUSALS = "the I-don't-know rate"


def example_data(results: Results) -> list[dict[str, Any]]:
    """An entry per model and dataset. The text that all its prompts begin with is stored once."""
    if results.answers.empty:
        return []
    effects = _by_cell(results.effects)
    exclusions = _by_cell(results.exclusions)
    overview = results.overview.set_index(["model", "dataset"]).to_dict("index")
    cells = []
    names = short_names(list(results.answers["model"].unique()))
    for (model, dataset), answers in _by_cell(results.answers).items():
        own = effects.get((model, dataset), pd.DataFrame(columns=["id", "condition"]))
        layers, scores = _scores(own, answers["id"])
        first = answers["transcript"].min()
        last = answers["transcript"].max()
        opening = first[: Prefix.similarity(first, last)]
        best = overview[model, dataset].get("best_layer")
        rows = [
            [
                row["id"],
                row["question"],
                row["text"],
                list(row["gold"]),
                row["grade"],
                row["transcript"][len(opening) :],
                json.loads(row["highlights"]),
            ]
            for row in answers.to_dict("records")
        ]
        cells.append(
            {
                "model": model,
                "name": names[model],
                "dataset": dataset,
                "opening": opening,
                "layers": layers,
                "best": layers.index(best) if best in layers else 0,
                "rows": rows,
                "scores": base64.b64encode(scores.tobytes()).decode(),
                "exclusions": list(_left_out(answers, own, exclusions.get((model, dataset), pd.DataFrame()))),
            }
        )
    return cells


def _by_cell(table: pd.DataFrame) -> dict[Any, pd.DataFrame]:
    return {} if table.empty else dict(list(table.groupby(["model", "dataset"], sort=False)))


def _scores(effects: pd.DataFrame, ids: "pd.Series") -> tuple[list[int], np.ndarray]:
    """Shaped [example, clean or knockout or first random draw, layer]."""
    cut = effects[effects["condition"] == "knockout"]
    random = effects[effects["condition"] == "random"]
    if cut.empty:
        return [], np.empty(0, "<u2")
    layers = pd.Index(sorted(set(cut["layer"])))
    scores = np.full((len(ids), 3, len(layers)), _MISSING, "<u2")
    for arm, (rows, column) in enumerate([(cut, "p_clean"), (cut, "p"), (random[random["draw"] == 0], "p")]):
        place = pd.Index(ids).get_indexer(pd.Index(rows["id"])), arm, layers.get_indexer(pd.Index(rows["layer"]))
        step = np.minimum(np.floor(_STEPS * rows[column].astype(float)), _STEPS - 1)
        scores[place] = step + _FLIPPED * (rows["flipped"] & (column == "p"))
    return layers.tolist(), scores


def _left_out(answers: pd.DataFrame, effects: pd.DataFrame, exclusions: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """The rows behind each count of `exclusions`, where the tables tell which they are.

    Only the analysis stores a reason with each answer. Elsewhere they are the answers that lack a measurement,
    provided that just one reason counts that many.
    """
    for reason in answers["excluded"].dropna().unique():
        rows = np.flatnonzero(answers["excluded"].isin([reason]))
        yield {"scope": _ANALYSIS, "reason": reason, "rows": rows.tolist()}
    conditions = effects["condition"].unique()
    for own in exclusions.drop_duplicates(["scope", "count"], keep=False).to_dict("records"):
        if own["scope"] == _REFUSALS:
            measured = answers["idk_rate"].notna()
        else:
            wanted = "random" if own["scope"] == _CONTROL else own["scope"]
            its_own = [name for name in conditions if name == wanted or name.startswith(f"{wanted}: ")]
            measured = answers["id"].isin(effects.loc[effects["condition"].isin(its_own), "id"].unique())
        rows = np.flatnonzero(answers["excluded"].isna() & ~measured)
        if len(rows) == own["count"] and (measured.any() or own["scope"] in (_CONTROL, _REFUSALS)):
            yield {"scope": own["scope"], "reason": own["reason"], "rows": rows.tolist()}
