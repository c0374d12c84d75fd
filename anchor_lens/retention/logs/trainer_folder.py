"""A trainer's output folder: which of its files hold what, and the steps in their names."""

import os
import re
from pathlib import Path

from anchor_lens.data.readers.table_file import JSON_SUFFIXES, without_gz
from anchor_lens.errors import AnchorLensError

TRAINER_STATE = "trainer_state.json"
_DATA_SUFFIXES = JSON_SUFFIXES | {".csv", ".tsv", ".parquet"}
_LABELLED = re.compile(
    r"(?<![a-z])(?:step|checkpoint|ckpt|iter|iteration|completion)s?[-_ ]?"
    r"(\d{1,3}(?:[_, ]\d{3})+|\d{1,15}(?:\.\d+(?=[km]))?)([km]?)(?![a-z\d]|[.,]\d)"
)
_BARE = re.compile(r"(\d{1,15})()(?:\.[a-z]+)*")
_MULTIPLES = {"": 1, "k": 1000, "m": 1_000_000}


def step_in(name: str) -> int | None:
    """1000 in `checkpoint-1000`, `step1k`, `1000.jsonl`, `completions_01000.parquet` and `step1000-tokens4B`."""
    found = _LABELLED.search(name.lower()) or _BARE.fullmatch(name.lower())
    return round(float(re.sub("[_, ]", "", found[1])) * _MULTIPLES[found[2]]) if found else None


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
    return [file for file in files if without_gz(file).suffix.lower() in _DATA_SUFFIXES]


def run_name(path: Path) -> str:
    path = Path(os.path.abspath(path))  # noqa: PTH100 (resolve would follow links, and lose the name that was given)
    if path.name in (TRAINER_STATE, "completions"):
        path = path.parent.parent if path.parent.name.startswith("checkpoint-") else path.parent
    return path.name if path.is_dir() else without_gz(path).stem
