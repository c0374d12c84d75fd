"""Accuracy and the I-don't-know rate by group of questions, and the gaps between groups. No model runs here.

A refusal depends on what the model knows, but also on the question's wording and on the prompt that asked it. So:

1. Each rate is given by popularity, relation and form of question, and by prompt to show the spread between those.
2. Each gap, such as that between wrong and right answers, is given twice: raw, and within strata. A stratum is the
   questions that share a relation, a form and a prompt. What is left there cannot come from any of the three.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from numpy import ndarray

from anchor_lens.core.cohort import correctness, exclusion_rows, has_key
from anchor_lens.data.answer import reply_id_of
from anchor_lens.data.answers import Answers
from anchor_lens.data.extraction.words import QUESTION_WORDS
from anchor_lens.data.grading import UNGRADABLE, Grade
from anchor_lens.data.prompts import prompt_number
from anchor_lens.data.questions import Question
from anchor_lens.probes.folds import related_groups
from anchor_lens.results.refusals import (
    ALIKE,
    EVERY_QUESTION,
    NO_VALUE,
    OBSCURE_LESS_POPULAR,
    PROMPT_GROUPS,
    SCOPE_OF_REFUSALS,
    WRONG_LESS_RIGHT,
)
from anchor_lens.results.settings import MeasureSettings, refusal_pool
from anchor_lens.stats.bootstrap import Bootstrap
from anchor_lens.stats.significance import adjusted_gap, stratum_intercepts
from anchor_lens.thresholds import MIN_GROUP

_MOST_BINS = 5
_MOST_DISTINCT_NUMBERS = 10
"""A column with more distinct numbers than this is cut into bins."""
_EXTREME_RATE = 5


def form_of(question: Question) -> str:
    """Return the question's first question word, such as "Who", or "Other" if it has none."""
    words = re.findall(r"[a-z]+", question.text.lower())
    return next((word.capitalize() for word in words if word in QUESTION_WORDS), "Other")


@dataclass(frozen=True)
class Refusals:
    """Some answers, and what the model said when their questions were asked again."""

    answers: Answers
    outcomes: Float[ndarray, "2 row"]
    """Whether it refused (1 or 0), and the probability of the refusal phrase."""
    settings: MeasureSettings

    @cached_property
    def columns(self) -> pd.DataFrame:
        """A row for each answer, with the columns that the table `answers` gains."""
        questions = [answer.question for answer in self.answers]
        columns: dict[str, Any] = {
            "form": [form_of(question) for question in questions],
            "idk_rate": 100 * self.outcomes[0],
            "idk_probability": 100 * self.outcomes[1],
        }
        n_prompts = 1 if self.settings.refusal_choice else len(refusal_pool(self.settings.refusal_prompt))
        if n_prompts > 1:
            columns[PROMPT_GROUPS] = [1 + prompt_number(question, n_prompts) for question in questions]
        return pd.DataFrame(columns)

    @cached_property
    def _measures(self) -> pd.DataFrame:
        """Each answer's accuracy, refusal and probability of refusing, from 0 to 100. NaN is not counted."""
        is_graded = [answer.grade not in UNGRADABLE and has_key(answer) for answer in self.answers]
        accuracy = np.where(is_graded, 100.0 * correctness(self.answers), np.nan)
        return self.columns[["idk_rate", "idk_probability"]].assign(accuracy=accuracy)

    @cached_property
    def _is_first_of_reply(self) -> Bool[ndarray, " row"]:
        """A question was asked again once, so its refusal counts once in a rate, however many segments it has."""
        return ~pd.Series([reply_id_of(answer) for answer in self.answers], dtype=object).duplicated().to_numpy()

    @cached_property
    def _groups(self) -> Int[ndarray, " row"]:
        return related_groups([answer.question for answer in self.answers])

    @cached_property
    def _about(self) -> pd.DataFrame:
        """What the rates are given by, unless the user names something else."""
        about = pd.DataFrame(
            {
                "popularity": np.array([answer.question.popularity for answer in self.answers], dtype=float),
                "relation": [answer.question.relation for answer in self.answers],
            }
        )
        return about.join(self.columns.filter(["form", PROMPT_GROUPS]))

    @cached_property
    def _strata(self) -> Int[ndarray, " row"]:
        alike = self._about.drop(columns="popularity")
        return alike.groupby(list(alike.columns), dropna=False).ngroup().to_numpy()

    def headline(self) -> dict[str, Any]:
        """Return the columns that the table `overview` gains."""
        grades = np.array([answer.grade.value for answer in self.answers], dtype=str)
        headline: dict[str, Any] = {}
        if self.settings.refusal_choice:
            headline["refusal_prompt"] = self.settings.refusal_choice.name
        for name in ("idk_rate", "idk_probability"):
            headline[name] = self.columns[name][self._is_first_of_reply].mean()
            for grade in (Grade.CORRECT, Grade.INCORRECT):
                headline[f"{name}_{grade}"] = self.columns[name][grades == grade.value].mean()
        return headline

    # 1. Rates

    def rates(self, by: Mapping[str, "pd.Series"] | None = None) -> pd.DataFrame:
        """Return the table `refusals`. `by` has a value for each answer, under the name of each way to group them."""
        if by is None:
            by = {str(name): values for name, values in self._about.items() if values.nunique() > 1}
        by = {**by, **self._about.filter([PROMPT_GROUPS])}  # the spread between prompts is always shown
        records = list(self._rates_of(EVERY_QUESTION, EVERY_QUESTION, np.arange(len(self.answers))))
        for name, values in by.items():
            for group, rows, middle in groups_of(values):
                records += [record | {"median": middle} for record in self._rates_of(name, group, rows)]
        return pd.DataFrame(records)

    def _rates_of(self, by: str, group: str, rows: Int[ndarray, " member"]) -> Iterator[dict[str, Any]]:
        bootstrap = Bootstrap(self._groups[rows], self.settings.seed) if len(rows) >= MIN_GROUP else None
        for measure, all_values in self._measures.items():
            counted = all_values if measure == "accuracy" else all_values.where(self._is_first_of_reply)
            values = counted.to_numpy()[rows, None]
            record = {"by": by, "group": group, "measure": measure, "value": np.nan, "low": np.nan, "high": np.nan}
            if bootstrap:
                estimate = bootstrap.mean(values) if measure == "idk_probability" else bootstrap.rate(values)
                record |= {"value": estimate.value[0], "low": estimate.low[0], "high": estimate.high[0]}
            yield record | {"n": int((~np.isnan(values)).sum())}

    # 2. Gaps

    def gaps(self) -> pd.DataFrame:
        """Return the table `refusal_gaps`."""
        grades = pd.Series([answer.grade.value for answer in self.answers], dtype=object)
        is_wrong = grades.map({Grade.INCORRECT.value: 1.0, Grade.CORRECT.value: 0.0}).to_numpy(dtype=float)
        popularity = self._about["popularity"]
        # Relations differ in how well known their subjects are, so within them each has its own median.
        own_median = popularity.groupby(self._about["relation"].fillna("")).transform("median")
        everyone = np.zeros(len(self.answers), dtype=int)
        comparisons = [
            (WRONG_LESS_RIGHT, EVERY_QUESTION, is_wrong, everyone),
            (WRONG_LESS_RIGHT, ALIKE, is_wrong, self._strata),
            (OBSCURE_LESS_POPULAR, EVERY_QUESTION, _is_below(popularity, popularity.median()), everyone),
            (OBSCURE_LESS_POPULAR, ALIKE, _is_below(popularity, own_median), self._strata),
        ]
        records = []
        for between, within, is_first, strata in comparisons:
            for measure, values in self._measures.items():
                rows = ~np.isnan(is_first) & values.notna().to_numpy()
                if rows.any() and (between, measure) != (WRONG_LESS_RIGHT, "accuracy"):
                    gap = self._gap(values.to_numpy(), is_first == 1, strata, rows)
                    records.append({"between": between, "within": within, "measure": measure, **gap})
        return pd.DataFrame(records)

    def _gap(
        self,
        values: Float[ndarray, " row"],
        is_first: Bool[ndarray, " row"],
        strata: Int[ndarray, " row"],
        rows: Bool[ndarray, " row"],
    ) -> dict[str, Any]:
        """Estimate the first side's mean less the second's. Only a stratum that has both sides tells anything."""
        rows = rows & np.isin(strata, strata[rows & is_first]) & np.isin(strata, strata[rows & ~is_first])
        sizes = {"n_first": int((rows & is_first).sum()), "n_second": int((rows & ~is_first).sum())}
        gap = None
        if min(sizes.values()) >= MIN_GROUP:
            gap = adjusted_gap(values[rows], is_first[rows], stratum_intercepts(strata[rows]), self._groups[rows])
        if gap is None:
            return {"gap": np.nan, "low": np.nan, "high": np.nan, **sizes}
        return {"gap": gap.value, "low": gap.low, "high": gap.high, **sizes}

    # What a reader must be told

    def exclusions(self) -> pd.DataFrame:
        choice = self.settings.refusal_choice
        reasons = Counter[str]()
        for answer, (refused, probability) in zip(self.answers, self.outcomes.T, strict=True):
            if choice and answer.question.id in choice.set_aside:
                reasons["set aside to choose the prompt"] += 1
            elif np.isnan(probability):
                reasons["not asked again, as when the refusal prompt makes a question too long"] += 1
            elif np.isnan(refused):
                reasons["no reply under the refusal prompt"] += 1
        return exclusion_rows(SCOPE_OF_REFUSALS, reasons)

    def cautions(self) -> list[str]:
        rate = self.columns["idk_rate"].mean()
        if pd.isna(rate) or _EXTREME_RATE < rate < 100 - _EXTREME_RATE:
            return []
        return [
            f'The model says "I don\'t know" to {rate:.0f}% of questions, which tells little; '
            "read idk_probability instead, or change the refusal prompt."
        ]

    def nuisances(self, ids: Sequence[str]) -> Int[ndarray, "chosen factor"]:
        """Number each chosen answer's form of question and its prompt, for a gap in refusals to be adjusted for."""
        factors = self.of(ids).filter(["form", PROMPT_GROUPS])
        return np.column_stack([pd.factorize(values)[0] for _, values in factors.items()])

    def of(self, ids: Sequence[str]) -> pd.DataFrame:
        """Return the rows of `columns` for some of the answers."""
        return self.columns.set_axis([answer.id for answer in self.answers]).loc[list(ids)]


def _is_below(values: "pd.Series", threshold: Any) -> Float[ndarray, " row"]:
    """Return 1 for the lower half and 0 for the upper half, which takes any ties. An unknown value gives NaN."""
    return np.where(values.isna(), np.nan, values < threshold)


def groups_of(
    values: "pd.Series", fewest_in_a_bin: int = 2 * MIN_GROUP
) -> Iterator[tuple[str, Int[ndarray, " member"], float]]:
    """Yield each group's name and rows. Many distinct numbers are cut into bins, each of which also has its median."""
    known = values.dropna()
    is_numeric = pd.api.types.is_numeric_dtype(known) and not pd.api.types.is_bool_dtype(known)
    if is_numeric and known.nunique() > _MOST_DISTINCT_NUMBERS:
        n_bins = min(_MOST_BINS, max(1, len(known) // fewest_in_a_bin))
        for _, members in known.groupby((known.rank() - 1) * n_bins // len(known)):  # equal numbers share a rank
            name = f"{_number(float(members.min()))} to {_number(float(members.max()))}"
            yield name, members.index.to_numpy(), float(members.median())
    else:
        for value, members in known.groupby(known if is_numeric else known.astype(str)):
            yield _number(float(str(value))) if is_numeric else str(value), members.index.to_numpy(), np.nan
    if len(known) < len(values):
        yield NO_VALUE, np.flatnonzero(values.isna()), np.nan


def _number(value: float) -> str:
    """Write a number in full. Thousands are set off from five digits on, so that a year stays a year."""
    return f"{value:,.0f}" if abs(value) >= 10_000 else f"{value:g}"
