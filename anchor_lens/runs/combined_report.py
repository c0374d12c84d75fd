"""The figures and the report of stored runs, alone or together."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import count
from pathlib import Path

from anchor_lens import retention
from anchor_lens.errors import AnchorLensError, argument
from anchor_lens.figures.files import redraw
from anchor_lens.figures.sizes import Width, size_of
from anchor_lens.paths import short_names
from anchor_lens.report.page import write_page
from anchor_lens.results.manifest import FIGURES_FOLDER, MARKERS, REPORT, Manifest, holds_run, read_manifest
from anchor_lens.results.retention import renamed
from anchor_lens.results.tables import Results, combine, noted
from anchor_lens.retention.storage import MANIFEST as RETENTION_MANIFEST
from anchor_lens.retention.storage import is_earlier_format, stored_smoothing, with_notes_on_rules
from anchor_lens.rules import differing
from anchor_lens.runs.calls import repetition
from anchor_lens.runs.folder import MIXED_RULES, Run, cells_in, damaged_file, load_run, shown_stages, write_run_tables
from anchor_lens.store import locked
from anchor_lens.written import SHARED_RECORD, SharedFolder

Name = str | os.PathLike[str]
_MARKERS = (*MARKERS, RETENTION_MANIFEST)


def write_report(runs: Name | Iterable[Name], out: Name | None = None, *, width: Width = None) -> Path:
    """Draw the figures and the HTML report of stored runs. This is what `anchor-lens report` calls. It needs no model.

    Args:
        runs: One or several folders that `al.run`, a result's `save` or `al.retention` wrote.
        out: Where to write; by default the run's own folder, or runs/report for several. A folder from an earlier
            anchor-lens is never written to, and its report goes beside it, to NAME-report.
        width: The figures' width for a paper, as `al.figures.save` takes it.

    Returns:
        The path of the report.
    """
    names = list(runs) if isinstance(runs, Iterable) and not isinstance(runs, str) else [runs]
    given = map(_as_folder, names)
    return _redraw(list({folder.resolve(): folder for folder in given}.values()), Path(out) if out else None, width)


def _as_folder(name: object) -> Path:
    if not isinstance(name, str | os.PathLike):
        raise AnchorLensError(
            f"A report is drawn from folders, not from a {type(name).__name__}. "
            "Pass `run.folder`, or the folder in which you have saved a result."
        )
    return Path(name).expanduser()


def _redraw(folders: Sequence[Path], out: Path | None, width: Width) -> Path:
    size_of(width)  # a bad one should be refused before anything is written
    out = out.expanduser() if out else _default_folder(folders)
    if _is_earlier(out):
        raise AnchorLensError(
            f"{out} is from an earlier anchor-lens, and stays as it is; choose another {argument('out')}."
        )
    marker = next((name for name in _MARKERS if (out / name).exists()), None)
    if marker and [out.resolve()] != [folder.resolve() for folder in folders]:
        raise AnchorLensError(f"{out} holds a run, whose own figures would be lost; choose another {argument('out')}.")
    of_training = [training_folder for folder in folders for training_folder in _retention_folders(folder)]
    runs = [load_run(folder) for folder in folders if not _retention_folders(folder)]
    trainings = [retention.load(folder) for folder in of_training]
    counts = Counter((result.metric, name) for result in trainings for name in result.settings)
    short = short_names(str(folder.resolve()) for folder in [*of_training, *(run.folder for run in runs)])
    trainings = [
        renamed(result, partial(_with_folder, short[str(folder.resolve())]))
        if any(counts[result.metric, n] > 1 for n in result.settings)
        else result
        for result, folder in zip(trainings, of_training, strict=True)
    ]
    names = [run.folder.resolve().name for run in runs]
    labels = [short[str(run.folder.resolve())] for run in runs]
    results = combine(_told_apart(runs, labels))
    manifests = {label: run.manifest for label, run in zip(labels, runs, strict=True)}
    repetitions = {
        label: repetition(Manifest.model_validate(run.manifest), new_name)
        for label, run, new_name in zip(labels, runs, _numbered(names), strict=True)
    }
    trainings = with_notes_on_rules(trainings, of_training)
    with locked(out, marker or REPORT, SHARED_RECORD):
        SharedFolder(out, "report").claim()
        if marker in MARKERS:
            _rebuild_tables(out)
        smoothing = stored_smoothing(of_training[0]) if of_training else 0.0
        drawn = redraw([results, *trainings], out / FIGURES_FOLDER, smoothing, width)
        return write_page(out, drawn, results, trainings, manifests, repetitions)


def _rebuild_tables(folder: Path) -> None:
    """Where the stages are missing or damaged, the tables are all that there is, and they stay."""
    manifest = read_manifest(folder)
    stages = shown_stages(folder, manifest)
    if stages and not damaged_file(stages):
        write_run_tables(folder, manifest)


def _default_folder(folders: Sequence[Path]) -> Path:
    if len(folders) != 1 or not any((folders[0] / name).exists() for name in _MARKERS):
        return _unless_earlier(Path("runs/report"))
    only = folders[0]
    return _unless_earlier(only.resolve().with_name(f"{only.resolve().name}-report")) if _is_earlier(only) else only


def _unless_earlier(folder: Path) -> Path:
    """The folder, or the first numbered one beside it, that is new or holds a report of this version."""
    candidates = (folder.with_name(f"{folder.name}-{number}") if number > 1 else folder for number in count(1))
    return next(each for each in candidates if not any(each.glob("[!.]*")) or (each / SHARED_RECORD).exists())


def _is_earlier(folder: Path) -> bool:
    return is_earlier_format(folder) or (holds_run(folder) and read_manifest(folder).is_earlier_format)


def _retention_folders(folder: Path) -> list[Path]:
    """The folder itself, or those that the callback left in a trainer's output."""
    return [path.parent for place in ("", "retention/*/") for path in sorted(folder.glob(place + RETENTION_MANIFEST))]


def _numbered(names: Sequence[str]) -> list[str]:
    """Number the names that occur twice, so that two runs are not repeated into one folder."""
    return [name if names.count(name) == 1 else f"{number}-{name}" for number, name in enumerate(names, 1)]


def _with_folder(folder: str, run: str) -> str:
    return f"{run} ({folder})"


def _told_apart(runs: Sequence[Run], labels: Sequence[str]) -> list[Results]:
    """Where two runs have the same model and dataset, their datasets take the folders' names."""
    cells = [
        cells_in(run) or list(run.curves.reindex(columns=["model", "dataset"]).value_counts().index) for run in runs
    ]
    counts = Counter(cell for run_cells in cells for cell in run_cells)
    parts = []
    for run, label, run_cells in zip(runs, labels, cells, strict=True):
        names = {dataset: f"{dataset} ({label})" for model, dataset in run_cells if counts[model, dataset] > 1}
        tables = {
            name: table.assign(**{c: table[c].replace(names) for c in ("dataset", "trained_on") if c in table})
            for name, table in run._tables_to_word().items()
        }
        parts.append(Results(**tables))
        notes = [MIXED_RULES] if Manifest.model_validate(run.manifest).mixes_rules else []
        other_methods = differing(runs[0]._methods(), run._methods())
        if other_methods:
            notes.append(f"This run differs from {labels[0]} in its {other_methods}.")
        parts += [noted(notes, model, names.get(dataset, dataset)) for model, dataset in run_cells]
    return parts
