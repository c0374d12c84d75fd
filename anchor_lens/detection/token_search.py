"""How a detector of wrong parts is fitted, chosen and calibrated. Ours and its rivals all go through these steps.

1. Fit probes to tokens, and to the pooled tokens of segments, at each strength of the penalty (`candidates`).
2. For each fold, keep the candidate that does best within the other folds: one for tokens, and one for segments
   (`Contestant.offer`). The layer, the pooling and the smoothing are all chosen in this way.
3. Calibrate it within those other folds too, and only then score the fold (`Contestant.finish`).
4. Score a whole reply by the product of its segments' probabilities, and calibrate that.

Arrays have an axis `outer`, for the fold that is held out. Along it, the fold's own rows are scored by probes fitted on
all other folds, and any other row by probes that saw neither that fold nor the row's own. The last entry holds no fold
out, and so gives the detector that is kept.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from einops import rearrange, repeat
from jaxtyping import Bool, Float, Int
from numpy import ndarray

from anchor_lens.detection.token_layout import WORST, Layout, all_right
from anchor_lens.probes.crossfit import CrossFit, auc, validation_logits
from anchor_lens.probes.probe import Probe, ProbeSettings, fit_probes

TOKENS = "tokens"
SEGMENTS = "segments"
ANSWERS = "answers"
LEVELS = (TOKENS, SEGMENTS, ANSWERS)

REAL = 0
SHUFFLED = 1
"""The two columns of labels."""
STRENGTHS = (0.1, 1.0)
"""Multiples of C. On RAGTruth, offering a hundredth too changed no AUC of ours."""
HALF_LIVES = (0, 2, 8)


@dataclass(frozen=True)
class Level:
    """The tokens, the segments or the whole replies, as rows with labels."""

    labels: Bool[ndarray, "row 2"]
    """Whether each row is right, and the same after a shuffle."""
    replies: Int[ndarray, " row"]
    folds: Int[ndarray, " row"]
    is_labelled: Bool[ndarray, " row"]
    """A token between two segments has no label."""
    is_fitted: Bool[ndarray, " row"]
    """Probes are fitted on only a sample of the tokens."""

    def validation_rows(self, outer: int) -> Bool[ndarray, " row"]:
        return np.asarray(self.is_labelled & (self.folds != outer))


@dataclass(frozen=True)
class Design:
    """What was chosen for one level."""

    view: int
    """Which of the layers is read."""
    strength: float
    pooling: str | None = None
    """How a segment's score comes from its tokens'."""
    half_life: int = 0
    """How a token's score is smoothed."""


@dataclass(frozen=True)
class Candidate:
    level: str
    column: int
    """Which labels it was fitted to."""
    design: Design
    logits: Float[ndarray, "row outer"]
    probe: Probe
    """The mean of the folds' probes."""


def candidates(
    view: int,
    tokens: Float[ndarray, "token feature"],
    pooled: Mapping[str, ndarray],
    layout: Layout,
    levels: Mapping[str, Level],
    settings: ProbeSettings,
    n_columns: int,
) -> Iterator[Candidate]:
    """Yield every way to score by one view. `pooled` has the segments' features, by the name of their pooling."""
    for column, strength, logits, probe in _nested_fits(tokens, levels[TOKENS], settings, n_columns):
        for half_life in HALF_LIVES:
            design = Design(view, strength, half_life=half_life)
            yield Candidate(TOKENS, column, design, layout.smoothed(logits, half_life), probe)
        yield Candidate(SEGMENTS, column, Design(view, strength, WORST), layout.pooled(logits, WORST), probe)
    for pooling, features in pooled.items():
        for column, strength, logits, probe in _nested_fits(features, levels[SEGMENTS], settings, n_columns):
            yield Candidate(SEGMENTS, column, Design(view, strength, pooling), logits, probe)


def _nested_fits(
    features: Float[ndarray, "row feature"], level: Level, settings: ProbeSettings, n_columns: int
) -> Iterator[tuple[int, float, Float[ndarray, "row outer"], Probe]]:
    """Fit all strengths and columns of labels together, and yield each one's log-odds and probe."""
    labels = repeat(level.labels[:, :n_columns], "row column -> row (column strength)", strength=len(STRENGTHS))
    strengths = np.tile(STRENGTHS, n_columns)

    def fit(rows: Bool[ndarray, " row"]) -> list[Probe]:
        return fit_probes(features[rows & level.is_fitted], labels[rows & level.is_fitted], settings, strengths)

    cross_fit = CrossFit([fit(level.folds != fold) for fold in range(settings.folds)], level.folds)
    held_out = cross_fit.logits(features)
    validation = validation_logits(features, level.folds, fit)
    by_outer = np.concatenate([np.where(np.isnan(validation), held_out, validation), held_out[None]])
    for index, logits in enumerate(rearrange(by_outer, "outer row fit -> fit row outer")):
        probe = Probe.mean([of_fold[index] for of_fold in cross_fit.probes])
        yield index // len(STRENGTHS), float(strengths[index]), logits, probe


@dataclass(frozen=True)
class Outcome:
    """What one method gives at one level."""

    held_out: Float[ndarray, " row"]
    """Calibrated log-odds, for which nothing was fitted or chosen on the row's own fold."""
    calibration: Probe
    """That of the detector that is kept."""
    by_outer: Float[ndarray, "row outer"]
    """The calibrated log-odds along the axis `outer`."""


class Contestant:
    """One method, with the best candidates that it has been offered."""

    def __init__(self, levels: Mapping[str, Level], column: int = REAL) -> None:
        self.column = column
        self.best: dict[str, dict[int, Candidate]] = {TOKENS: {}, SEGMENTS: {}}
        """By level and outer fold."""
        self._levels = levels
        self._best_auc: dict[tuple[str, int], float] = {}

    def offer(self, candidate: Candidate) -> None:
        if candidate.column != self.column:
            return
        level = self._levels[candidate.level]
        for outer, logits in enumerate(candidate.logits.T):
            rows = level.validation_rows(outer)
            score = np.nan_to_num(auc(logits[rows, None], level.labels[rows, self.column, None], level.folds[rows])[0])
            if score > self._best_auc.get((candidate.level, outer), -1):
                self._best_auc[candidate.level, outer] = float(score)
                self.best[candidate.level][outer] = candidate

    def finish(self, layout: Layout) -> dict[str, Outcome]:
        outcomes = {}
        for name, best in self.best.items():
            logits = np.column_stack([candidate.logits[:, outer] for outer, candidate in best.items()])
            outcomes[name] = self._calibrated(logits, self._levels[name])
        of_segments = outcomes[SEGMENTS].by_outer.T
        of_replies = np.column_stack([list(map(all_right, layout.by_reply(logits))) for logits in of_segments])
        return outcomes | {ANSWERS: self._calibrated(of_replies, self._levels[ANSWERS])}

    def _calibrated(self, logits: Float[ndarray, "row outer"], level: Level) -> Outcome:
        by_outer = np.empty_like(logits)
        for outer in range(logits.shape[1]):
            rows = level.validation_rows(outer)
            calibration = Probe.fit(logits[rows, outer, None], level.labels[rows, self.column])
            by_outer[:, outer] = calibration(logits[:, outer, None])
        return Outcome(by_outer[np.arange(len(logits)), level.folds], calibration, by_outer)
