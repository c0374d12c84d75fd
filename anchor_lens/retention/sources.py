"""Retention from whatever a training left behind: tell logs from checkpoints, and bring their runs together."""

import os
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from anchor_lens.data.readers.question_sources import is_hub_id
from anchor_lens.errors import AnchorLensError, AnchorLensWarning, argument
from anchor_lens.figures.training import SMOOTHING
from anchor_lens.fingerprints import content_hash
from anchor_lens.paths import short_names
from anchor_lens.results.frames import concatenate
from anchor_lens.results.retention import Retention, check_metric, combine_runs, renamed
from anchor_lens.retention import storage
from anchor_lens.retention.checkpoints import Name, holds_checkpoint, saved_steps
from anchor_lens.retention.logs.scalars import add_scalars
from anchor_lens.retention.logs.trainer_folder import existing, run_name, step_in
from anchor_lens.retention.logs.training_log import check_options, read_log
from anchor_lens.retention.ratios import check_reference
from anchor_lens.store import locked, read_versioned

_MEASURING = (
    *("data", "limit", "most_popular", "base", "revisions", "prompt", "chat", "max_new_tokens", "grader"),
    *("refusal_prompt", "layer", "probe", "balance", "samples", "temperature", "seed", "columns", "split"),
    *("data_config", "data_revision", "dtype", "device", "device_map", "offload_folder", "trust_remote_code"),
)
_LOOKS_AND_PLACEMENT = ("smoothing", "names", "scalars", "scalar_logs", "device", "device_map", "offload_folder")


@dataclass(frozen=True)
class _Run:
    name: str
    path: Path
    checkpoints: str | Sequence[str] | None = None
    """What to measure, or None for a log."""


def run(
    paths: Name | Iterable[Name],
    metric: str,
    *,
    out: Name,
    names: Sequence[str] = (),
    reference: int | None = None,
    group_size: int | None = None,
    scalars: Sequence[str] = (),
    scalar_logs: Sequence[Name] = (),
    smoothing: float = SMOOTHING,
    **measuring: Any,
) -> Retention:
    """Read or measure several trainings, and write their tables, figure and report. `anchor-lens retention` calls this.

    Repeat a call to resume measuring, or to take in new steps.

    Args:
        paths: A training each: a log, a trainer's output folder or a hub model. Checkpoint folders make one.
        metric: `replay`, `knowledge` or `groups`.
        out: The folder to write.
        names: What each training is called; by default after its path.
        reference: The step that `knowledge` is measured against; by default the first.
        group_size: Rollouts per prompt in TRL's files, if equal prompts next to each other hide it.
        scalars: Logged numbers to draw as well, such as `loss`.
        scalar_logs: For each training, the file that logs them.
        smoothing: The width of the figure's smoothing, as a share of the steps.
        measuring: For checkpoints, options of `measure`, and those of `al.run` that choose the questions and prompt.
            Any of them has the checkpoints measured even where the callback has left its own results.
            `data` may be several sets of questions, such as old facts and new ones, and each then has its own lines.
            `encoding`, such as `cp1250`, is the exception: it applies to logs as well as to question files.

    Returns:
        All the trainings as one result.
    """
    unknown = measuring.keys() - {*_MEASURING, "encoding"}
    if unknown:
        raise TypeError(f"run() got an unexpected keyword argument {unknown.pop()!r}")
    out = Path(out).expanduser()
    storage.refuse_earlier_format(out)
    wishes = [name for name in _MEASURING if _is_set(name, measuring.get(name))]
    given = [str(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    runs = _runs(
        given, check_metric(metric), bool(set(wishes) - {"trust_remote_code"}), bool(measuring.get("revisions"))
    )
    idle = [name for name in wishes if name != "trust_remote_code"]
    if idle and not any(training.checkpoints for training in runs):
        raise AnchorLensError(f"{argument(idle[0])} applies to measuring checkpoints, but there are only logs to read.")
    check_reference(metric, reference)
    check_options(metric, group_size, scalars, scalar_logs)
    for option, values in (("names", names), ("scalar_logs", scalar_logs)):
        if values and len(values) != len(runs):
            raise AnchorLensError(f"{argument(option)} takes one value for each of the {len(runs)} runs, or none.")
    logs: list[Path | None] = [existing(log) for log in scalar_logs] or [None] * len(runs)
    flags = dict(measuring, metric=metric, out=out, reference=reference, group_size=group_size, scalar=scalars)

    with locked(out, storage.MANIFEST):
        marker = out / storage.MANIFEST
        stored = (
            read_versioned(marker, storage.FORMAT_VERSION, "retention").get("metric") if marker.exists() else metric
        )
        if stored != metric:
            raise AnchorLensError(f"{out} holds {stored} retention; choose another {argument('out')}.")
        with warnings.catch_warnings(action="ignore", category=AnchorLensWarning):  # they are shown below, by run
            parts = [
                _one(run, name, log, flags)
                for run, name, log in zip(runs, names or _distinct_names(runs), logs, strict=True)
            ]
        result = combine_runs(storage.with_notes_on_rules(parts))
        for note in result.notes.to_dict("records"):
            warnings.warn(f"{note['run']}: {note['note']}", AnchorLensWarning, stacklevel=1)
        storage.save_all(result, out, smoothing)
    return result


def default_folder(paths: Sequence[str], metric: str, **options: Any) -> Path:
    """Name a folder after the trainings and the options that decide their numbers."""

    def place(given: object) -> object:
        if isinstance(given, list):
            return [place(each) for each in given]
        is_there = isinstance(given, str | os.PathLike) and os.path.exists(os.path.expanduser(given))  # noqa: PTH110, PTH111 (neither raises)
        return str(Path(str(given)).expanduser().resolve()) if is_there else given

    deciding = {
        name: place(value)
        for name, value in options.items()
        if name not in _LOOKS_AND_PLACEMENT and _is_set(name, value)
    }
    key = content_hash(sorted(str(place(path)) for path in paths), sorted(deciding.items()), storage.FORMAT_VERSION)
    stem = re.sub(r"[^A-Za-z0-9_-]", "_", Path(str(place(paths[0]))).stem)[:40]
    return Path("runs") / f"retention-{check_metric(metric)}-{stem}-{key[:8]}"


def _is_set(name: str, value: object) -> bool:
    """Whether an option was given. A switch that is off counts as not given, except `balance`."""
    return value is not None and (value is not False or name == "balance")


def _runs(paths: Sequence[str], metric: str, wants_measuring: bool, has_revisions: bool) -> list[_Run]:
    runs: dict[Path, _Run] = {}
    for given in dict.fromkeys(paths):
        on_hub = not os.path.exists(os.path.expanduser(given)) and (is_hub_id(given) or has_revisions)  # noqa: PTH110, PTH111 (neither raises)
        path = Path(given) if on_hub else existing(given)
        given = given if on_hub else str(path)
        if (
            metric == "groups"
            or not (on_hub or holds_checkpoint(path) or saved_steps(path))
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
    """For each training, the shortest name that tells its path from its namesakes', or None if it has none."""
    names = [run.name for run in runs]
    short = short_names(str(run.path) for run in runs if names.count(run.name) > 1)
    return [short.get(str(run.path)) for run in runs]


def _saved_result(path: Path, metric: str) -> Path | None:
    return next((p for p in (path, path / "retention" / metric) if (p / storage.MANIFEST).is_file()), None)


def _one(run: _Run, name: str | None, log: Path | None, flags: Mapping[str, Any]) -> Retention:
    scalars = flags["scalar"] or ()
    encoding = flags.get("encoding")
    if run.checkpoints:
        first, *others = _measure(run, name or run.name, flags)
        return combine_runs([add_scalars(first, scalars, log or run.path, encoding), *others])
    saved = _saved_result(run.path, flags["metric"])
    if saved:
        return add_scalars(_load(run, saved, name, flags), scalars, log or run.path, encoding)
    options = {key: flags[key] for key in ("metric", "reference", "group_size")}
    return read_log(run.path, name=name, scalars=scalars, scalar_log=log, encoding=encoding, **options)


def _load(run: _Run, saved: Path, name: str | None, flags: Mapping[str, Any]) -> Retention:
    metric = flags["metric"]
    result = storage.load(saved)
    if result.metric != metric or flags["reference"] is not None:
        raise AnchorLensError(
            f"{saved} holds finished {result.metric} retention; to measure checkpoints anew, give {argument('data')}."
        )
    last = result.steps["step"].max()
    saved_up_to = max((step_in(path.name) or 0 for path in saved_steps(run.path)), default=0)
    if saved_up_to > last:
        note = (
            f"The callback's results end at step {last}; "
            f"give {argument('data')} to measure checkpoints up to {saved_up_to}."
        )
        added = pd.DataFrame({"run": list(result.settings), "note": note})
        result = replace(result, notes=concatenate([result.notes, added]))
    if name is None:
        return result
    return renamed(result, lambda part: f"{name}: {part}" if len(result.settings) > 1 else name)


def _measure(run: _Run, name: str, flags: Mapping[str, Any]) -> list[Retention]:
    """Measure one training on each set of questions. With several sets, each result is named after its set too."""
    # These load torch, which reading logs does not need.
    from anchor_lens.choices import Choices
    from anchor_lens.retention.tracker import measure

    given = Choices(flags)
    out = flags["out"]
    datasets = given.datasets()
    if len({questions.name for questions in datasets}) < len(datasets):
        raise AnchorLensError("Two sets of questions have the same name, so their lines would mix; rename one.")
    if not (out / storage.MANIFEST).exists():  # so that an interrupted command finds a folder that it may use
        storage.write_manifest(out, flags["metric"], {})
    return [
        measure(
            run.checkpoints or (),
            questions,
            flags["metric"],
            name=f"{name} on {questions.name}" if len(datasets) > 1 else name,
            revisions=given.get("revisions") or (),
            prompt=given.prompt(),
            grader=given.grader().load() if given.pick("grader") else None,
            refusal_prompt=given.refusal_prompt(),
            cache=out / "results",
            **given.pick("base", "reference", "layer", "balance", "samples", "temperature", "seed"),
            probe=given.probe(),
            **given.pick("dtype", "device", "device_map", "offload_folder", "trust_remote_code"),
        )
        for questions in datasets
    ]
