"""`Question`, and `Questions`: a set of them that counts the source's rows that were left out."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from numbers import Integral
from typing import Any, overload

from anchor_lens.data.options import MAX_CHOICES, by_label, by_number, by_text, spelled_out
from anchor_lens.data.wrong_spans import BadSpan, wrong_ranges
from anchor_lens.display import ROWS_SHOWN, html_table, html_text
from anchor_lens.errors import AnchorLensError
from anchor_lens.fingerprints import content_hash

UNSAMPLED = "not in the sample"


@dataclass(frozen=True)
class Question:
    """One question, and what is known about it.

    Args:
        text: The question.
        gold: Its accepted answer, or several. Without any, and without `correct`, its answer is `ungraded`.
        id: What tables call it; by default a hash of its content.
        subject: What it asks about, as written in `text`. Questions on one subject stay in one fold.
        relation: The kind of fact, such as "capital".
        popularity: How well known the subject is, on any positive scale.
        context: A passage. The default prompt shows it.
        prediction: An answer generated elsewhere, which is scored in place of generating one.
        exact_question: Pieces of `text` to use as its key words, in place of the extractor's.
        exact_answer: The piece of `prediction` to use as its key words, in place of the extractor's.
        choices: The options of a multiple-choice question, which the prompt shows as A, B, C and so on.
            `gold` may then be an option's text, its letter or its index from 0, and is kept as the text.
        correct: A verdict on `prediction` that was made elsewhere, which stands in place of grading. Without the
            `prediction` it is refused.
        instruction: What the model is told before anything else, such as a system message that all rows share.
        closed_book: Whether the question is meant to be asked without its passage. Only a prompt that you name then
            shows it.
        wrong_spans: The wrong parts of `prediction`, each as a (start, end) range of characters or as its words. They
            are kept as ranges, and stand in place of grading. None means unlabelled, and [] checked and right.
        writer: Who wrote `prediction`, such as a model's name. Detectors are also compared within each writer.
        context_answer: The answer that the passage gives, which need not be true. None if it gives none. An option's
            letter is kept as its text. It plays no part in grading.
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
    choices: Sequence[str] = ()
    correct: bool | None = None
    instruction: str = ""
    closed_book: bool = False
    wrong_spans: Sequence[Any] | None = None
    writer: str | None = None
    context_answer: str | None = None

    def __post_init__(self) -> None:
        for name in ("choices", "gold", "exact_question"):
            value = getattr(self, name)
            is_option_index = name == "gold" and self.choices and isinstance(value, Integral)
            is_single_value = isinstance(value, str) or is_option_index
            object.__setattr__(self, name, (value,) if is_single_value else tuple(value))
        if self.choices:
            are_texts = all(isinstance(choice, str) for choice in self.choices)
            if not are_texts or not 2 <= len(self.choices) <= MAX_CHOICES:
                raise AnchorLensError(f"The choices of {self.text!r} must be a list of 2 to {MAX_CHOICES} texts.")
            gold_texts = [self._option_text(gold) for gold in self.gold]
            object.__setattr__(self, "gold", tuple(dict.fromkeys(gold_texts)))
        if not isinstance(self.context_answer, str | None):
            raise AnchorLensError(f"The context_answer of {self.text!r} must be one text, not {self.context_answer!r}.")
        if self.context_answer and self.choices:
            object.__setattr__(self, "context_answer", spelled_out(self.context_answer, self.choices))
        if self.correct is not None:
            if self.correct not in (True, False):
                raise AnchorLensError(f"The verdict on {self.text!r} must be True or False, not {self.correct!r}.")
            object.__setattr__(self, "correct", bool(self.correct))
        if self.wrong_spans is not None:
            object.__setattr__(self, "wrong_spans", self._wrong_ranges())
        if not self.id:
            content = [self.text, self.gold, self.subject, self.context, self.prediction]
            if self.choices:
                content.append(self.choices)
            object.__setattr__(self, "id", content_hash(*content))

    def _wrong_ranges(self) -> tuple[tuple[int, int], ...]:
        label = f"question {self.id or self.text[:60]!r}"
        if self.prediction is None:
            raise AnchorLensError(f"The {label} has wrong_spans, but not the `prediction` that they mark.")
        try:
            return wrong_ranges(self.prediction, self.wrong_spans)
        except BadSpan as problem:
            raise AnchorLensError(f"In {label}, wrong_spans {problem}.") from None

    @property
    def _verdict(self) -> bool | None:
        """Whether the whole `prediction` was judged right elsewhere, by `correct` or else by `wrong_spans`."""
        if self.correct is None and self.wrong_spans is not None:
            return not self.wrong_spans
        return self.correct

    def _unanswered(self) -> "Question":
        """Return the question without any supplied reply, for the model to answer itself."""
        return replace(self, prediction=None, wrong_spans=None)

    def _option_text(self, gold: object) -> str:
        """Return the text of the option that a gold answer names by its text, its letter or its index."""
        readings = (by_text, by_label, by_number) if isinstance(gold, str) else (by_number,)
        for read in readings:
            index = read(str(gold), self.choices)
            if index is not None:
                return self.choices[index]
        raise AnchorLensError(f"The gold answer {gold!r} is none of the choices of {self.text!r}.")


def question_record(question: Question) -> dict[str, object]:
    """Return the fields as they are stored and hashed. Rare fields are left out when they have their defaults."""
    defaults = {"choices": (), "instruction": "", "closed_book": False}
    defaults |= dict.fromkeys(("correct", "wrong_spans", "writer", "context_answer"))
    return {name: value for name, value in vars(question).items() if name not in defaults or value != defaults[name]}


@dataclass(frozen=True, repr=False)
class Questions(Sequence[Question]):
    """A named sequence of `Question`s that remembers what was left out of it. `al.load_questions` makes one."""

    rows: tuple[Question, ...]
    name: str = "questions"
    dropped: Mapping[str, int] = field(default_factory=dict)
    """How many of the source's rows are not here, by reason."""
    notes: tuple[str, ...] = ()
    """What else a reader of results should know about the source, a sentence each."""
    _columns: Mapping[str, Mapping[str, object]] = field(default_factory=dict, compare=False)
    """The source's columns of short values, to group results by. Each maps a question's id to its cell."""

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
        rows = []
        for question in self.rows[:ROWS_SHOWN]:
            cells = (question.text, " | ".join(question.gold[:3]), question.subject or "")
            rows.append([html_text(cell) for cell in cells])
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

    def _all_notes(self) -> tuple[str, ...]:
        """Return the notes, and one more that counts the rows that were left out other than by sampling."""
        lost = {reason: count for reason, count in self.dropped.items() if reason != UNSAMPLED}
        if not lost:
            return self.notes
        counts = ", ".join(f"{count} {reason}" for reason, count in lost.items())
        return (*self.notes, f"Rows of {self.name} that were left out: {counts}.")

    def _keeping(self, kept: Iterable[Question], reason: str) -> "Questions":
        """Return a copy with only the `kept` questions, which counts the others as dropped for `reason`."""
        rows = tuple(kept)
        dropped = Counter(self.dropped) + Counter({reason: len(self) - len(rows)})
        return replace(self, rows=rows, dropped=dict(dropped))


def questions_hash(questions: Iterable[Question]) -> str:
    return content_hash([question_record(question) for question in questions])


def in_distinct_rounds(ids: Iterable[str]) -> list[dict[str, int]]:
    """Split the rows into rounds in which no id repeats. Each round maps ids to row numbers.

    The ids a, b, a give [{"a": 0, "b": 1}, {"a": 2}].
    """
    rounds: defaultdict[int, dict[str, int]] = defaultdict(dict)
    seen: Counter[str] = Counter()
    for row, id_ in enumerate(ids):
        rounds[seen[id_]][id_] = row
        seen[id_] += 1
    return list(rounds.values())
