"""One run's measurements of one metric, step by step. Checkpoints and the callback both feed it."""

from collections import defaultdict

import pandas as pd

from anchor_lens.data.questions import UNSAMPLED
from anchor_lens.errors import AnchorLensError
from anchor_lens.model.copies import weights_digest
from anchor_lens.model.lens import Lens
from anchor_lens.model.loading import dtype_name
from anchor_lens.results.retention import Retention, check_metric, one_run
from anchor_lens.retention.knowledge import KnowledgeSeries, measure_knowledge
from anchor_lens.retention.ratios import ratio_row
from anchor_lens.retention.replay import ReplaySeries, measure_replay
from anchor_lens.retention.study import Snapshot, Study


class Tracker:
    """The first step added is the reference."""

    def __init__(self, metric: str, study: Study) -> None:
        if check_metric(metric) == "groups":
            raise AnchorLensError("groups comes from a trainer's rollouts, not from a model; read its logs.")
        self.metric, self.study = metric, study
        self._series = KnowledgeSeries(study) if metric == "knowledge" else ReplaySeries()
        self._steps_by_weights: defaultdict[str | None, list[int]] = defaultdict(list)
        self._gaps: list[int] = []
        self.dtype: str | None = None
        """The precision that the reference was measured in."""
        self.notes = [f"{count} questions were left out of the dataset ({why})." for why, count in _dropped(study)]

    @property
    def is_empty(self) -> bool:
        return not self._steps_by_weights

    def measure(self, lens: Lens, step: int) -> Snapshot:
        if self.metric == "knowledge":
            rows = measure_knowledge(lens, self.study, is_reference=self.is_empty)
        else:
            rows = measure_replay(lens, self.study, step)
        return Snapshot(rows, weights_digest(lens), dtype_name(lens.dtype), list(lens.check().notes))

    def add(self, step: int, snapshot: Snapshot) -> None:
        self.dtype = self.dtype or snapshot.dtype
        self._series.add(step, snapshot.rows)
        self._steps_by_weights[snapshot.weights].append(step)
        self.notes += snapshot.notes

    def add_gap(self, step: int, reason: str) -> None:
        self._gaps.append(step)
        self.notes.append(f"Step {step} is a gap: {reason}")

    def result(self, run: str) -> Retention:
        steps, examples, notes = self._series.tables()
        if self._gaps:
            steps = pd.concat([steps, pd.DataFrame([ratio_row(step, 0, 0) for step in self._gaps])])
        for weights, same in self._steps_by_weights.items():
            if len(same) > 1 and weights is None:
                notes.append("The weights are offloaded, so the checkpoints were not compared with each other.")
            elif len(same) > 1:
                notes.append(f"Steps {' and '.join(map(str, sorted(same)))} have identical weights.")
        return one_run(self.metric, run, steps, notes + self.notes, self.study.record(self.metric), examples)


def _dropped(study: Study) -> list[tuple[str, int]]:
    return [(why, count) for why, count in study.questions.dropped.items() if why != UNSAMPLED]
