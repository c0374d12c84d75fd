"""Which files of a trainer's folder hold what."""

from pathlib import Path

from anchor_lens.errors import AnchorLensError
from anchor_lens.retention.naming import step_in

TRAINER_STATE = "trainer_state.json"
_DATA_SUFFIXES = {".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet"}


def log_files(path: Path, metric: str) -> list[Path]:
    """The files to read in turn: `path` itself, or what its folder has for this metric."""
    if not path.exists():
        raise AnchorLensError(f"There is no file or folder {path}.")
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
    return trainer_state(path.parent if path.name == "completions" else path) or others


def _numbered(folder: Path) -> list[Path]:
    steps = {file: step for file in _data_files(folder) if (step := step_in(file.name)) is not None}
    return sorted(steps, key=steps.__getitem__)


def _data_files(folder: Path) -> list[Path]:
    files = (file for file in sorted(folder.glob("[!.]*")) if file.is_file())
    return [file for file in files if Path(file.name.lower().removesuffix(".gz")).suffix in _DATA_SUFFIXES]
