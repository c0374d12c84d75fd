"""Carry out a job in a folder."""

from contextlib import ExitStack
from pathlib import Path

from anchor_lens.runs.folder import claimed
from anchor_lens.runs.job import Job
from anchor_lens.runs.results import Run, load_run


def execute(job: Job, folder: Path, ray_address: str | None = None, gpus_per_worker: float | None = None) -> Run:
    revisions = {source.name: source.fingerprint() for source in job.models}
    with claimed(folder, job, revisions) as manifest, ExitStack() as stack:
        # TransformerLens takes seconds to import, which a refusal should not wait for.
        from anchor_lens.runs.stages import Stages

        if ray_address is None:
            Stages(job, folder, manifest).run(revisions)
        else:
            from anchor_lens.runs.cluster import connected

            start_workers = stack.enter_context(connected(ray_address, gpus_per_worker, revisions))
            Stages(job, folder, manifest, start_workers).run(revisions)
        return load_run(folder)
