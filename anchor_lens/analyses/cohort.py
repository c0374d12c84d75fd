"""The examples that an analysis compares, and what is known of each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy import ndarray
from scipy.special import expit

from anchor_lens.data.answers import Answer, Answers
from anchor_lens.data.grades import Grade
from anchor_lens.data.questions import Question
from anchor_lens.probes.folds import related_groups
from anchor_lens.results.tables import A_ANCHORED, Q_ANCHORED
from anchor_lens.stats.bootstrap import Bootstrap


class Graded:
    """Answers graded right or wrong, and what statistics need to know of them."""

    answers: Answers
    seed: int

    @cached_property
    def correct(self) -> Bool[ndarray, " row"]:
        return correctness(self.answers)

    @cached_property
    def groups(self) -> Int[ndarray, " row"]:
        return related_groups([answer.question for answer in self.answers])

    @cached_property
    def relations(self) -> Int[ndarray, " row"]:
        return relation_numbers([answer.question for answer in self.answers])

    @cached_property
    def log_popularity(self) -> Float[ndarray, " row"]:
        """Base 10, NaN where unknown. Popularity below 1 counts as 1."""
        popularity = np.array([answer.question.popularity for answer in self.answers], dtype=float)
        return np.asarray(np.log10(np.maximum(popularity, 1)))

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.groups, self.seed)


@dataclass(frozen=True)
class Cohort(Graded):
    """Graded answers with the probes' log-odds of "correct" before and after the knockout."""

    answers: Answers
    layers: tuple[int, ...]
    clean: Float[ndarray, "row layer"]
    knocked_out: Float[ndarray, "row layer"]
    seed: int

    @cached_property
    def q_anchored(self) -> Bool[ndarray, "row layer"]:
        return np.asarray(flips(self.clean, self.knocked_out) == 1)

    def at_layer(self, layer: int) -> "Cohort":
        """The same examples as one layer's probe sees them."""
        column = [self.layers.index(layer)]
        return replace(self, layers=(layer,), clean=self.clean[:, column], knocked_out=self.knocked_out[:, column])


def relation_numbers(questions: Sequence[Question]) -> Int[ndarray, " row"]:
    return np.unique([question.relation or "" for question in questions], return_inverse=True)[1]


def correctness(answers: Sequence[Answer]) -> Bool[ndarray, " row"]:
    return np.array([answer.grade is Grade.CORRECT for answer in answers], dtype=bool)


def flips(clean: Float[ndarray, "*#shape"], after: Float[ndarray, "*#shape"]) -> Float[ndarray, "*shape"]:
    """1 where the probe's verdict changes, 0 where it holds, NaN where there is no measurement."""
    return np.where(np.isnan(after), np.nan, (clean > 0) != (after > 0))


def delta_p(clean: Float[ndarray, "*#shape"], after: Float[ndarray, "*#shape"]) -> Float[ndarray, "*shape"]:
    """The change, in points, in the probability of the class that the clean probe predicted."""
    return np.asarray(100 * np.where(clean > 0, 1, -1) * (expit(after) - expit(clean)))


def by_pathway(q_anchored: Bool[ndarray, "*shape"]) -> dict[str, Bool[ndarray, "*shape"]]:
    return {Q_ANCHORED: q_anchored, A_ANCHORED: ~q_anchored}
