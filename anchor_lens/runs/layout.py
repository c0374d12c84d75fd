"""Where a job's work lies in its folder."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from anchor_lens.analyses.detecting.cases import Cases
from anchor_lens.errors import AnchorLensError
from anchor_lens.fingerprints import content_hash
from anchor_lens.runs import files
from anchor_lens.runs.job import Job
from anchor_lens.runs.manifest import Cell, Manifest
from anchor_lens.store import damage


@dataclass(frozen=True)
class Layout:
    job: Job
    folder: Path
    manifest: Manifest
    _graded: dict[str, Cases] = field(default_factory=dict)

    def shards(self, cell: Cell) -> list[Path]:
        return [self.folder / "work" / cell.folder / "shards" / f"{index:05d}" for index in range(cell.shards)]

    def analysis(self, cell: Cell, stage: str) -> Path:
        return self.folder / "work" / cell.folder / f"analysis-{content_hash(self.job.analysis_record())[:8]}" / stage

    def cases(self, cell: Cell) -> Cases:
        """The cell's answers under the job's grader, which may be slow. The activations stay on disk."""
        if cell.folder not in self._graded:
            if broken := next((path for path in self.shards(cell) if damage(path)), None):
                raise AnchorLensError(
                    f"{broken} is damaged; repeat the command for {cell.dataset} to compute it again."
                )
            shards = [files.read_shard(path, cell.model, cell.dataset) for path in self.shards(cell)]
            shards = [replace(shard, answers=shard.answers.regrade(self.job.grader.load())) for shard in shards]
            layers = tuple(self.manifest.models[cell.model].layers)
            self._graded[cell.folder] = Cases(shards, layers, self.job.recipe.measure)
        return self._graded[cell.folder]
