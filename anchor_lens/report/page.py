"""`report.html`: one file that works offline, with the findings, figures, examples and settings."""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from anchor_lens.figures.saving import FIGURES_FOLDER, NAMES
from anchor_lens.report.examples import example_data
from anchor_lens.report.words import CAPTIONS, findings
from anchor_lens.results.detection import readable
from anchor_lens.results.retention import Retention
from anchor_lens.results.tables import Results
from anchor_lens.store import replace_file

REPORT = "report.html"


def write_report(
    folder: Path,
    results: Results | None = None,
    retention: Sequence[Retention] = (),
    manifests: Mapping[str, Mapping[str, Any]] | None = None,
) -> None:
    """The figures are taken from `folder`, where they must already have been drawn."""
    results = Results() if results is None else results
    script, images = _template("report.js"), {name: folder / FIGURES_FOLDER / f"{name}.png" for name in NAMES}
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
        findings=list(findings(results)),
        retention=[result.summary() for result in retention],
        figures=[(name, CAPTIONS[name], _base64(path.read_bytes())) for name, path in images.items() if path.exists()],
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
