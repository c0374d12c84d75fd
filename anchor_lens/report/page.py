"""`report.html`: one file that works offline, with the findings, figures, examples and settings."""

import base64
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, StrictUndefined
from rapidfuzz.distance import Prefix

from anchor_lens.figures.files import FIGURES_FOLDER, figure_names
from anchor_lens.figures.panels import short_names
from anchor_lens.results.charts import OTHER_CAPTIONS, chart_of
from anchor_lens.results.exports import readable
from anchor_lens.results.retention import Retention
from anchor_lens.results.summary import (
    by_cell,
    claims_in,
    detection_findings,
    experiment_findings,
    headline,
    judge_claim,
)
from anchor_lens.results.tables import Results, tables_of
from anchor_lens.store import replace_file

REPORT = "report.html"


def write_page(
    folder: Path,
    results: Results | None = None,
    retention: Sequence[Retention] = (),
    manifests: Mapping[str, Mapping[str, Any]] | None = None,
) -> None:
    """The figures are taken from `folder`, where they must already have been drawn."""
    results = Results() if results is None else results
    script, images = _template("report.js"), {n: folder / FIGURES_FOLDER / f"{n}.png" for n in figure_names(results)}
    captions = {name: OTHER_CAPTIONS.get(name) or chart_of(name, results.charts).caption for name in images}
    settings = {
        **(manifests or {}),
        **{f"{run} ({r.metric})": own for r in retention for run, own in r.settings.items()},
    }
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    page = environment.from_string(_template("report.html")).render(
        version=version("anchor-lens"),
        style=_template("report.css"),
        script=script,
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
        findings=list(_findings(results)),
        retention=[result.summary() for result in retention],
        figures=[(name, captions[name], _base64(path.read_bytes())) for name, path in images.items() if path.exists()],
        detection=None if results.detection.empty else readable(results.detection),
        exclusions=results.exclusions.to_dict("records"),
        conditions=results.conditions.to_dict("records"),
        examples=example_data(results),
        settings={name: _flattened(own) for name, own in settings.items()},
    )
    replace_file(folder / REPORT, page.encode(errors="backslashreplace"))


def _template(name: str) -> str:
    return (files("anchor_lens.report") / "templates" / name).read_text(encoding="utf-8")


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _flattened(settings: Mapping[str, Any]) -> dict[str, str]:
    rows: dict[str, str] = {}
    for name, value in settings.items():
        if isinstance(value, Mapping):
            rows |= {f"{name} › {inner}": text for inner, text in _flattened(value).items()}
        elif name != "cells":  # where the work is kept, which is no setting
            rows[name] = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return rows


_CONTROLS = {
    "tokens": "Cutting the exact question must flip the probe more often than cutting as many other words.",
    "truth": "That excess must be larger than it ever is for probes fitted to shuffled labels.",
    "groups": "The pathways must still differ among answers that the clean probe judged alike.",
    "information": "Probes refitted after the knockout must do worse than after a random cut, and by more than for "
    "a label that has nothing to do with truth.",
}


def _findings(results: Results) -> Iterator[dict[str, object]]:
    for row, own in by_cell(tables_of(results)):
        yield {
            "title": f"{row['model']} on {row['dataset']}",
            "lines": [*headline(row), *detection_findings(own["detection"])],
            "claims": [(title, _CONTROLS[claim], *judge_claim(claim, own)) for claim, title in claims_in(own).items()],
            "experiments": list(experiment_findings(own)),
            "notes": [
                *([row["failure"]] if isinstance(row.get("failure"), str) else []),
                *own["notes"].get("note", ()),
            ],
        }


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
    if effects is None or not (effects["condition"] == "knockout").any():
        return [], np.empty(0, np.uint8)
    cut, random = effects[effects["condition"] == "knockout"], effects[effects["condition"] == "random"]
    layers = pd.Index(sorted(set(cut["layer"])))
    scores = np.full((len(ids), 3, len(layers)), _MISSING, np.uint8)
    for arm, (rows, column) in enumerate([(cut, "p_clean"), (cut, "p"), (random[random["draw"] == 0], "p")]):
        place = pd.Index(ids).get_indexer(pd.Index(rows["id"])), arm, layers.get_indexer(pd.Index(rows["layer"]))
        scores[place] = (100 * rows[column]).round() + _FLIPPED * (rows["flipped"] & (column == "p"))
    return layers.tolist(), scores
