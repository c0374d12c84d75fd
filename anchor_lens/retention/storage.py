"""Retention on disk: `retention.json`, the tables, the figure and the report."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from itertools import zip_longest
from pathlib import Path
from typing import Any

import pandas as pd

from anchor_lens.errors import AnchorLensError
from anchor_lens.figures.files import FIGURES_FOLDER, redraw
from anchor_lens.figures.training import SMOOTHING
from anchor_lens.report.page import write_page
from anchor_lens.results.frames import TABLES_FOLDER, concatenate, read_tables, require_tables, write_tables
from anchor_lens.results.retention import METRICS, TABLES, Retention, combine_runs
from anchor_lens.rules import RULES_OF_RELEASE, Rules, as_methods, differing
from anchor_lens.store import locked, not_ours, read_versioned, replace_file
from anchor_lens.written import publishing

FORMAT_VERSION = 2
MANIFEST = "retention.json"


def save(
    result: Retention | Iterable[Retention], folder: str | os.PathLike[str], *, smoothing: float = SMOOTHING
) -> None:
    """Write retention's tables, figure and report to a folder.

    Args:
        result: One result, or several of the same metric.
        folder: A new folder, or one that holds saved retention, which is replaced.
        smoothing: The width of the figure's smoothing, as a share of the steps.
    """
    result = result if isinstance(result, Retention) else combine_runs(result)
    folder = Path(folder).expanduser()
    refuse_earlier_format(folder)
    with locked(folder, MANIFEST):
        save_all(result, folder, smoothing)


def load(folder: str | os.PathLike[str]) -> Retention:
    """Open stored retention. No model is needed.

    Args:
        folder: What `save`, `anchor-lens retention` or the callback wrote.

    Returns:
        The result as it was saved.
    """
    path, tables = (Path(folder).expanduser() / name for name in (MANIFEST, TABLES_FOLDER))
    about = read_versioned(path, FORMAT_VERSION, "retention")
    if about.get("metric") not in METRICS or not isinstance(about.get("runs"), dict):
        raise not_ours(path)
    require_tables(tables)
    return Retention(metric=about["metric"], settings=about["runs"], **read_tables(TABLES, tables))


def is_earlier_format(folder: Path) -> bool:
    path = folder / MANIFEST
    return path.is_file() and bool(read_versioned(path, FORMAT_VERSION, "retention")["format_version"] < FORMAT_VERSION)


def refuse_earlier_format(folder: Path, remedy: str = "another folder") -> None:
    if is_earlier_format(folder):
        raise AnchorLensError(
            f"{folder} holds retention from an earlier anchor-lens, which graded by other rules. It still opens, "
            f"but new results need {remedy}."
        )


def stored_smoothing(folder: Path) -> float:
    return float(read_versioned(folder / MANIFEST, FORMAT_VERSION, "retention").get("smoothing", SMOOTHING))


def save_all(result: Retention, folder: Path, smoothing: float) -> None:
    save_tables(result, folder, smoothing)
    drawn = redraw(result, folder / FIGURES_FOLDER, smoothing)
    write_page(folder, drawn, retention=[result])


def save_tables(result: Retention, folder: Path, smoothing: float = SMOOTHING) -> None:
    with publishing(folder / TABLES_FOLDER) as draft:
        write_tables({name: getattr(result, name) for name in TABLES}, draft)
        write_manifest(folder, result.metric, dict(result.settings), smoothing)


def write_manifest(folder: Path, metric: str, runs: dict[str, object], smoothing: float = SMOOTHING) -> None:
    about = {
        "format_version": FORMAT_VERSION,
        "anchor_lens": version("anchor-lens"),
        "metric": metric,
        "smoothing": smoothing,
        "runs": runs,
    }
    replace_file(folder / MANIFEST, json.dumps(about, indent=2).encode())


def with_notes_on_rules(trainings: Sequence[Retention], folders: Sequence[Path] = ()) -> list[Retention]:
    """Each result, with a note for any training that was measured under other rules than the first.

    `folders` are where they were loaded from, which tells the release of one that does not record its rules.
    """
    first: tuple[str, Rules] | None = None
    noted = []
    for training, folder in zip_longest(trainings, folders):
        notes = []
        for name, settings in training.settings.items():
            rules = _rules_of(folder, settings)
            if rules is None:
                continue
            first = first or (name, rules)
            if rules != first[1]:
                other_rules = differing(as_methods(first[1]), as_methods(rules))
                notes.append({"run": name, "note": f"This training differs from {first[0]} in its {other_rules}."})
        if notes:
            training = replace(training, notes=concatenate([training.notes, pd.DataFrame(notes)]).drop_duplicates())
        noted.append(training)
    return noted


def _rules_of(folder: Path | None, settings: Mapping[str, Any]) -> Rules | None:
    """The rules that one of a folder's trainings was measured under, or None if it was read from a log."""
    if "rules" in settings:
        return dict(settings["rules"])
    if "prompt" not in settings:
        return None
    about = read_versioned(folder / MANIFEST, FORMAT_VERSION, "retention") if folder else {}
    return RULES_OF_RELEASE.get(about.get("anchor_lens", ""), RULES_OF_RELEASE["0.2.0"])
