"""A question, and a set of them that remembers what it left out."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import overload

from anchor_lens.display import ROWS_SHOWN, html_table, html_text
from anchor_lens.errors import AnchorLensError
from anchor_lens.fingerprints import content_hash

UNSAMPLED = "not in the sample"


@dataclass(frozen=True)
class Question:
    """One question, and what is known about it.

    Args:
        text: The question.
        gold: Its accepted answer, or several. Without any, its answer is `ungraded`.
        id: What tables call it; by default a hash of its content.
        subject: What it asks about, as written in `text`. Questions on one subject stay in one fold.
        relation: The kind of fact, such as "capital".
        popularity: How well known the subject is, on any positive scale.
        context: A passage, for prompts that show one.
        prediction: An answer generated elsewhere, which is scored in place of generating one.
        exact_question: Pieces of `text` to use as its key words, in place of the extractor's.
        exact_answer: The piece of `prediction` to use as its key words, in place of the extractor's.
    """

    text: str
    gold: Sequence[str] = ()
    _: KW_ONLY
    id: str = ""
    subject: str | None = None
    relation: str | None = None
    popularity: float | None = None
    context: str | None = None
    prediction: str | None = None
    exact_question: Sequence[str] = ()
    exact_answer: str | None = None

    def __post_init__(self) -> None:
        for name in ("gold", "exact_question"):
            value = getattr(self, name)
            object.__setattr__(self, name, (value,) if isinstance(value, str) else tuple(value))
        if not self.id:
            digest = content_hash(self.text, self.gold, self.subject, self.context, self.prediction)
            object.__setattr__(self, "id", digest)


@dataclass(frozen=True, repr=False)
class Questions(Sequence[Question]):
    """A named sequence of `Question`s that remembers what was left out of it. `al.load_questions` makes one."""

    rows: tuple[Question, ...]
    name: str = "questions"
    dropped: Mapping[str, int] = field(default_factory=dict)
    """How many of the source's rows are not here, by reason."""
    notes: tuple[str, ...] = ()
    """What else a reader of results should know about the source, a sentence each."""

    @overload
    def __getitem__(self, index: int) -> Question: ...
    @overload
    def __getitem__(self, index: slice) -> "Questions": ...
    def __getitem__(self, index: int | slice) -> "Question | Questions":
        return replace(self, rows=self.rows[index]) if isinstance(index, slice) else self.rows[index]

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"<{len(self)} questions from {self.name}>"

    def _repr_html_(self) -> str:
        rows = (
            [html_text(t) for t in (q.text, " | ".join(q.gold[:3]), q.subject or "")] for q in self.rows[:ROWS_SHOWN]
        )
        return html_table(repr(self)[1:-1], ["Question", "Gold", "Subject"], rows)

    def sample(self, limit: int, seed: int = 0) -> "Questions":
        """Draw a random sample. A smaller one is part of a larger one with the same seed.

        Args:
            limit: How many questions at most.
            seed: Which sample.

        Returns:
            Those questions, in their order here.
        """
        if limit < 1:
            raise AnchorLensError(f"The limit must be at least 1, not {limit}.")
        ranked = sorted(range(len(self)), key=lambda row: content_hash(seed, self.rows[row].id))
        return self._keeping((self.rows[row] for row in sorted(ranked[:limit])), UNSAMPLED)

    def most_popular(self, share: float) -> "Questions":
        """Keep the questions with the best-known subjects.

        Args:
            share: How many, from 0 to 1, of those that have a `popularity`.

        Returns:
            Those questions, and any that are tied with the last.
        """
        if not 0 < share <= 1:
            raise AnchorLensError(f"The most popular share must be above 0 and at most 1, not {share}.")
        rated = self._keeping((q for q in self if q.popularity is not None), "no popularity")
        if not rated:
            raise AnchorLensError(f"{self.name} has no popularity column to filter by.")
        ranked = sorted((q.popularity or 0.0 for q in rated), reverse=True)
        floor = ranked[math.ceil(share * len(ranked)) - 1]
        return rated._keeping((q for q in rated if (q.popularity or 0.0) >= floor), "not popular enough")

    def _keeping(self, kept: Iterable[Question], reason: str) -> "Questions":
        items = tuple(kept)
        dropped = Counter(self.dropped) + Counter({reason: len(self) - len(items)})
        return replace(self, rows=items, dropped=dict(dropped))


def questions_hash(questions: Iterable[Question]) -> str:
    return content_hash([vars(question) for question in questions])


def in_distinct_rounds(questions: Sequence[Question]) -> list[dict[str, int]]:
    """The rows by question id, split so that a question asked twice falls into two rounds."""
    rounds: defaultdict[int, dict[str, int]] = defaultdict(dict)
    seen: Counter[str] = Counter()
    for row, question in enumerate(questions):
        rounds[seen[question.id]][question.id] = row
        seen[question.id] += 1
    return list(rounds.values())
