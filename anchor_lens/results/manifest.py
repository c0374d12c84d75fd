"""`run.json`, which says what a run's folder holds and how it was made.

Its parts:

    results/    Each finished stage, in a folder that is named after its inputs. This is the only copy that counts.
    work/       The activations, a shard at a time. It is a cache, which the run's command fills again.
    tables/, detectors/, figures/, report.html
                Built anew from results/ by every command.
"""

import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.fingerprints import content_hash
from anchor_lens.results.settings import REFUSALS_ONLY, RefusalChoice
from anchor_lens.rules import RULES, RULES_OF_RELEASE
from anchor_lens.store import NewerFormat, not_ours, read_versioned, replace_file

FORMAT_VERSION = 3
MANIFEST = "run.json"
RESULTS = "results"
WORK = "work"
FIGURES_FOLDER = "figures"
REPORT = "report.html"
MARKERS = (MANIFEST, f"{RESULTS}/{MANIFEST}", f"{WORK}/{MANIFEST}")
"""The manifest, its spare copy, and where format 2 has that copy."""

QUESTIONS = "the questions"
PATHWAYS = "the pathway analysis"
"""The two stages that every finished cell has."""
QUESTION_IDS = "ids.json"
"""In the first of those, the ids of the questions in the dataset's order."""

_LIBRARIES = ("anchor-lens", "torch", "transformers", "transformer-lens", "numpy", "scipy", "pandas")


class ModelRecord(BaseModel):
    revision: str
    """The hub commit, or a digest of a folder's files."""
    folder: str | None = None
    """The absolute path of a local model."""
    dtype: str
    device: str
    layers: list[int]
    """The layers probed."""
    n_layers: int | None = None
    engine: str
    engine_error: float
    notes: list[str]


class DatasetRecord(BaseModel):
    fingerprint: str
    questions: int
    dropped: dict[str, int]
    notes: list[str]
    pilots: list[int] = []
    """The sizes of the smaller samples that this one grew from. Their shards come first, so they are reused."""


class ExperimentRecord(BaseModel):
    """What holds for an experiment in all of a run's cells, so that one figure never mixes two versions of it."""

    code: str | None
    has_transfer: bool
    extends: str | None = None


class Cell(BaseModel):
    """One model on one dataset."""

    model: str
    dataset: str
    folder: str
    refusal_choice: RefusalChoice | None = None
    """Only a run of format 2 has one."""
    sample: str | None = None
    """The fingerprint of the questions that were analysed."""
    shards: int = 0
    experiments: dict[str, str] = {}
    """Each experiment or hook that has finished at some time, with a digest of its arguments."""
    stages: dict[str, str] = {}
    """The folder of each stage that the tables are built from."""
    left_out: list[str] = []
    """The experiments that have finished only with other questions, code, grader or probes."""

    @classmethod
    def of(cls, model: str, dataset: str) -> "Cell":
        folder = f"{slug(model)}-{slug(dataset)}-{content_hash(model, dataset)[:8]}"
        return cls(model=model, dataset=dataset, folder=folder)

    def __str__(self) -> str:
        return f"{self.model} on {self.dataset}"

    def stage(self, run_folder: Path, name: str) -> Path:
        return run_folder / RESULTS / self.folder / name

    def shard_folders(self, run_folder: Path, count: int, saves: int = 0) -> list[Path]:
        """Each save of a result has shards of its own, so that a save that is cut short leaves the last one whole."""
        shards = run_folder / WORK / self.folder / (f"shards-{saves}" if saves else "shards")
        return [shards / f"{index:05d}" for index in range(count)]


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    rules: dict[str, int] = dict(RULES)
    settings: dict[str, Any]
    """What every shard was measured with. A command with other settings is refused."""
    analysis: dict[str, Any] = {}
    """The grader and the probes of the tables. Changing these regrades and refits."""
    libraries: list[dict[str, str]] = []
    """Each set of versions that has written to the folder, oldest first."""
    calls: list[dict[str, Any]] = []
    """The options of each call that added to the folder, in order."""
    models: dict[str, ModelRecord] = {}
    datasets: dict[str, DatasetRecord] = {}
    experiments: dict[str, ExperimentRecord] = {}
    cells: list[Cell] = []
    detectors: dict[str, str] = {}
    """The model of each folder under detectors/, which knows a local one only by its short name."""
    saved: bool = False
    """Whether `Results.save` wrote the folder. No command can then add to it."""
    saves: int = 0
    """How often it did. Each save has stages of its own, so one that is cut short leaves the last one whole."""

    @property
    def is_earlier_format(self) -> bool:
        return self.format_version < FORMAT_VERSION

    @property
    def has_probes(self) -> bool:
        return self.settings.get("preset") != REFUSALS_ONLY

    @property
    def mixes_rules(self) -> bool:
        """Version 0.2.0 would add to a folder of 0.1.0, though it found spans by other rules."""
        return self.is_earlier_format and len({versions["anchor-lens"] for versions in self.libraries}) > 1

    def cell(self, model: str, dataset: str) -> Cell | None:
        return next((cell for cell in self.cells if (cell.model, cell.dataset) == (model, dataset)), None)

    def saved_tables(self, run_folder: Path) -> Path:
        return run_folder / RESULTS / f"saved-{self.saves}"

    def save(self, folder: Path) -> None:
        present = {name: version(name) for name in _LIBRARIES}
        if present not in self.libraries:
            if self.libraries:
                message = f"{folder} was begun with other library versions, and what they computed is reused."
                warnings.warn(message, AnchorLensWarning, stacklevel=2)
            self.libraries.append(present)
        for name in MARKERS[:2]:
            replace_file(folder / name, self.model_dump_json(indent=2).encode())


def read_manifest(folder: Path) -> Manifest:
    spare = next((name for name in MARKERS[1:] if (folder / name).exists()), None)
    try:
        return _read(folder / MANIFEST)
    except AnchorLensError as error:
        if isinstance(error, NewerFormat) or spare is None:
            raise
    message = f"{folder / MANIFEST} is damaged or missing, so its copy {spare} is used."
    warnings.warn(message, AnchorLensWarning, stacklevel=3)
    return _read(folder / spare)


def _read(path: Path) -> Manifest:
    try:
        manifest = Manifest.model_validate(read_versioned(path, FORMAT_VERSION, "run"))
    except ValidationError:
        raise not_ours(path) from None
    if manifest.is_earlier_format:
        began_with_the_first = manifest.format_version == 1 or manifest.mixes_rules
        manifest.rules = dict(RULES_OF_RELEASE["0.1.0" if began_with_the_first else "0.2.0"])
    return manifest


def holds_run(folder: Path) -> bool:
    return any((folder / name).exists() for name in MARKERS)


def slug(name: str) -> str:
    """A readable and harmless piece of a file name. It is never unique by itself."""
    last = name.rstrip("/").rsplit("/", 1)[-1]
    return "".join(c if c.isascii() and (c.isalnum() or c in "-_") else "_" for c in last)[:40]
