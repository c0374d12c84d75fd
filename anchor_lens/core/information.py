"""The fourth claim: the knockout removes information about truth, and does not only blur the activations.

1. Give each answer a control label that is not about truth: whether it comes early in the alphabet (`first_letters`).
2. At each layer, fit new probes for both labels after the knockout, and after a random knockout (`refit`).
3. Compute the probes' held-out AUCs, in the sample and in each bootstrap resample (`Information.of`).
4. Measure by what factor the knockout shrinks the control label's separation, which is the probit of its AUC. Test
   whether truth's separation shrinks by more than that (`Information.evidence`).

For example, the letter's AUC falls from 0.84 to 0.69, so its separation halves from 1.0 to 0.5. Blurring alone would
then take truth's AUC from 0.90 to 0.74. If truth's AUC falls to 0.65, the loss that counts is 0.09.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from numpy import ndarray
from scipy.special import ndtr, ndtri

from anchor_lens.core.cohort import Cohort, curve
from anchor_lens.data.answer import Answer
from anchor_lens.data.extraction.words import fold
from anchor_lens.probes.crossfit import MIN_CLASS, cross_fit, out_of_fold
from anchor_lens.probes.probe import ProbeSettings
from anchor_lens.stats.bootstrap import Bootstrap, estimate
from anchor_lens.thresholds import MIN_GROUP

SERIES = ("clean", "random", "knockout", "letter_random", "letter_knockout")
"""The refitted probes. The first three predict truth, and the last two predict the first letter."""
_CLEAN, _RANDOM, _KNOCKOUT, _LETTER_RANDOM, _LETTER_KNOCKOUT = range(len(SERIES))
_CROSS_FITTING_FACTOR = np.sqrt(2)
"""Widens the standard error. Of two rows in different folds, each helps to fit the probe that scores the other, which
can double the variance that resampling sees."""


def first_letters(answers: Sequence[Answer]) -> Bool[ndarray, " row"]:
    """Return the control label: whether the exact answer comes early in the alphabet, split as evenly as possible."""

    def first_letter(answer: Answer) -> str:
        exact = "".join(answer.tokens[at] for at in answer.spans["exact_answer"]) if answer.tokens else ""
        return next(filter(str.isalnum, fold(exact or answer.text)), "")

    _, ranks = np.unique([first_letter(answer) for answer in answers], return_inverse=True)
    answers_up_to_rank = np.bincount(ranks).cumsum()
    middle_rank = np.abs(answers_up_to_rank - len(ranks) / 2).argmin()
    return np.asarray(ranks <= middle_rank)


def refit(
    clean: Float[ndarray, "row feature"],
    knocked_out: Float[ndarray, "row feature"],
    randomly_cut: Float[ndarray, "row feature"],
    labels: Bool[ndarray, "row 2"],
    folds: Int[ndarray, " row"],
    settings: ProbeSettings,
    clean_logits: Float[ndarray, " row"],
) -> Float[ndarray, "series row"]:
    """Return one layer's held-out log-odds for each of `SERIES`.

    The columns of `labels` are truth and the first letter. Every probe is fitted on the rows that have a random
    knockout. The other rows are NaN, and so are all rows if too few have one.
    """
    rows = ~np.isnan(randomly_cut[:, 0])
    correct = labels[rows, 0]
    logits = np.full((len(SERIES), len(folds)), np.nan)
    if not _is_testable(correct) or len(set(folds[rows])) < 2:
        return logits

    for features, series in (
        (randomly_cut[rows], [_RANDOM, _LETTER_RANDOM]),
        (knocked_out[rows], [_KNOCKOUT, _LETTER_KNOCKOUT]),
    ):
        probes = cross_fit(features, labels[rows], folds[rows], settings)
        logits[np.ix_(series, rows)] = probes.logits(features).T
    if rows.all():  # the analysis has already fitted the clean probes on these rows
        logits[_CLEAN, rows] = clean_logits
    else:
        logits[_CLEAN, rows] = out_of_fold(clean[rows], correct, folds[rows], settings)
    return logits


def _is_testable(labels: ndarray) -> bool:
    """Return whether there are enough rows, and enough of each class, to fit a probe."""
    return len(labels) >= MIN_GROUP and MIN_CLASS <= int(labels.sum()) <= len(labels) - MIN_CLASS


@dataclass(frozen=True)
class Information:
    """The refitted probes' AUCs: first in the sample itself, and then in each resample."""

    layers: Sequence[int]
    aucs: Float[ndarray, "series resample layer"]
    surface: Float[ndarray, "resample 1"]
    """The AUC of a baseline that sees only the relation, the popularity and the lengths."""
    count: int
    """The number of rows behind the AUCs."""

    @classmethod
    def of(cls, cohort: Cohort, logits: ndarray, surface: ndarray, folds: ndarray) -> "Information | None":
        """Compute the AUCs from `refit`'s log-odds, shaped [series, row, layer]. Return None if it fitted no probes.

        Only answers of one fold are compared, since the folds' intercepts would pull a weak probe below chance. For the
        letter, the answers must also be both right or both wrong, so that truth cannot help to predict it.
        """
        rows = ~np.isnan(logits[_CLEAN, :, 0])
        if not rows.any():
            return None
        bootstrap = Bootstrap(cohort.groups[rows], cohort.seed)
        correct = cohort.correct[rows]
        letters = first_letters(cohort.answers)[rows]
        folds = folds[rows]
        fold_and_grade = 2 * folds + correct

        aucs = []
        for series in (_CLEAN, _RANDOM, _KNOCKOUT):
            aucs.append(bootstrap.resampled_auc(logits[series][rows], correct, folds))
        for series in (_LETTER_RANDOM, _LETTER_KNOCKOUT):
            aucs.append(bootstrap.resampled_auc(logits[series][rows], letters, fold_and_grade))
        surface_logits = out_of_fold(surface[rows], correct, folds)[:, None]
        if np.isnan(aucs[_CLEAN][0]).any():  # no fold holds both a right and a wrong answer
            return None
        surface_aucs = bootstrap.resampled_auc(surface_logits, correct, folds)
        return cls(cohort.layers, np.stack(aucs), surface_aucs, int(rows.sum()))

    def curves(self) -> Iterator[pd.DataFrame]:
        aucs_by_series = dict(zip(SERIES, self.aucs, strict=True)) | {"surface": self.surface}
        for series, aucs in aucs_by_series.items():
            n_rows = np.full(aucs.shape[1], self.count)
            yield curve("information", series, self.layers, estimate(aucs, n_rows))

    def losses(self) -> Float[ndarray, "2 layer"]:
        """Return the AUC after the random knockout minus the AUC after the knockout: for truth, and for the letter."""
        return self.resampled_losses()[:, 0]

    def resampled_losses(self) -> Float[ndarray, "2 resample layer"]:
        return np.asarray(self.aucs[[_RANDOM, _LETTER_RANDOM]] - self.aucs[[_KNOCKOUT, _LETTER_KNOCKOUT]])

    def evidence(self) -> tuple[float, float, float]:
        """Return truth's loss of AUC that blurring does not explain, with its standard error and p-value.

        The AUCs are first averaged over the layers. Blurring shrinks every label's separation by one factor, and the
        first letter shows that factor.
        """
        # Each separation has a value for the sample itself, and then one for each resample. Clipping keeps them finite.
        separations = ndtri(self.aucs.mean(axis=2).clip(1e-3, 1 - 1e-3))
        _, truth_random, truth_knockout, letter_random, letter_knockout = separations

        # A letter that no probe can predict says nothing about blurring, so none is assumed.
        is_letter_predictable = np.nan_to_num(letter_random[0]) > 3 * np.nan_to_num(letter_random).std()
        blur_factor: ndarray | int = 1
        if is_letter_predictable:
            blur_factor = np.nan_to_num(letter_knockout / np.maximum(letter_random, 1e-6), nan=1).clip(0, 1)
        unexplained_loss = ndtr(blur_factor * truth_random) - ndtr(truth_knockout)

        # Two statistics must be above 0: the loss, and truth's separation after the random knockout, since there must
        # be something to lose. The larger of their p-values counts.
        statistics = np.stack([unexplained_loss, truth_random])
        errors = _CROSS_FITTING_FACTOR * np.nanstd(statistics[:, 1:], axis=1) + 1e-12
        p_values = ndtr(-statistics[:, 0] / errors)
        return float(unexplained_loss[0]), float(errors[0]), float(p_values.max())
