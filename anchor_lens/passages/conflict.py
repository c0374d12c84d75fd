"""What a model does when its passage and its memory disagree.

1. Ask each question with its passage, and without.
2. Say which of the two each answer followed (`following.py`).
3. Take a sample of the conflicts that the passage won, where the model would have said something else without it.
4. On those, find the layers (`depth.py`) and the heads (`heads.py`) through which the passage wins.
"""

import json
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from anchor_lens.core.cohort import exclusion_rows
from anchor_lens.core.description import describe_answers
from anchor_lens.core.experiment import check_subject
from anchor_lens.core.measuring import refuse_another_tokenizer
from anchor_lens.core.result import PathwayResult
from anchor_lens.data.answer import Answer, Segment
from anchor_lens.data.answers import Answers, as_answers
from anchor_lens.data.batch_grading import is_batch_grader
from anchor_lens.data.grading import GRADERS, Grade, Grader
from anchor_lens.data.prompts import PROMPTS, Prompt, resolve_prompt
from anchor_lens.data.questions import UNSAMPLED, Question, Questions
from anchor_lens.errors import AnchorLensError, AnchorLensWarning, UndefinedError
from anchor_lens.model.lens import Lens
from anchor_lens.passages.depth import cut_by_depth
from anchor_lens.passages.following import Asked, answer_rows, share_rows, what_passages_say
from anchor_lens.passages.heads import find_copying_heads
from anchor_lens.passages.margins import Rivals
from anchor_lens.results.frames import concatenate
from anchor_lens.results.passages import PASSAGE
from anchor_lens.results.saving import ToSave
from anchor_lens.results.tables import Results, combine, results_for, tables_of
from anchor_lens.stats.bootstrap import random_stream
from anchor_lens.thresholds import MIN_GROUP

SWEEP_LIMIT = 48
_CANDIDATES = 32
_SWEEPS = "conflict's sweeps"
_NO_PASSAGE = "no passage in its prompt"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ConflictResult(Results):
    """Whom each answer followed, and the layers and heads that copy. Printing it gives the findings in words."""

    @property
    def heads(self) -> list[tuple[int, int]]:
        """The layer and the query head of each head that was chosen as copying: at most ten, the strongest first."""
        rows = self.copying_heads.to_dict("records")
        return [(row["layer"], row["head"]) for row in rows if row["chosen"] and not pd.isna(row["head"])]

    def to_frame(self) -> pd.DataFrame:
        """Returns a copy of `answers`, which has the columns `passage`, `remembered`, `knew` and `follows`."""
        return self.answers.copy()

    def _to_save(self) -> ToSave:
        return ToSave(tables_of(self), yields_its_answers=True)


def conflict(
    lens: Lens,
    questions: Iterable[Question] | Iterable[Answer] | PathwayResult,
    *,
    prompt: Prompt | str | None = None,
    closed_book_prompt: Prompt | str | None = None,
    grader: Grader | str | None = None,
    limit: int | None = SWEEP_LIMIT,
    width: int | None = None,
    heads: int | None = _CANDIDATES,
    seed: int = 0,
) -> ConflictResult:
    """Ask each question with its passage and without, and say whether the answer followed the passage or memory.

    Where the passage won against the model's memory, it is then cut in windows of layers and in single heads, each
    beside a control. No probe is fitted.

    Args:
        lens: The model.
        questions: Questions with a `context` and a `context_answer`, or the model's answers to them, or the result of
            `pathways` on those. Gold answers are optional.
        prompt: How questions are asked with their passages, as in `lens.answer`. Answers know their own.
        closed_book_prompt: How they are asked without; by default the same prompt, less the passage.
        grader: What holds the answers to the gold, as in `lens.answer`. Two answers are compared by their words.
        limit: How many conflicts the sweeps over layers and heads take, as a seeded sample. None takes all, and 0 skips
            the sweeps.
        width: How many layers a window covers; by default a quarter of the model's.
        heads: How many heads are tried: those that attend most to the answer in the passage. None tries all, and 0
            skips the heads.
        seed: Seeds the sample, the controls and the intervals.

    Returns:
        The tables. In `answers`, the column `follows` is `passage`, `memory`, `both` or `neither`. `conflict` has those
        shares by the kind of passage, by what the model knew and by popularity. `heads` lists the heads that copy.

    Example:
        found = al.analyses.conflict(lens, al.load_questions("geography-passages", limit=180))
        found.answers["follows"].value_counts()
    """
    width = max(1, lens.n_layers // 4) if width is None else width
    if not 1 <= width <= lens.n_layers:
        raise AnchorLensError(f"A window must cover from 1 to {lens.n_layers} layers, not {width}.")
    if min(limit or 0, heads or 0) < 0:
        raise AnchorLensError("Neither the limit nor the number of heads can be below 0.")
    closed_book = None if closed_book_prompt is None else resolve_prompt(closed_book_prompt)
    if closed_book and "{context}" in closed_book.template:
        raise AnchorLensError("A closed-book prompt cannot show {context}.")

    answers = _with_passages(lens, questions, prompt, grader)
    found = examine_conflicts(lens, answers, closed_book, grader, limit, width, heads, seed)
    for note in found.notes.get("note", ()):
        warnings.warn(note, AnchorLensWarning, stacklevel=2)
    if isinstance(questions, PathwayResult):  # which has described the answers, and counted those that it left out
        described = Results(overview=questions.overview, answers=questions.answers)
    else:
        described = describe_answers(replace(answers, excluded={}), None)
    added = found.conflict_answers.drop(columns=["model", "dataset"])
    joined = described.answers.drop(columns=added.columns.drop("id"), errors="ignore").merge(added, how="left", on="id")
    return ConflictResult(**tables_of(combine([replace(described, answers=joined), found])))


def examine_conflicts(
    lens: Lens,
    answers: Answers,
    closed_book: Prompt | None = None,
    grader: Grader | str | None = None,
    limit: int | None = SWEEP_LIMIT,
    width: int | None = None,
    heads: int | None = _CANDIDATES,
    seed: int = 0,
) -> Results:
    """Return the tables that `conflict` adds to a description of the answers."""
    width = width or max(1, lens.n_layers // 4)
    if any(isinstance(answer, Segment) for answer in answers):
        raise UndefinedError("Only a whole answer can be compared with the one that is given without the passage.")
    if len({answer.id for answer in answers}) < len(answers):
        raise AnchorLensError("Two answers share an id, so their rows could not be told apart.")
    open_book = answers.without(lambda answer: None if answer.spans.get("context") else _NO_PASSAGE)
    if not open_book:
        raise UndefinedError("None of these questions was asked with a passage; give them a `context`.")
    for answer in open_book:
        refuse_another_tokenizer(lens, answer)
    said, notes = what_passages_say([answer.question for answer in open_book])

    # 1. and 2. Ask again, and compare.
    if closed_book is None:
        closed_book = _prompt_of(answers)._without_passage()
        if closed_book.template not in (_prompt_of(answers).template, PROMPTS["few-shot"].template):
            notes.append(
                f"Without their passages, the questions were asked as {closed_book.template!r}. If that still speaks "
                "of a passage, give al.analyses.conflict a closed_book_prompt."
            )
    remembered = _remembered(lens, open_book, closed_book, grader)
    asked = [Asked(answer, remembered.get(answer.question.id), said[answer.question.id]) for answer in open_book]
    uncounted = [*open_book.excluded.values(), *filter(None, (each.why_uncounted for each in asked))]
    if all(each.follows is None for each in asked):
        reason, count = Counter(each.why_lost for each in asked).most_common(1)[0]
        raise UndefinedError(f"No answer can be compared with the model's memory; {count} are left out ({reason}).")
    tables = {"conflict_answers": answer_rows(asked), "conflict": share_rows(asked, seed)}

    n_with_two = sum(each.names_two_answers for each in asked)
    if n_with_two:
        notes.append(f"{n_with_two} replies count as following both because they name both of two different answers.")

    # 3. The conflicts that the passage won.
    rivals, not_swept = _sample_of_conflicts(lens, asked, limit, seed) if limit != 0 else ([], Counter[str]())

    # 4. Layers and heads.
    finding = "its sweeps over layers and heads were skipped"
    if len(rivals) >= MIN_GROUP:
        by_depth, reasons = cut_by_depth(lens, rivals, width, seed)
        tables |= by_depth
        not_swept.update(filter(None, reasons))
        rivals = [each for each, reason in zip(rivals, reasons, strict=True) if not reason]
        finding = f"its sweeps took {len(rivals)} answers that followed the passage against the model's memory"
        try:
            if heads != 0:
                tables["copying_heads"] = find_copying_heads(lens, rivals, heads, seed)
        except UndefinedError as error:
            notes.append(f"No copying heads were sought. {error}")
    elif limit != 0:
        notes.append(
            f"No layers or heads were cut: that takes {MIN_GROUP} answers that followed the passage against the "
            f"model's memory, and {'the limit is' if len(rivals) == limit else 'there are'} {len(rivals)}."
        )

    arguments = {"closed_book_prompt": closed_book.template, "limit": limit, "width": width, "heads": heads}
    condition = {"experiment": "conflict", "arguments": json.dumps(arguments | {"seed": seed}), "finding": finding}
    tables |= {
        "conditions": pd.DataFrame([condition]),
        "exclusions": concatenate([exclusion_rows("conflict", uncounted), exclusion_rows(_SWEEPS, not_swept)]),
        "notes": pd.DataFrame({"note": notes}),
    }
    return results_for(answers.model, answers.dataset, tables)


def _with_passages(lens: Lens, given: Any, prompt: Prompt | str | None, grader: Grader | str | None) -> Answers:
    """Return the answers under the prompt that shows the passage."""
    if isinstance(given, PathwayResult):
        check_subject("conflict", lens, given)
        given = given.examples
    if isinstance(given, str | Question | pd.DataFrame):
        raise AnchorLensError("conflict needs a list of questions; al.load_questions reads a file, a name or a table.")
    rows = given if isinstance(given, Questions | Answers) else list(given)
    if rows and all(isinstance(row, Answer) for row in rows):
        if prompt is not None:
            raise AnchorLensError("A prompt applies to questions, but these are answers already.")
        answers = as_answers(rows, lens.name)  # type: ignore[arg-type]
        return answers if grader is None else answers.regrade(grader)
    questions: list[Any] = list(rows)
    if not any(isinstance(question, Question) and question.context for question in questions):
        raise UndefinedError("None of these questions has a passage; give them a `context`.")
    what_passages_say(questions)  # what would fail after the model has run fails now
    return lens.answer(rows, prompt=prompt, grader=grader)  # type: ignore[arg-type]


def _prompt_of(answers: Answers) -> Prompt:
    prompt = answers.methods.get("prompt")
    if not isinstance(prompt, Prompt):
        raise AnchorLensError("These answers do not record one prompt; give the `closed_book_prompt`.")
    return prompt


def _remembered(lens: Lens, answers: Answers, prompt: Prompt, grader: Grader | str | None) -> dict[str, Answer]:
    """Ask the same questions without their passages, and return the answers by the questions' ids."""
    if grader is None or is_batch_grader(grader):  # such a judge may need the passage
        recorded = str(answers.methods.get("grader"))
        grader = recorded if recorded in GRADERS else "lexical"
    questions = {
        answer.question.id: replace(answer.question._unanswered(), context=None, context_answer=None, correct=None)
        for answer in answers
    }
    return {answer.id: answer for answer in lens.answer(questions.values(), prompt=prompt, grader=grader)}


def _sample_of_conflicts(
    lens: Lens, asked: Sequence[Asked], limit: int | None, seed: int
) -> tuple[list[Rivals], Counter[str]]:
    """Return the conflicts to sweep, and by reason how many others followed the passage."""
    rivals = []
    left_out = Counter[str]()
    for each in asked:
        if each.follows != PASSAGE or each.remembered is None:
            continue
        if each.remembered.grade is Grade.ABSTAINED:
            left_out["the model remembers no answer"] += 1
            continue
        pair = Rivals.of(lens, each.answer, each.remembered)
        if pair:
            rivals.append(pair)
        else:
            left_out["one of the two answers has no key words, or begins with the other"] += 1
    sample = sorted(random_stream(seed, "conflicts").permutation(len(rivals))[:limit])
    left_out[UNSAMPLED] = len(rivals) - len(sample)
    return [rivals[row] for row in sample], left_out
