"""Which files of a trainer's folder hold what."""

import os
from pathlib import Path

from anchor_lens.errors import AnchorLensError
from anchor_lens.retention.naming import step_in

TRAINER_STATE = "trainer_state.json"
_DATA_SUFFIXES = {".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet"}


def existing(given: str | os.PathLike[str]) -> Path:
    """The path with `~` expanded, if it is there and may be read."""
    path = Path(os.path.expanduser(given))  # noqa: PTH111 (pathlib raises for an unknown user)
    try:
        path.stat()
        if path.is_dir():
            next(path.iterdir(), None)
    except (FileNotFoundError, ValueError):
        raise AnchorLensError(f"There is no file or folder {path}.") from None
    except OSError as error:
        raise AnchorLensError(f"{path} cannot be read: {error.strerror}.") from None
    return path


def log_files(path: Path, metric: str) -> list[Path]:
    """The files to read in turn: `path` itself, or what its folder has for this metric."""
    if not path.is_dir():
        return [path]
    by_step = _numbered(path) or _numbered(path / "completions")
    state = trainer_state(path)
    found = (by_step or state) if metric == "groups" else (state or by_step)
    if not found and len(found := _data_files(path)) != 1:
        raise AnchorLensError(
            f"{path} has no checkpoints, no files named by step and no {TRAINER_STATE}; name a log file instead."
        )
    return found


def trainer_state(folder: Path) -> list[Path]:
    """The state that reaches furthest: the last checkpoint's, or the folder's own if that is newer."""
    saved = sorted(folder.glob(f"*/{TRAINER_STATE}"), key=lambda path: step_in(path.parent.name) or -1)
    candidates = [path for path in (folder / TRAINER_STATE, *saved[-1:]) if path.is_file()]
    return [max(candidates, key=lambda path: path.stat().st_size)] if candidates else []


def scalar_files(path: Path) -> list[Path]:
    """Where a run's scalars are, unless the user says."""
    if not path.is_dir():
        return [path]
    others = [file for file in [*_data_files(path), *sorted(path.glob("*.log"))] if step_in(file.name) is None]
    return trainer_state(output_folder(path)) or others or _numbered(path) or _numbered(path / "completions")


def output_folder(folder: Path) -> Path:
    """TRL's output folder, given itself or its `completions`."""
    return folder.absolute().parent if folder.absolute().name == "completions" else folder


def _numbered(folder: Path) -> list[Path]:
    steps = {file: step for file in _data_files(folder) if (step := step_in(file.name)) is not None}
    return sorted(steps, key=steps.__getitem__)


def _data_files(folder: Path) -> list[Path]:
    files = (file for file in sorted(folder.glob("[!.]*")) if file.is_file())
    return [file for file in files if Path(file.name.lower().removesuffix(".gz")).suffix in _DATA_SUFFIXES]
