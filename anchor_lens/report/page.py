"""`report.html`: one file that works offline, with the findings, figures, examples, settings and how to repeat them."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, StrictUndefined

from anchor_lens.report.commands import Repetition
from anchor_lens.report.examples import example_data
from anchor_lens.report.findings import SMALL_GROUP, account_of, tally
from anchor_lens.report.gallery import exhibits
from anchor_lens.report.plots import opening_plot
from anchor_lens.report.settings import settings_of
from anchor_lens.report.terms import Glossary
from anchor_lens.results.cells import cells_of
from anchor_lens.results.exports import readable
from anchor_lens.results.glance import METHOD, Glance
from anchor_lens.results.manifest import REPORT
from anchor_lens.results.retention import Retention
from anchor_lens.results.sharing import shareable
from anchor_lens.results.tables import Results
from anchor_lens.results.wording import dataset_titles
from anchor_lens.thresholds import MIN_GROUP
from anchor_lens.written import SharedFolder

_SCRIPTS = (
    *("elements", "address", "search", "examples", "export", "rows", "replies", "table", "filters"),
    *("legend", "points", "readout", "plots", "start"),
)
"""The page's scripts. They share one scope, and each uses only those before it."""


def write_page(
    folder: Path,
    drawn: Mapping[str, bytes],
    results: Results | None = None,
    retention: Sequence[Retention] = (),
    manifests: Mapping[str, Mapping[str, Any]] | None = None,
    repetitions: Mapping[str, Repetition] | None = None,
) -> Path:
    """Write the report, and return its path.

    `drawn` has the figures' files by name. `manifests` and `repetitions` go by the names of their runs.
    """
    given: list[Any] = [Results() if results is None else results, *retention]
    results, *retention = shareable(given)
    figures = list(exhibits(drawn, results, retention))
    examples = example_data(results)
    cells = list(cells_of(results._tables_to_word()))
    glance = Glance.of(cells)
    opening = opening_plot(cells)
    scripts = [
        f"/*\n{_asset('vendor/uPlot.LICENSE')}*/\n{_asset('vendor/uPlot.iife.min.js')}",
        '"use strict";\n' + "\n".join(_asset(f"scripts/{name}.js") for name in _SCRIPTS),
    ]
    # The page's content security policy lets only scripts with these digests run.
    script_hashes = [base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts]

    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    page = environment.from_string(_asset("templates/report.html")).render(
        version=version("anchor-lens"),
        style=_asset("vendor/uPlot.min.css") + _asset("templates/report.css"),
        scripts=scripts,
        script_hashes=script_hashes,
        glossary=Glossary(),
        small_group=SMALL_GROUP,
        method=METHOD,
        glance=glance,
        tally=tally(glance.rows),
        has_opening_plot=opening is not None,
        accounts=[account_of(row) for row in glance.rows],
        retention=[result.summary() for result in retention],
        forgotten={run: _forgotten(result, run) for result in retention for run in result.settings},
        figures=figures,
        detection=None if results.detection.empty else readable(results.detection),
        examples=examples,
        exclusions=_exclusions(results, examples),
        datasets=dataset_titles(cell.dataset for cell in cells),
        repetitions=repetitions or {},
        settings=settings_of(manifests or {}, retention, results.conditions),
        data={
            "cells": examples,
            "plots": {figure.name: figure.plots for figure in figures},
            "opening": opening,
            "minGroup": MIN_GROUP,
            "smallGroup": SMALL_GROUP,
        },
    )
    written = SharedFolder(folder, "report").write({REPORT: page.encode(errors="backslashreplace")})
    return written[REPORT]


def _asset(name: str) -> str:
    return (files("anchor_lens.report") / name).read_text(encoding="utf-8")


def _forgotten(result: Retention, run: str) -> list[list[str]]:
    """Return the cells of each question that a training forgot: its step, its text, and its replies then and now."""
    rows = result._forgotten(run)
    if rows.empty:
        return []
    cells = rows.reindex(columns=["forgotten_at", "question", "text_at_reference", "text_now"]).astype("string")
    cells["question"] = cells["question"].fillna(rows["id"])
    return list(cells.fillna("").to_numpy().tolist())


def _exclusions(results: Results, examples: Sequence[Mapping[str, Any]]) -> dict[Any, list[Any]]:
    """Return the rows of `exclusions` by model and dataset.

    A row whose questions the table of examples can show gets the `address` of that view. For the others it is None.
    """
    viewable = set()
    for cell in examples:
        for exclusion in cell["exclusions"]:
            viewable.add((cell["model"], cell["dataset"], exclusion["scope"], exclusion["reason"]))

    rows: dict[Any, list[Any]] = {}
    for row in results.exclusions.to_dict("records"):
        row["address"] = None
        if (row["model"], row["dataset"], row["scope"], row["reason"]) in viewable:
            view = {"model": row["model"], "dataset": row["dataset"], "left_out": f"{row['scope']}: {row['reason']}"}
            row["address"] = f"#examples?{urlencode(view)}"
        rows.setdefault((row["model"], row["dataset"]), []).append(row)
    return rows
