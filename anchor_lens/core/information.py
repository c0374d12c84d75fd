"""The fourth claim: probes that are refitted after the knockout know less of truth than those after a random cut."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from numpy import ndarray
from scipy.special import ndtr, ndtri

from anchor_lens.core.cohort import Cohort, curve
from anchor_lens.data.answers import Answer
from anchor_lens.data.extraction.words import fold
from anchor_lens.probes.crossfit import MIN_CLASS, cross_fit, out_of_fold
from anchor_lens.probes.probe import ProbeSettings
from anchor_lens.stats.bootstrap import MIN_GROUP, Bootstrap, estimate

SERIES = ("clean", "random", "knockout", "letter_random", "letter_knockout")
_CROSS_FITTING = np.sqrt(2)
"""Each pair of rows meets twice, once in either's training set. That can double the variance that resampling sees."""


def first_letters(answers: Sequence[Answer]) -> Bool[ndarray, " row"]:
    """The control's label: whether the exact answer comes early in the alphabet, split as evenly as may be."""

    def letter(answer: Answer) -> str:
        exact = "".join(answer.tokens[at] for at in answer.spans["exact_answer"]) if answer.tokens else ""
        return next(filter(str.isalnum, fold(exact or answer.text)), "")

    ranks = np.unique([letter(answer) for answer in answers], return_inverse=True)[1]
    return np.asarray(ranks <= np.abs(np.bincount(ranks).cumsum() - len(ranks) / 2).argmin())


def refit(
    clean: Float[ndarray, "row feature"],
    knocked_out: ndarray,
    under_control: ndarray,
    labels: Bool[ndarray, "row 2"],
    folds: Int[ndarray, " row"],
    settings: ProbeSettings,
    clean_logits: Float[ndarray, " row"],
) -> Float[ndarray, "series row"]:
    """Held-out log-odds for each of `SERIES`. All are fitted on the rows with a random cut, and NaN elsewhere."""
    rows = ~np.isnan(under_control[:, 0])
    logits = np.full((len(SERIES), len(folds)), np.nan)
    if _is_testable(labels[rows, 0]) and len(set(folds[rows])) > 1:
        for features, series in ((under_control[rows], [1, 3]), (knocked_out[rows], [2, 4])):
            logits[np.ix_(series, rows)] = cross_fit(features, labels[rows], folds[rows], settings).logits(features).T
        logits[0, rows] = (
            clean_logits if rows.all() else out_of_fold(clean[rows], labels[rows, 0], folds[rows], settings)
        )
    return logits


def _is_testable(labels: ndarray) -> bool:
    return len(labels) >= MIN_GROUP and MIN_CLASS <= int(labels.sum()) <= len(labels) - MIN_CLASS


@dataclass(frozen=True)
class Information:
    """The refitted probes' AUCs: first in the sample itself, and then in each resample."""

    layers: Sequence[int]
    aucs: Float[ndarray, "series resample layer"]
    surface: Float[ndarray, "resample 1"]
    count: int

    @classmethod
    def of(cls, cohort: Cohort, logits: ndarray, surface: ndarray, folds: ndarray) -> "Information | None":
        """None where too few rows have a random cut.

        Only answers of one fold are compared, since the folds' intercepts would pull a weak probe below chance. The
        letter is also judged within each grade, so that truth cannot help it.
        """
        rows = ~np.isnan(logits[0, :, 0])
        if not rows.any():
            return None
        bootstrap = Bootstrap(cohort.groups[rows], cohort.seed)
        correct = cohort.correct[rows]
        letters = first_letters(cohort.answers)[rows]
        folds = folds[rows]
        aucs = [bootstrap.resampled_auc(own[rows], correct, folds) for own in logits[:3]]
        aucs += [bootstrap.resampled_auc(own[rows], letters, 2 * folds + correct) for own in logits[3:]]
        plain = out_of_fold(surface[rows], correct, folds)[:, None]
        if np.isnan(aucs[0][0]).any():  # no fold holds both grades
            return None
        return cls(cohort.layers, np.stack(aucs), bootstrap.resampled_auc(plain, correct, folds), int(rows.sum()))

    def curves(self) -> Iterator[pd.DataFrame]:
        for series, own in (*zip(SERIES, self.aucs, strict=True), ("surface", self.surface)):
            yield curve("information", series, self.layers, estimate(own, np.full(own.shape[1], self.count)))

    def losses(self) -> Float[ndarray, "2 layer"]:
        """What the knockout takes from the AUC beyond the random cut: for truth, and for the first letter."""
        return np.asarray(self.aucs[[1, 3], 0] - self.aucs[[2, 4], 0])

    def evidence(self) -> tuple[float, float, float]:
        """The loss over all layers that general blurring does not explain, in AUC, with its standard error and p-value.

        Blurring shrinks every label's separation, the probit of its AUC, by one factor. The first letter shows that
        factor, if it can be read at all. And there must be something to lose: an AUC above chance after the random cut.
        """
        _, random, knockout, letter_random, letter_knockout = ndtri(self.aucs.mean(axis=2).clip(1e-3, 1 - 1e-3))
        readable = np.nan_to_num(letter_random[0]) > 3 * np.nan_to_num(letter_random).std()
        blur = np.nan_to_num(letter_knockout / np.maximum(letter_random, 1e-6), nan=1).clip(0, 1) if readable else 1
        both = np.stack([ndtr(blur * random) - ndtr(knockout), random])
        errors = _CROSS_FITTING * np.nanstd(both[:, 1:], axis=1) + 1e-12
        return float(both[0, 0]), float(errors[0]), float(ndtr(-both[:, 0] / errors).max())
