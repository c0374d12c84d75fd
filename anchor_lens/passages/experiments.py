"""`conflict` and `sources` as a run's experiments. The run's analysis has described the answers already."""

from anchor_lens.core.experiment import check_subject
from anchor_lens.core.result import PathwayResult
from anchor_lens.model.lens import Lens
from anchor_lens.passages.conflict import SWEEP_LIMIT, examine_conflicts
from anchor_lens.passages.sources import EARLIER_LIMIT, examine_sources
from anchor_lens.results.tables import Results


def conflict(lens: Lens, result: PathwayResult, *, limit: int | None = SWEEP_LIMIT) -> Results:
    check_subject("conflict", lens, result)
    return examine_conflicts(lens, result.examples, limit=limit, seed=result.settings.seed)


def sources(lens: Lens, result: PathwayResult, *, limit: int | None = EARLIER_LIMIT) -> Results:
    return examine_sources(lens, result, limit=limit)
