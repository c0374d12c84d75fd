"""The examples that an analysis compares, their split into pathways, and the table rows made from them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from numpy import ndarray
from scipy.special import expit

from anchor_lens.data.answer import Answer, Segment, reply_id_of
from anchor_lens.data.answers import Answers
from anchor_lens.data.grading import Grade
from anchor_lens.data.questions import Question
from anchor_lens.probes.crossfit import flipped
from anchor_lens.probes.folds import related_groups
from anchor_lens.results.tables import A_ANCHORED, EVERYONE, Q_ANCHORED
from anchor_lens.stats.bootstrap import Bootstrap, Estimate
from anchor_lens.stats.significance import adjusted_gap, covariates, sign_flip_pvalues
from anchor_lens.thresholds import MIN_GROUP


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
        """The base-10 logarithm of each subject's popularity, or NaN if unknown. A popularity below 1 counts as 1."""
        popularity = np.array([answer.question.popularity for answer in self.answers], dtype=float)
        return np.asarray(np.log10(np.maximum(popularity, 1)))

    @cached_property
    def positions(self) -> Int[ndarray, " row"] | None:
        """Each segment's position in its reply, where a whole answer counts as the first. None if all are whole."""
        if not any(isinstance(answer, Segment) for answer in self.answers):
            return None
        return np.array([answer.position if isinstance(answer, Segment) else 1 for answer in self.answers])

    @cached_property
    def replies(self) -> Int[ndarray, " row"]:
        return np.unique([reply_id_of(answer) for answer in self.answers], return_inverse=True)[1]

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
        """Return the cohort with only one layer's log-odds."""
        column = [self.layers.index(layer)]
        return replace(self, layers=(layer,), clean=self.clean[:, column], knocked_out=self.knocked_out[:, column])


def relation_numbers(questions: Sequence[Question]) -> Int[ndarray, " row"]:
    return np.unique([question.relation or "" for question in questions], return_inverse=True)[1]


def correctness(answers: Sequence[Answer]) -> Bool[ndarray, " row"]:
    return np.array([answer.grade is Grade.CORRECT for answer in answers], dtype=bool)


def has_key(answer: Answer) -> bool:
    """Whether there is anything to grade the answer by."""
    is_given = bool(answer.question.gold) or answer.question._verdict is not None
    return is_given or answer.grade in (Grade.CORRECT, Grade.INCORRECT)


def flips(clean: Float[ndarray, "*#shape"], after: Float[ndarray, "*#shape"]) -> Float[ndarray, "*shape"]:
    """1 where the probe's verdict changes, 0 where it holds, NaN where there is no measurement."""
    return np.where(np.isnan(after), np.nan, flipped(clean, after))


def delta_p(clean: Float[ndarray, "*#shape"], after: Float[ndarray, "*#shape"]) -> Float[ndarray, "*shape"]:
    """The change, in points, in the probability of the class that the clean probe predicted."""
    return np.asarray(100 * np.where(clean > 0, 1, -1) * (expit(after) - expit(clean)))


def by_pathway(q_anchored: Bool[ndarray, "*shape"]) -> dict[str, Bool[ndarray, "*shape"]]:
    return {Q_ANCHORED: q_anchored, A_ANCHORED: ~q_anchored}


def curve(
    measure: str,
    series: str,
    layers: Sequence[int],
    estimate: Estimate,
    pathway: str = EVERYONE,
    **further: object,
) -> pd.DataFrame:
    """Make the rows of `curves` for one line of a figure. An estimate with one column holds at every layer."""
    points = {name: np.broadcast_to(values, len(layers)) for name, values in vars(estimate).items()}
    return pd.DataFrame(
        {"measure": measure, "series": series, "pathway": pathway, "layer": list(layers), **points, **further}
    )


def effect_rows(
    cohort: Cohort, condition: str, after: Float[ndarray, "row layer"], **further: ndarray | float
) -> pd.DataFrame:
    """Make a row of `effects` for each example and layer that has log-odds in `after`."""
    rows, columns = np.nonzero(~np.isnan(after))
    before = cohort.clean[rows, columns]
    after = after[rows, columns]
    return pd.DataFrame(
        {
            "id": np.array([answer.id for answer in cohort.answers], dtype=object)[rows],
            "layer": np.array(cohort.layers)[columns],
            "condition": condition,
            "p_clean": expit(before),
            "p": expit(after),
            "logit_clean": before,
            "logit_change": after - before,
            "flipped": flipped(before, after),
            "pathway": np.where(cohort.q_anchored[rows, columns], Q_ANCHORED, A_ANCHORED),
            **{name: np.broadcast_to(values, cohort.clean.shape)[rows, columns] for name, values in further.items()},
        }
    )


def exclusion_rows(scope: str, reasons: Iterable[str] | Mapping[str, int]) -> pd.DataFrame:
    """Make the rows of `exclusions`, from each left-out example's reason or from the count of each reason."""
    counts = [(scope, reason, count) for reason, count in Counter(reasons).most_common() if count]
    return pd.DataFrame(counts, columns=["scope", "reason", "count"])


VERDICTS = {"predicted correct": True, "predicted incorrect": False}


def pathway_gaps(
    cohort: Cohort, outcomes: Mapping[str, ndarray], experiment: str, nuisances: Mapping[str, ndarray] | None = None
) -> pd.DataFrame:
    """Test the gap between Q-Anchored and A-Anchored examples, for outcomes shaped [row] or [row, layer].

    Each outcome and layer gets three rows. The first has the raw gap, among all examples. The pathways also differ in
    their clean verdicts, so the others have the gap within each verdict, adjusted for the probe's confidence and the
    relation. The p-values of those allow for every layer, verdict and outcome in this call. `nuisances` has further
    categories that an outcome is adjusted for, as [row, factor].
    """
    records = []
    tested = []
    contributions = []
    discounts = []
    for measure, outcome in outcomes.items():
        values = np.broadcast_to(outcome.reshape(len(outcome), -1), cohort.clean.shape)
        categories = cohort.relations
        if nuisances and measure in nuisances:
            categories = np.column_stack([categories, nuisances[measure]])
        raw = cohort.bootstrap.difference(values, cohort.q_anchored, ~cohort.q_anchored)
        for column, layer in enumerate(cohort.layers):
            has_value = ~np.isnan(values[:, column])
            if not has_value.any():
                continue
            q_anchored = cohort.q_anchored[:, column]
            record = {"experiment": experiment, "measure": measure, "layer": layer}
            raw_gap = {"gap": raw.value[column], "low": raw.low[column], "high": raw.high[column]}
            records.append({**record, "among": EVERYONE, **raw_gap, **_sizes(q_anchored[has_value])})

            for among, verdict in VERDICTS.items():
                rows = has_value & ((cohort.clean[:, column] > 0) == verdict)
                sizes = _sizes(q_anchored[rows])
                records.append({**record, "among": among, **sizes})
                if min(sizes.values()) < MIN_GROUP:
                    continue
                basis = covariates(cohort.clean[rows, column], categories[rows])
                adjusted = adjusted_gap(values[rows, column], q_anchored[rows], basis, cohort.groups[rows])
                if adjusted:
                    records[-1] |= {"gap": adjusted.value, "low": adjusted.low, "high": adjusted.high}
                    tested.append(len(records) - 1)
                    # The joint test flips the signs of all gaps together, so each needs a term for every example.
                    contributions.append(np.zeros(len(rows)))
                    contributions[-1][rows] = adjusted.contributions
                    discounts.append(adjusted.understatement)

    gaps = pd.DataFrame(records).assign(p_value=np.nan)
    if tested:
        gaps.loc[tested, "p_value"] = sign_flip_pvalues(
            np.column_stack(contributions), cohort.groups, cohort.seed, two_sided=True, discount=np.array(discounts)
        )
    return gaps


def _sizes(q_anchored: ndarray) -> dict[str, int]:
    return {"n_q_anchored": int(q_anchored.sum()), "n_a_anchored": int((~q_anchored).sum())}
