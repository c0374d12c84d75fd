"""The examples' table as compact data, which the page's script sorts, searches and draws."""

import base64
import json
from typing import Any

import numpy as np
import pandas as pd
from rapidfuzz.distance import Prefix

from anchor_lens.figures.style import short_names
from anchor_lens.results.tables import Results

_FLIPPED, _MISSING = 128, 255
"""A score is one byte: a percentage, plus this bit if the verdict flipped."""


def example_data(results: Results) -> list[dict[str, Any]]:
    """An entry per model and dataset. The text that all its prompts begin with is stored once."""
    if results.answers.empty:
        return []
    effects = dict(list(results.effects.groupby(["model", "dataset"]))) if not results.effects.empty else {}
    overview, cells = results.overview.set_index(["model", "dataset"]).to_dict("index"), []
    names = short_names(list(results.answers["model"].unique()))
    for (model, dataset), answers in results.answers.groupby(["model", "dataset"], sort=False):
        layers, scores = _scores(effects.get((model, dataset)), answers["id"])
        first, last = answers["transcript"].min(), answers["transcript"].max()
        opening, best = first[: Prefix.similarity(first, last)], overview[model, dataset].get("best_layer")
        rows = [
            [
                row["id"],
                row["question"],
                row["text"],
                list(row["gold"]),
                row["grade"],
                None if pd.isna(row["excluded"]) else row["excluded"],
                row["transcript"][len(opening) :],
                json.loads(row["highlights"]),
            ]
            for row in answers.to_dict("records")
        ]
        cells.append(
            {
                "title": f"{dataset}, {names[str(model)]}",
                "opening": opening,
                "layers": layers,
                "best": layers.index(best) if best in layers else 0,
                "rows": rows,
                "scores": base64.b64encode(scores.tobytes()).decode(),
            }
        )
    return cells


def _scores(effects: pd.DataFrame | None, ids: "pd.Series") -> tuple[list[int], np.ndarray]:
    """Shaped [example, clean or knockout or first random draw, layer]."""
    if effects is None:
        return [], np.empty(0, np.uint8)
    cut, random = effects[effects["condition"] == "knockout"], effects[effects["condition"] == "random"]
    layers = pd.Index(sorted(set(cut["layer"])))
    scores = np.full((len(ids), 3, len(layers)), _MISSING, np.uint8)
    for arm, (rows, column) in enumerate([(cut, "p_clean"), (cut, "p"), (random[random["draw"] == 0], "p")]):
        place = pd.Index(ids).get_indexer(pd.Index(rows["id"])), arm, layers.get_indexer(pd.Index(rows["layer"]))
        scores[place] = (100 * rows[column]).round() + _FLIPPED * (rows["flipped"] & (column == "p"))
    return layers.tolist(), scores
