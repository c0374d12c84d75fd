"""`anchor-lens retention`: tell logs from checkpoints, and bring their runs together."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from anchor_lens.data.readers.load import is_hub_id
from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.figures.training import SMOOTHING
from anchor_lens.results.retention import Retention, check_metric, combine_runs, renamed
from anchor_lens.results.tables import concatenate
from anchor_lens.retention import folder
from anchor_lens.retention.checkpoints import is_model_folder, saved_steps
from anchor_lens.retention.logs.finding import existing
from anchor_lens.retention.logs.reading import add_scalars, check_options, read_log, run_name
from anchor_lens.retention.naming import step_in
from anchor_lens.retention.ratios import check_reference
from anchor_lens.store import locked, read_versioned

# Any of these asks for checkpoints to be measured, even where the callback has left its own results.
_MEASURING = (
    *("data", "limit", "most_popular", "base", "revision", "prompt", "chat", "max_new_tokens"),
    *("grader", "refusal_prompt", "layer", "samples", "temperature", "seed"),
    *("column", "split", "data_config", "data_revision", "dtype", "device", "device_map", "offload_folder"),
)


@dataclass(frozen=True)
class _Run:
    name: str
    path: Path
    checkpoints: str | Sequence[str] | None = None
    """What to measure, or None for a log."""


def run_command(flags: Mapping[str, Any]) -> Retention:
    flags = {**flags, "out": Path(os.path.expanduser(flags["out"]))}  # noqa: PTH111 (pathlib raises for an unknown user)
    metric, out = check_metric(flags["metric"]), flags["out"]
    wishes = [name for name in _MEASURING if flags[name] is not None and flags[name] is not False]
    runs = _runs(flags["paths"], metric, bool(wishes), bool(flags["revision"]))
    if wishes and not any(run.checkpoints for run in runs):
        flag = f"--{wishes[0].replace('_', '-')}"
        raise AnchorLensError(f"{flag} applies to measuring checkpoints, but there are only logs to read.")
    check_reference(metric, flags["reference"])
    check_options(metric, flags["group_size"], flags["scalar"], flags["scalar_log"])
    for flag in ("name", "scalar_log"):
        if flags[flag] and len(flags[flag]) != len(runs):
            raise AnchorLensError(f"Give --{flag.replace('_', '-')} once for each of the {len(runs)} runs, or never.")
    names = flags["name"] or _distinct_names(runs)
    logs = [log and existing(log) for log in flags["scalar_log"] or [None] * len(runs)]

    with locked(out, folder.MANIFEST):
        marker = out / folder.MANIFEST
        stored = read_versioned(marker, folder.FORMAT_VERSION, "retention").get("metric") if marker.exists() else metric
        if stored != metric:
            raise AnchorLensError(f"{out} holds {stored} retention; choose another --out.")
        with warnings.catch_warnings(action="ignore", category=AnchorLensWarning):  # they are shown below, by run
            parts = [_one(run, name, log, flags) for run, name, log in zip(runs, names, logs, strict=True)]
        result = combine_runs(parts)
        for note in result.notes.to_dict("records"):
            warnings.warn(f"{note['run']}: {note['note']}", AnchorLensWarning, stacklevel=1)
        folder.save_all(result, out, SMOOTHING if flags["smoothing"] is None else flags["smoothing"])
    return result


def _runs(paths: Sequence[str], metric: str, wants_measuring: bool, has_revisions: bool) -> list[_Run]:
    runs: dict[Path, _Run] = {}
    for given in dict.fromkeys(paths):
        on_hub = not os.path.exists(os.path.expanduser(given)) and (is_hub_id(given) or has_revisions)  # noqa: PTH110, PTH111 (neither raises)
        path = Path(given) if on_hub else existing(given)
        given = given if on_hub else str(path)
        if (
            metric == "groups"
            or not (on_hub or is_model_folder(path) or saved_steps(path))
            or (_saved_result(path, metric) and not wants_measuring)
        ):
            runs[path] = _Run(run_name(path), path)
        elif on_hub or saved_steps(path) or step_in(path.name) is None:
            runs[path] = _Run(path.name if on_hub else run_name(path), path, given)
        else:  # checkpoints of one folder, named one by one
            earlier = runs[path.parent].checkpoints if path.parent in runs else None
            runs[path.parent] = _Run(run_name(path.parent), path.parent, [*(earlier or ()), given])
    return list(runs.values())


def _distinct_names(runs: Sequence[_Run]) -> list[str | None]:
    """None where a run's own name will do, and else its path."""
    names = [run.name for run in runs]
    return [None if names.count(run.name) == 1 else str(run.path) for run in runs]


def _saved_result(path: Path, metric: str) -> Path | None:
    return next((p for p in (path, path / "retention" / metric) if (p / folder.MANIFEST).is_file()), None)


def _one(run: _Run, name: str | None, log: Path | None, flags: Mapping[str, Any]) -> Retention:
    scalars = flags["scalar"] or ()
    if run.checkpoints:
        return add_scalars(_measure(run, name or run.name, flags), scalars, log or run.path)
    if saved := _saved_result(run.path, flags["metric"]):
        return add_scalars(_load(run, saved, name, flags), scalars, log or run.path)
    options = {key: flags[key] for key in ("metric", "reference", "group_size")}
    return read_log(run.path, name=name, scalars=scalars, scalar_log=log, **options)


def _load(run: _Run, saved: Path, name: str | None, flags: Mapping[str, Any]) -> Retention:
    metric, result = flags["metric"], folder.load(saved)
    if result.metric != metric or flags["reference"] is not None:
        raise AnchorLensError(
            f"{saved} holds finished {result.metric} retention; to measure checkpoints anew, give --data."
        )
    last = result.steps["step"].max()
    if (saved_up_to := max((step_in(path.name) or 0 for path in saved_steps(run.path)), default=0)) > last:
        note = f"The callback's results end at step {last}; give --data to measure checkpoints up to {saved_up_to}."
        added = pd.DataFrame({"run": list(result.settings), "note": note})
        result = replace(result, notes=concatenate([result.notes, added]))
    if name is None:
        return result
    return renamed(result, lambda own: f"{name}: {own}" if len(result.settings) > 1 else name)


def _measure(run: _Run, name: str, flags: Mapping[str, Any]) -> Retention:
    from anchor_lens.retention.measuring import measure
    from anchor_lens.runs.options import DEFAULT_DATA, Options

    given, out = Options(flags), flags["out"]
    questions = given.questions(given.get("data", DEFAULT_DATA))
    if not (out / folder.MANIFEST).exists():  # so that an interrupted command finds a folder that it may use
        folder.write_manifest(out, flags["metric"], {})
    return measure(
        run.checkpoints or (),
        questions,
        flags["metric"],
        name=name,
        revisions=given.get("revision", ()),
        prompt=given.prompt(),
        grader=given.grader().load(),
        refusal_prompt=given.refusal_prompt(),
        cache=out / "work",
        **given.pick("base", "reference", "layer", "samples", "temperature", "seed"),
        **vars(given.loading()),
    )
