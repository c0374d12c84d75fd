"""A trainer's output folder: which of its files hold what, and the steps in their names."""

import os
import re
from pathlib import Path

from anchor_lens.data.readers.table_file import JSON_SUFFIXES, without_gz
from anchor_lens.errors import AnchorLensError

TRAINER_STATE = "trainer_state.json"
_DATA_SUFFIXES = JSON_SUFFIXES | {".csv", ".tsv", ".parquet"}
# Both patterns capture the number, and then a suffix that multiplies it.
_LABELLED_STEP = re.compile(
    r"(?<![a-z])(?:step|checkpoint|ckpt|iter|iteration|completion)s?[-_ ]?"
    r"(\d{1,3}(?:[_, ]\d{3})+|\d{1,15}(?:\.\d+(?=[km]))?)"  # 1_000 or 1000, or 1.5 before a suffix
    r"([km]?)(?![a-z\d]|[.,]\d)"
)
_BARE_STEP = re.compile(r"(\d{1,15})()(?:\.[a-z]+)*")  # 1000.jsonl, whose suffix is always empty
_MULTIPLES = {"": 1, "k": 1000, "m": 1_000_000}


def step_in(name: str) -> int | None:
    """Return the step in the name of a file, folder or revision, or None if it has none.

    The step is 1000 in `checkpoint-1000`, `step1k`, `1000.jsonl`, `completions_01000.parquet` and `step1000-tokens4B`.
    """
    match = _LABELLED_STEP.search(name.lower()) or _BARE_STEP.fullmatch(name.lower())
    if not match:
        return None
    number, suffix = match.groups()
    return round(float(re.sub("[_, ]", "", number)) * _MULTIPLES[suffix])


def existing(given: str | os.PathLike[str]) -> Path:
    """Return the path with `~` expanded. Raise if it does not exist or cannot be read."""
    path = Path(os.path.expanduser(given))  # noqa: PTH111 (pathlib raises for an unknown user)
    try:
        path.stat()
        if path.is_dir():
            next(path.iterdir(), None)  # raises if the folder may not be listed
    except (FileNotFoundError, ValueError):
        raise AnchorLensError(f"There is no file or folder {path}.") from None
    except OSError as error:
        raise AnchorLensError(f"{path} cannot be read: {error.strerror}.") from None
    return path


def log_files(path: Path, metric: str) -> list[Path]:
    """Return the files to read in turn: `path` itself, or the files in that folder that best give this metric."""
    if not path.is_dir():
        return [path]
    step_files = _step_files(path)
    state = trainer_state(path)
    # The rollouts in the steps' files give `groups` with counts. The callback logs the other metrics to the state.
    preferred = (step_files or state) if metric == "groups" else (state or step_files)
    if preferred:
        return preferred
    data_files = _data_files(path)
    if len(data_files) != 1:
        raise AnchorLensError(
            f"{path} has no checkpoints, no files named by step and no {TRAINER_STATE}; name a log file instead."
        )
    return data_files


def trainer_state(folder: Path) -> list[Path]:
    """Return a list with the trainer_state.json that covers most steps, or an empty list if there is none.

    That is the folder's own or its last checkpoint's. A state only grows, so the larger file covers more.
    """
    in_checkpoints = sorted(folder.glob(f"*/{TRAINER_STATE}"), key=lambda path: step_in(path.parent.name) or -1)
    candidates = [path for path in (folder / TRAINER_STATE, *in_checkpoints[-1:]) if path.is_file()]
    if not candidates:
        return []
    return [max(candidates, key=lambda path: path.stat().st_size)]


def scalar_files(path: Path) -> list[Path]:
    """Return the files to read scalars from: `path` itself, or the files in that folder most likely to log them."""
    if not path.is_dir():
        return [path]
    files = [*_data_files(path), *sorted(path.glob("*.log"))]
    whole_run_files = [file for file in files if step_in(file.name) is None]
    return trainer_state(output_folder(path)) or whole_run_files or _step_files(path)


def output_folder(folder: Path) -> Path:
    """Return TRL's output folder, given that folder or the `completions` folder in it."""
    return folder.absolute().parent if folder.absolute().name == "completions" else folder


def _step_files(folder: Path) -> list[Path]:
    """Return the data files that are named by step, in the order of steps, from the folder or its `completions`."""
    for place in (folder, folder / "completions"):
        step_of_file = {}
        for file in _data_files(place):
            step = step_in(file.name)
            if step is not None:
                step_of_file[file] = step
        if step_of_file:
            return sorted(step_of_file, key=lambda file: step_of_file[file])
    return []


def _data_files(folder: Path) -> list[Path]:
    files = (file for file in sorted(folder.glob("[!.]*")) if file.is_file())
    return [file for file in files if without_gz(file).suffix.lower() in _DATA_SUFFIXES]


def run_name(path: Path) -> str:
    """Return a run's default name, which is that of its log or its output folder.

    It is `grpo` for `grpo.jsonl`, `grpo/completions` and `grpo/checkpoint-10/trainer_state.json`.
    """
    path = Path(os.path.abspath(path))  # noqa: PTH100 (resolve would follow links, and lose the name that was given)
    if path.name in (TRAINER_STATE, "completions"):
        path = path.parent
        if path.name.startswith("checkpoint-"):
            path = path.parent
    return path.name if path.is_dir() else without_gz(path).stem
