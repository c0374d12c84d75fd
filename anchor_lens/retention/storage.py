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
from anchor_lens.figures.files import redraw
from anchor_lens.figures.training import SMOOTHING
from anchor_lens.report.page import write_page
from anchor_lens.results.frames import TABLES_FOLDER, concatenate, read_tables, require_tables, write_tables
from anchor_lens.results.manifest import FIGURES_FOLDER
from anchor_lens.results.retention import METRICS, TABLES, Retention, combine_runs, in_logging_calls
from anchor_lens.retention.logs.log_records import WANDB_STEP_NOTE
from anchor_lens.retention.ratios import IDK_COLUMNS
from anchor_lens.rules import RULES_OF_RELEASE, Rules, as_methods, differing
from anchor_lens.store import locked, not_ours, read_versioned, replace_file
from anchor_lens.written import publishing

FORMAT_VERSION = 3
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
        The result as it was saved, with the I-don't-know rate from 0 to 100 whichever version stored it.
    """
    folder = Path(folder).expanduser()
    manifest = _read_manifest(folder)
    if manifest.get("metric") not in METRICS or not isinstance(manifest.get("runs"), dict):
        raise not_ours(folder / MANIFEST)
    require_tables(folder / TABLES_FOLDER)
    tables = read_tables(TABLES, folder / TABLES_FOLDER)
    result = Retention(metric=manifest["metric"], settings=manifest["runs"], **tables)
    return result if manifest["format_version"] == FORMAT_VERSION else _migrated(result)


def _migrated(result: Retention) -> Retention:
    """Formats 1 and 2 have the I-don't-know rate from 0 to 1, and tell of a W&B counter only in a note."""
    steps = result.steps.assign(**{name: 100 * result.steps[name] for name in IDK_COLUMNS if name in result.steps})
    runs = [row["run"] for row in result.notes.to_dict("records") if row["note"] == WANDB_STEP_NOTE]
    return replace(result, steps=in_logging_calls(steps, runs), scalars=in_logging_calls(result.scalars, runs))


def _read_manifest(folder: Path) -> dict[str, Any]:
    return read_versioned(folder / MANIFEST, FORMAT_VERSION, "retention")


def is_earlier_format(folder: Path) -> bool:
    if not (folder / MANIFEST).is_file():
        return False
    return bool(_read_manifest(folder)["format_version"] < FORMAT_VERSION)


def refuse_earlier_format(folder: Path, remedy: str = "another folder") -> None:
    if is_earlier_format(folder):
        raise AnchorLensError(
            f"{folder} holds retention from an earlier anchor-lens, which graded by other rules. It still opens, "
            f"but new results need {remedy}."
        )


def stored_smoothing(folder: Path) -> float:
    return float(_read_manifest(folder).get("smoothing", SMOOTHING))


def save_all(result: Retention, folder: Path, smoothing: float) -> None:
    """Write the tables, the manifest, the figure and the report. The caller holds the folder's lock."""
    save_tables(result, folder, smoothing)
    figures = redraw(result, folder / FIGURES_FOLDER, smoothing)
    write_page(folder, figures, retention=[result])


def save_tables(result: Retention, folder: Path, smoothing: float = SMOOTHING) -> None:
    """Write only the tables and the manifest, which is all that `load` needs."""
    with publishing(folder / TABLES_FOLDER) as draft:
        write_tables({name: getattr(result, name) for name in TABLES}, draft)
        write_manifest(folder, result.metric, dict(result.settings), smoothing)


def write_manifest(folder: Path, metric: str, runs: dict[str, object], smoothing: float = SMOOTHING) -> None:
    manifest = {
        "format_version": FORMAT_VERSION,
        "anchor_lens": version("anchor-lens"),
        "metric": metric,
        "smoothing": smoothing,
        "runs": runs,
    }
    replace_file(folder / MANIFEST, json.dumps(manifest, indent=2).encode())


def with_notes_on_rules(trainings: Sequence[Retention], folders: Sequence[Path] = ()) -> list[Retention]:
    """Return the results, with a note added for each run that was measured under other rules than the first run.

    `folders` are where the results were loaded from, if they were. For a result that does not record its rules, the
    folder's manifest names the release, and so the rules.
    """
    first_name = ""
    first_rules: Rules | None = None
    results = []
    for training, folder in zip_longest(trainings, folders):
        notes = []
        for name, settings in training.settings.items():
            rules = _rules_of(folder, settings)
            if rules is None:
                continue
            if first_rules is None:
                first_name = name
                first_rules = rules
            if rules != first_rules:
                differences = differing(as_methods(first_rules), as_methods(rules))
                notes.append({"run": name, "note": f"This training differs from {first_name} in its {differences}."})
        if notes:
            all_notes = concatenate([training.notes, pd.DataFrame(notes)]).drop_duplicates()
            training = replace(training, notes=all_notes)
        results.append(training)
    return results


def _rules_of(folder: Path | None, settings: Mapping[str, Any]) -> Rules | None:
    """Return the rules that a run with these settings was measured under, or None if it was read from a log."""
    if "rules" in settings:
        return dict(settings["rules"])
    if "prompt" not in settings:  # only a measured run has a prompt
        return None
    release = _read_manifest(folder).get("anchor_lens", "") if folder else ""
    # 0.2.0 was the last release that did not record its rules.
    return RULES_OF_RELEASE.get(release, RULES_OF_RELEASE["0.2.0"])
