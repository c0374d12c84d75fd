"""The steps of a training that were measured earlier, so that they outlast their checkpoints.

Trainers delete old checkpoints by default. They also reuse an output folder for a new training, whose curve must not
take in the old one's steps. Two things tell those cases apart: the weights of any step that is still there, and the
losses that the trainer logged.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from anchor_lens.fingerprints import content_hash
from anchor_lens.model.source import ModelSource
from anchor_lens.retention.logs.trainer_folder import TRAINER_STATE, step_in
from anchor_lens.written import is_done, publishing

_RECORD_FILE = "steps.json"
_LOSSES_COMPARED = 20


@dataclass(frozen=True)
class SeenCheckpoint:
    """What is recorded of a checkpoint, to find its measurements after it has been deleted."""

    path: str
    fingerprint: str
    losses: list[list[float]]
    """The first pairs of step and loss in the trainer's log, or an empty list if there is no log."""

    @classmethod
    def of(cls, model: ModelSource) -> "SeenCheckpoint":
        fingerprint = model.fingerprint()
        losses = [] if model.commit else _first_losses(Path(model.place))  # a model on the hub has no folder to look in
        return cls(model.place, fingerprint, losses)

    @property
    def is_deleted(self) -> bool:
        return not Path(self.path).exists()


class History:
    """The record of which checkpoints of one training have been measured, with any settings."""

    def __init__(self, cache: Path, present: Mapping[int, SeenCheckpoint]) -> None:
        # The last step names the training, because the first may be a base model from another training.
        training_folder = _training_folder(present[max(present)])
        self._folder = cache / f"training-{content_hash(str(training_folder))}"
        self._present: dict[int, SeenCheckpoint] = {}
        self._measured: dict[int, SeenCheckpoint] = {}
        if training_folder is not None:
            self._present = {step: seen for step, seen in present.items() if _training_folder(seen) == training_folder}
            earlier = _read_record(self._folder)
            if _is_same_training(earlier, self._present):
                self._measured = earlier
        self.deleted = {step: seen for step, seen in self._measured.items() if step not in present and seen.is_deleted}

    def record(self, step: int) -> None:
        """Call this once a step has been measured. A half-saved checkpoint will change, and must not be recorded."""
        if step in self._present and self._measured.get(step) != self._present[step]:
            self._measured[step] = self._present[step]
            _write_record(self._folder, self._measured)


def _read_record(folder: Path) -> dict[int, SeenCheckpoint]:
    if not is_done(folder):
        return {}
    record = json.loads((folder / _RECORD_FILE).read_bytes())
    return {int(step): SeenCheckpoint(**fields) for step, fields in record.items()}


def _write_record(folder: Path, checkpoints: Mapping[int, SeenCheckpoint]) -> None:
    record = {step: asdict(seen) for step, seen in checkpoints.items()}
    with publishing(folder) as draft:
        (draft / _RECORD_FILE).write_text(json.dumps(record))


def _training_folder(seen: SeenCheckpoint) -> Path | None:
    """Return the trainer's output folder, which is the parent of the folder that is named by the checkpoint's step.

    verl keeps the weights up to three levels below the step's folder.
    """
    path = Path(seen.path)
    if not path.is_absolute():  # a commit on the hub
        return None
    for folder in [path, *path.parents[:3]]:
        if step_in(folder.name) is not None:
            return folder.parent
    return None


def _is_same_training(earlier: Mapping[int, SeenCheckpoint], present: Mapping[int, SeenCheckpoint]) -> bool:
    """Return whether the steps in common have the same weights, and the two logs begin with the same losses."""
    common_steps = earlier.keys() & present.keys()
    if any(earlier[step].fingerprint != present[step].fingerprint for step in common_steps):
        return False
    earlier_losses = max((seen.losses for seen in earlier.values()), key=len, default=[])
    present_losses = max((seen.losses for seen in present.values()), key=len)
    n_compared = min(len(earlier_losses), len(present_losses))
    return earlier_losses[:n_compared] == present_losses[:n_compared]


def _first_losses(checkpoint: Path) -> list[list[float]]:
    try:
        log = json.loads((checkpoint / TRAINER_STATE).read_bytes())["log_history"]
        losses = [[float(entry["step"]), float(entry["loss"])] for entry in log if "loss" in entry]
    except (OSError, ValueError, KeyError, TypeError):
        return []
    # NaN is not equal to itself, and would make a training differ from its own record.
    comparable = [[step, loss] for step, loss in losses if not math.isnan(loss)]
    return comparable[:_LOSSES_COMPARED]
