"""The tables that describe a set of answers. They hold even when no probe can be fitted."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from anchor_lens.core.cohort import correctness, exclusion_rows, has_key
from anchor_lens.core.refusal_rates import Refusals
from anchor_lens.data.answer import Answer, Segment, highlights, reply_id_of
from anchor_lens.data.answers import Answers, distinct_methods
from anchor_lens.data.grading import UNFINISHED, UNGRADABLE, Grade
from anchor_lens.data.options import LETTERS
from anchor_lens.data.segments import count_unplaced_spans
from anchor_lens.results.frames import concatenate
from anchor_lens.results.tables import Results, results_for
from anchor_lens.rules import differing


def describe_answers(
    answers: Answers,
    refusals: Refusals | None,
    analysed: Answers | None = None,
    by: Mapping[str, "pd.Series"] | None = None,
) -> Results:
    """Describe all the answers. `analysed` are those that probes can use, and `by` goes to `Refusals.rates`."""
    correct = int(correctness(answers).sum())
    with_key = [answer for answer in answers if has_key(answer)]
    graded = sum(answer.grade not in UNGRADABLE for answer in with_key)
    overview = {"answered": graded, "correct": correct, "accuracy": 100 * correct / graded if graded else np.nan}
    if analysed is not None:
        overview["analysed"] = len(analysed)
    if graded < len(with_key):
        overview["ungradable"] = len(with_key) - graded

    frame = answers.to_frame()
    if analysed is None:
        exclusions = [exclusion_rows("the answers", answers.excluded.values())]
    else:
        overview |= _span_coverage(answers, analysed)
        frame["excluded"] = pd.Series([analysed.excluded.get(answer.id) for answer in answers], dtype="string")
        exclusions = [exclusion_rows("the analysis", analysed.excluded.values())]
    labelled_elsewhere = sum(map(_is_labelled_elsewhere, answers))
    if labelled_elsewhere:
        overview["labelled_elsewhere"] = labelled_elsewhere
    overview |= _by_position(frame)

    notes = [*answers.notes, *_cautions(answers)]
    tables = {}
    if refusals and answers:
        overview |= refusals.headline()
        frame = frame.join(refusals.columns)
        exclusions.append(refusals.exclusions())
        notes += refusals.cautions()
        tables = {"refusals": refusals.rates(by), "refusal_gaps": refusals.gaps()}
    if "reply_id" in frame:
        overview["replies"] = len(set(map(reply_id_of, answers)))
        tables["replies"] = _replies(answers)
        frame = _without_replies(frame)
    tables |= {
        "overview": pd.DataFrame([overview]),
        "exclusions": concatenate(exclusions),
        "notes": pd.DataFrame({"note": notes}),
    }
    return replace(results_for(answers.model, answers.dataset, tables), answers=frame)


def _is_labelled_elsewhere(answer: Answer) -> bool:
    label = answer.question.wrong_spans if isinstance(answer, Segment) else answer.question._verdict
    return label is not None


def _replies(answers: Answers) -> pd.DataFrame:
    """Make a row for each reply that was split, with what its segments share."""
    rows = {}
    for segment in answers:
        if isinstance(segment, Segment) and segment.reply_id not in rows:
            prompt = segment.tokens[: len(segment.spans["prompt"])]
            in_prompt = replace(
                segment, spans={n: at for n, at in segment.spans.items() if at and at[-1] < len(prompt)}
            )
            rows[segment.reply_id] = {
                "id": segment.reply_id,
                "question": segment.question.text,
                "gold": list(segment.question.gold),
                "prompt": "".join(prompt),
                "highlights": highlights(in_prompt, prompt),
                "text": segment.reply_text,
            }
    return pd.DataFrame(rows.values())


def _without_replies(answers: pd.DataFrame) -> pd.DataFrame:
    """Leave out of the segments' rows what the table `replies` has once."""
    shared = ["gold", "transcript", "highlights"]
    is_whole = answers["reply_id"].isna()
    if not is_whole.any():
        return answers.drop(columns=shared)
    return answers.assign(**{name: answers[name].where(is_whole, None) for name in shared})


def _span_coverage(answers: Answers, analysed: Answers) -> dict[str, float]:
    coverage = {}
    for grade in (Grade.CORRECT, Grade.INCORRECT):
        is_analysed = [answer.id not in analysed.excluded for answer in answers if answer.grade is grade]
        coverage[f"span_coverage_{grade}"] = 100 * sum(is_analysed) / len(is_analysed) if is_analysed else np.nan
    return coverage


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
            answer.cut_off and answer.grade not in UNFINISHED for answer in answers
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
    n_unplaced = count_unplaced_spans(answers)
    if n_unplaced:
        yield f"{n_unplaced} wrong spans lie in no segment, and so make none wrong."
    described = [methods.described() for methods in distinct_methods(answers)]
    for parts in dict.fromkeys(differing(described[0], other) for other in described[1:]):
        if parts:
            yield f"These answers were not all made the same way: one part differs in its {parts}."
