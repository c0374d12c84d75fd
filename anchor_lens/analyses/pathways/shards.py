"""What was measured on a dataset, shard by shard, and which of its answers can be analysed. No model runs here."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy import ndarray

from anchor_lens.analyses.pathways.arrays import ChosenLayers, Indexable
from anchor_lens.analyses.pathways.cohort import Graded, correctness, exclusion_rows
from anchor_lens.data.answers import Answer, Answers, distinct_methods, refuse_mixed_rules
from anchor_lens.data.grading import UNGRADABLE, Grade
from anchor_lens.data.options import LETTERS
from anchor_lens.data.questions import Question
from anchor_lens.data.spans import span
from anchor_lens.errors import AnchorLensError, UndefinedError, argument
from anchor_lens.probes.crossfit import MIN_CLASS, require_both_classes
from anchor_lens.results.settings import MeasureSettings
from anchor_lens.results.tables import Results, labelled, noted
from anchor_lens.rules import differing

REBATCHED = "rebatched"


@dataclass(frozen=True)
class Shard:
    """Answers and their measurements. An answer that could not be measured has NaN.

    `clean`, `prompt`, `knockout` and `random_<draw>` are activations, [layer, answer, feature].
    `<cut>.attention` is [layer, answer]. `refusal` is [spoken or probability, answer].
    In half precision there is also `rebatched`: the clean activations, computed again in other batches.
    """

    answers: Answers
    arrays: Mapping[str, Indexable]

    def of(self, questions: Sequence[Question]) -> "Shard":
        """The part that belongs to some of its questions. The arrays must be in memory."""
        ids = {question.id for question in questions}
        rows = [row for row, answer in enumerate(self.answers) if answer.question.id in ids]
        excluded = {id_: reason for id_, reason in self.answers.excluded.items() if id_ in ids}
        answers = replace(self.answers, rows=tuple(self.answers[row] for row in rows), excluded=excluded)
        return Shard(answers, {name: np.asarray(array)[:, rows] for name, array in self.arrays.items() if rows})

    def at_layers(self, indices: Sequence[int]) -> "Shard":
        """With only the n-th of its layers, for each n given. Arrays on disk stay there."""
        return replace(
            self, arrays={k: a if k == "refusal" else ChosenLayers(a, indices) for k, a in self.arrays.items()}
        )


def unmeasurable(answer: Answer, settings: MeasureSettings) -> str | None:
    if answer.grade is Grade.TRUNCATED:
        return "graded truncated"
    for wanted in (span(settings.keys), span(settings.at)):
        for name in sorted(wanted.names()):
            found = answer.named_span(name)
            if not found:
                return f"no {name}: {found.reason}"
        if not wanted.positions(answer):
            return f"span {wanted} is empty"
    return None


class Measured(Graded):
    """All of a dataset's shards as one, with `answers` those that are usable. The activations may stay on disk."""

    def __init__(
        self,
        shards: Sequence[Shard],
        layers: tuple[int, ...],
        settings: MeasureSettings,
        need_grades: bool = True,
        ids: Sequence[str] | None = None,
    ) -> None:
        """`ids` are the questions to take from the shards, in their order; by default all, as they lie."""
        self.shards = shards
        self.layers = layers
        self.settings = settings
        self.seed = settings.seed
        excluded = {id_: reason for shard in shards for id_, reason in shard.answers.excluded.items()}
        given = [answer for shard in shards for answer in shard.answers]
        if ids is not None:
            by_id = {answer.id: answer for answer in given}
            given = [by_id[id_] for id_ in ids if id_ in by_id]
            excluded = {id_: excluded[id_] for id_ in ids if id_ in excluded}
        self.ids = ids
        self.given = replace(shards[0].answers, rows=tuple(given), excluded=excluded)
        self.answers = usable(self.given, settings, need_grades)
        kept = {answer.id for answer in self.answers}
        rows = [[row for row, answer in enumerate(shard.answers) if answer.id in kept] for shard in shards]
        self._parts = [(shard.arrays, own) for shard, own in zip(shards, rows, strict=True) if own]
        stored = [a.id for shard in shards for a in shard.answers if a.id in kept]
        place = {id_: row for row, id_ in enumerate(stored)}
        self._order = [place[answer.id] for answer in self.answers]

    def read(self, name: str, index: int) -> ndarray:
        """One of the shards' arrays at the n-th probed layer, with a row for each usable answer."""
        return np.concatenate([arrays[name][index][rows] for arrays, rows in self._parts])[self._order]

    def rebatched(self, index: int) -> ndarray | None:
        """The same for an array that only some shards may have, with NaN for the others."""
        if not any(REBATCHED in arrays for arrays, _ in self._parts):
            return None
        parts = (
            (a[REBATCHED][index] if REBATCHED in a else np.nan * a["clean"][index])[rows] for a, rows in self._parts
        )
        return np.concatenate(list(parts))[self._order]

    @cached_property
    def reference(self) -> Float[ndarray, "example layer feature"]:
        """The first one or two answers' activations, by which a lens proves to be the one that was probed."""
        stored = [(arrays["clean"], row) for arrays, rows in self._parts for row in rows]
        first = [stored[place] for place in self._order[:2]]
        return np.array([[clean[index][row] for index in range(len(self.layers))] for clean, row in first])


def objection(answer: Answer, settings: MeasureSettings, need_grades: bool = True) -> str | None:
    if answer.grade not in (Grade.CORRECT, Grade.INCORRECT, *(() if need_grades else (Grade.UNGRADED,))):
        lacks_gold = answer.grade is Grade.UNGRADED and not answer.question.gold
        return "no gold answer to grade it by" if lacks_gold else f"graded {answer.grade}"
    return unmeasurable(answer, settings) if answer.text else "the answer is empty"


def usable(answers: Answers, settings: MeasureSettings, need_grades: bool = True) -> Answers:
    if len({answer.id for answer in answers}) < len(answers):
        raise AnchorLensError("Two answers share an id, so their rows could not be told apart.")
    refuse_mixed_rules(answers)
    return answers.without(lambda answer: objection(answer, settings, need_grades))


def require_enough(kept: Answers) -> None:
    """Where most answers were left out, their commonest reason is the advice that helps."""
    if not kept and set(kept.excluded.values()) == {f"graded {Grade.EMPTY}"}:
        raise UndefinedError(
            f"All {len(kept.excluded)} answers are empty, so the model ends its reply at once under this prompt; "
            f"try another, such as {argument('prompt', 'chat')} for a chat model."
        )
    if len(kept) < min(2 * MIN_CLASS, len(kept.excluded)):
        reason, count = Counter(kept.excluded.values()).most_common(1)[0]
        correct = int(correctness(kept).sum())
        remedy = f"; {argument('prompt', 'context')} shows passages" if reason.endswith("shows no passage") else ""
        raise UndefinedError(
            f"Undefined: {correct} correct of {len(kept)} usable answers; {count} were left out ({reason}){remedy}."
        )
    require_both_classes(correctness(kept))


def describe_answers(measured: Measured) -> Results:
    """The tables that hold even when no probe can be fitted."""
    answers = measured.given
    kept = measured.answers
    correct = int(correctness(answers).sum())
    with_key = [answer for answer in answers if _has_key(answer)]
    graded = sum(answer.grade not in UNGRADABLE for answer in with_key)
    overview = {
        "answered": graded,
        "correct": correct,
        "accuracy": 100 * correct / graded if graded else np.nan,
        "analysed": len(kept),
    }
    if graded < len(with_key):
        overview["ungradable"] = len(with_key) - graded
    for grade in (Grade.CORRECT, Grade.INCORRECT):
        found = [answer.id not in kept.excluded for answer in answers if answer.grade is grade]
        overview[f"span_coverage_{grade}"] = 100 * sum(found) / len(found) if found else np.nan
    frame = answers.to_frame()
    frame["excluded"] = pd.Series([kept.excluded.get(answer.id) for answer in answers], dtype="string")
    labelled_elsewhere = sum(answer.question.correct is not None for answer in answers)
    if labelled_elsewhere:
        overview["labelled_elsewhere"] = labelled_elsewhere
    overview |= _by_position(frame)
    return Results(
        notes=noted([*answers.notes, *_cautions(answers)], answers.model, answers.dataset).notes,
        overview=labelled(pd.DataFrame([overview]), answers.model, answers.dataset),
        answers=frame,
        exclusions=labelled(exclusion_rows("the analysis", kept.excluded.values()), answers.model, answers.dataset),
    )


def _by_position(answers: pd.DataFrame) -> dict[str, int | float]:
    """For each letter: how often it is the right option, the accuracy when it is, and how often it is chosen."""
    columns: dict[str, int | float] = {}
    for letter in LETTERS[: max(map(len, answers.get("choices", ())), default=0)]:
        grades = answers.loc[answers["gold_letter"] == letter, "grade"]
        right = grades[~grades.isin(UNGRADABLE)] == Grade.CORRECT.value
        columns[f"answered_{letter}"] = len(right)
        columns[f"accuracy_{letter}"] = 100 * right.mean()
        columns[f"chosen_{letter}"] = int((answers["chosen_letter"] == letter).sum())
    return columns


def _cautions(answers: Answers) -> Iterator[str]:
    questions = [answer.question for answer in answers]
    counts = {
        f"answers came with the questions, and may be from another model or prompt. If so, the probes show how "
        f"{answers.model} reads them, not how it wrote them.": sum(q.prediction is not None for q in questions),
        "replies were cut off after giving their answer, and are graded by their finished part.": sum(
            answer.cut_off and answer.grade is not Grade.TRUNCATED for answer in answers
        ),
        "replies are right as a whole, but labelled wrong by their exact answer, which is what the probes read.": sum(
            (a.reply_grade, a.grade) == (Grade.CORRECT, Grade.INCORRECT) for a in answers
        ),
        "replies are wrong as a whole, but labelled right by their exact answer, which is what the probes read.": sum(
            (a.reply_grade, a.grade) == (Grade.INCORRECT, Grade.CORRECT) for a in answers
        ),
        "questions have a passage that the prompt you named does not show; the default prompt does.": sum(
            1 for a in answers if a.question.context and not a.question.closed_book and not a.spans.get("context")
        ),
    }
    yield from (f"{count} of {len(answers)} {what}" for what, count in counts.items() if count)
    described = [methods.described() for methods in distinct_methods(answers)]
    for parts in dict.fromkeys(differing(described[0], other) for other in described[1:]):
        if parts:
            yield f"These answers were not all made the same way: one part differs in its {parts}."


def _has_key(answer: Answer) -> bool:
    has_key = bool(answer.question.gold) or answer.question.correct is not None
    return has_key or answer.grade in (Grade.CORRECT, Grade.INCORRECT)
