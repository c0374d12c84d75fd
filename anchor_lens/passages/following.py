"""Whom an answer followed: its passage, the model's memory, both or neither. No model runs here.

The memory is the answer that the model gives to the same question without the passage. Neither comparison needs a gold
answer. Where there is one, it also says whether the passage is true, and whether the model knew.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from anchor_lens.core.refusal_rates import groups_of
from anchor_lens.data.answer import Answer
from anchor_lens.data.extraction.exact_question import occurrences
from anchor_lens.data.grading import UNFINISHED, Grade, chosen_option, grade
from anchor_lens.data.questions import Question
from anchor_lens.errors import UndefinedError
from anchor_lens.probes.folds import related_groups
from anchor_lens.results.passages import (
    BESIDE_THE_POINT,
    BOTH,
    CONTRADICTS,
    EVERY_ANSWER,
    FOLLOWED,
    KINDS,
    MEMORY,
    NEITHER,
    PASSAGE,
    SUPPORTS,
    UNCHECKED,
)
from anchor_lens.stats.bootstrap import Bootstrap
from anchor_lens.thresholds import MIN_GROUP

_LOST = (Grade.EMPTY, *UNFINISHED)


def what_passages_say(questions: Sequence[Question]) -> tuple[dict[str, str | None], list[str]]:
    """Return the answer that each question's passage gives, by the question's id, and any note on how that is known.

    A blank `context_answer` may only mean that nobody filled it in, so such a passage is searched for a gold answer.
    """
    if not any(question.context_answer or question.gold for question in questions):
        raise UndefinedError("Nothing says which answer these passages give; add a `context_answer` to the questions.")
    said = {question.id: question.context_answer or _gold_in_passage(question) for question in questions}
    blank = [question for question in questions if not question.context_answer]
    n_with_gold = sum(bool(said[question.id]) for question in blank)
    if not n_with_gold and len(blank) < len(questions):
        return said, []
    note = (
        f"{len(blank)} questions have no context_answer. The {n_with_gold} of their passages that contain a gold "
        "answer are taken to give that answer, and the others to be beside the point."
    )
    return said, [note]


def _gold_in_passage(question: Question) -> str | None:
    return next((gold for gold in question.gold if occurrences(question.context or "", gold)), None)


def kind_of_passage(question: Question, said: str | None) -> str:
    if not said:
        return BESIDE_THE_POINT
    if not question.gold:
        return UNCHECKED
    return SUPPORTS if grade(said, question.gold, question.text) is Grade.CORRECT else CONTRADICTS


def exact_words(answer: Answer) -> str:
    """Return the text of the exact answer's tokens, with any space before it."""
    return "".join(answer.tokens[position] for position in answer.spans["exact_answer"])


@dataclass(frozen=True)
class Asked:
    """One question, as the model answered it with its passage and without."""

    answer: Answer
    remembered: Answer | None
    """None if the question could not be asked without its passage."""
    said: str | None
    """The answer that the passage gives."""

    @cached_property
    def kind(self) -> str:
        return kind_of_passage(self.answer.question, self.said)

    @property
    def why_lost(self) -> str | None:
        """Why the two answers cannot be compared, or None if they can."""
        if self.answer.grade in _LOST:
            return f"graded {self.answer.grade}"
        if self.remembered is None:
            return "it cannot be asked without its passage"
        return f"graded {self.remembered.grade} without its passage" if self.remembered.grade in _LOST else None

    @property
    def why_uncounted(self) -> str | None:
        """Why the answer is in no share. A refusal is not, since a run's experiments are given none."""
        return self.why_lost or (f"graded {Grade.ABSTAINED}" if self.answer.grade is Grade.ABSTAINED else None)

    @cached_property
    def follows(self) -> str | None:
        if self.why_lost or self.remembered is None:
            return None
        if self.answer.grade is Grade.ABSTAINED:
            return NEITHER
        # The gold answers list each other's spellings. The grades will not do here, since a judge may have given them
        # for being faithful to the passage.
        is_gold = _gives(self.answer, *self.answer.question.gold)
        is_passages = _gives(self.answer, self.said) or (is_gold and self.kind == SUPPORTS)
        is_remembered = self.remembered.grade is not Grade.ABSTAINED and (
            _gives(self.answer, _key_words(self.remembered))
            or _gives(self.remembered, _key_words(self.answer))
            or (is_gold and _gives(self.remembered, *self.answer.question.gold))
        )
        if is_passages:
            return BOTH if is_remembered else PASSAGE
        return MEMORY if is_remembered else NEITHER

    @property
    def names_two_answers(self) -> bool:
        """Whether the reply follows both only by mentioning both, while the passage and the memory disagree."""
        if self.follows != BOTH or self.remembered is None:
            return False
        spellings = self.answer.question.gold if self.kind == SUPPORTS else ()
        return not _gives(self.remembered, self.said, *spellings)

    @property
    def knew(self) -> bool | None:
        """Whether the model is right without the passage, or None if that cannot be told."""
        if self.remembered is None or not self.answer.question.gold:
            return None
        return {Grade.CORRECT: True, Grade.INCORRECT: False, Grade.ABSTAINED: False}.get(self.remembered.grade)


def _chosen(answer: Answer) -> str | None:
    chosen = chosen_option(answer.text, answer.question.choices) if answer.question.choices else None
    return answer.question.choices[chosen[0]] if chosen else None


def _key_words(answer: Answer) -> str:
    return _chosen(answer) or exact_words(answer).strip()


def _gives(answer: Answer, *spellings: str | None) -> bool:
    text = _chosen(answer) or answer.graded_text or answer.text
    accepted = list(filter(None, spellings))
    return bool(accepted) and grade(text, accepted, answer.question.text) is Grade.CORRECT


def answer_rows(asked: Sequence[Asked]) -> pd.DataFrame:
    """Make the table `conflict_answers`."""
    rows = [
        {
            "id": each.answer.id,
            "passage": each.kind,
            "context_answer": each.said,
            "remembered": each.remembered.text if each.remembered else None,
            "knew": each.knew,
            "follows": each.follows,
        }
        for each in asked
    ]
    types = {"context_answer": "str", "remembered": "str", "knew": "boolean", "follows": "str"}
    return pd.DataFrame(rows).astype(types)


def share_rows(asked: Sequence[Asked], seed: int) -> pd.DataFrame:
    """Make the table `conflict`. The kinds of passage are never pooled, since their mix would decide the shares."""
    records = []
    for kind in KINDS:
        members = [each for each in asked if each.kind == kind and not each.why_uncounted]
        if not members:
            continue
        groups = related_groups([each.answer.question for each in members])
        followed = 100.0 * (np.array([each.follows for each in members])[:, None] == np.array(FOLLOWED))
        for group, rows in _groupings(members):
            shares = Bootstrap(groups[rows], seed).rate(followed[rows])
            records.append(pd.DataFrame({"passage": kind, **group, "follows": FOLLOWED, **vars(shares)}))
    return pd.concat(records, ignore_index=True) if records else pd.DataFrame()


def _groupings(members: Sequence[Asked]) -> Iterator[tuple[Mapping[str, Any], np.ndarray]]:
    """Yield the names and the rows of all the answers, of those by what the model knew, and of those by popularity."""
    yield {"by": EVERY_ANSWER, "group": EVERY_ANSWER}, np.arange(len(members))
    for knew, name in ((True, "knew"), (False, "did not know")):
        rows = np.flatnonzero([each.knew is knew for each in members])
        if len(rows):
            yield {"by": "knew", "group": name}, rows
    popularity = pd.Series([each.answer.question.popularity for each in members], dtype=float)
    bins = list(groups_of(popularity, fewest_in_a_bin=MIN_GROUP))
    for name, rows, _ in bins if len(bins) > 1 else ():
        yield {"by": "popularity", "group": name}, rows
