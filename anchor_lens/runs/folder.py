"""Taking hold of a run's folder, without ever spoiling what is in it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from anchor_lens.data.questions import questions_hash
from anchor_lens.errors import AnchorLensError
from anchor_lens.runs.job import Job
from anchor_lens.runs.manifest import MANIFEST, Manifest, read_manifest
from anchor_lens.store import locked


@contextmanager
def claimed(folder: Path, job: Job, revisions: Mapping[str, str]) -> Iterator[Manifest]:
    """Lock the folder and yield its manifest, if `job` agrees with the work that is already there."""
    with locked(folder, MANIFEST):
        manifest = read_manifest(folder) if (folder / MANIFEST).exists() else Manifest(settings=job.recipe.record())
        if conflict := next(_conflicts(manifest, job, revisions), None):
            raise AnchorLensError(f"{folder} holds a run with {conflict}; choose another --out.")
        yield manifest


def _conflicts(manifest: Manifest, job: Job, revisions: Mapping[str, str]) -> Iterator[str]:
    for name, value in job.recipe.record().items():
        if (stored := manifest.settings.get(name)) != value:
            label = name.replace("_", " ")
            yield (f"another {label}" if isinstance(value or stored, dict) else f"{label} {stored}, not {value}")
    for name, revision in revisions.items():
        if model := manifest.models.get(name):
            if model.revision != revision:
                yield f"other weights for {name}"
            if job.loading.dtype not in (None, model.dtype):
                yield f"{name} in {model.dtype}, not {job.loading.dtype}"
    for questions in job.datasets:
        if (dataset := manifest.datasets.get(questions.name)) and dataset.fingerprint != questions_hash(questions):
            yield f"other questions from {questions.name} ({dataset.questions} then, {len(questions)} now)"
