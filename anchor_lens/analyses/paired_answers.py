"""Two sets of answers side by side, question by question. `compare` gives this for answers."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from anchor_lens.core.cohort import exclusion_rows, has_key
from anchor_lens.data.answer import Answer, Segment
from anchor_lens.data.answers import Answers
from anchor_lens.data.grading import UNGRADABLE, Grade
from anchor_lens.errors import AnchorLensError
from anchor_lens.probes.folds import related_groups
from anchor_lens.results.frames import concatenate
from anchor_lens.results.tables import Results, results_for, tables_of
from anchor_lens.rules import differing
from anchor_lens.stats.bootstrap import Bootstrap
from anchor_lens.thresholds import MIN_GROUP

QuestionKey = tuple[object, ...]
"""A question's text, its context, for a segment its supplied reply and its position, and which asking of it this is."""

_WORDS = {"accuracy": "right", "idk_rate": "refused", "broken": "empty or endless", "stopped": "stopped"}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class _Comparison(Results):
    def to_frame(self) -> pd.DataFrame:
        """Returns a copy of `comparison`, which has a row for each measure."""
        return self.comparison.copy()


def rows_by_question(answers: Iterable[Answer]) -> dict[QuestionKey, int]:
    """Return each question's row. A question's second asking has its own key, and so meets the other side's second."""
    rows = {}
    askings = Counter[QuestionKey]()
    for row, answer in enumerate(answers):
        key: QuestionKey = (answer.question.text.strip(), answer.question.context)
        if isinstance(answer, Segment):
            key += (answer.question.prediction, answer.position)
        askings[key] += 1
        rows[*key, askings[key]] = row
    return rows


def _outcomes(answer: Answer) -> list[float]:
    """Return 0 or 100 for each of `_WORDS`, or NaN where the answer counts neither way."""
    grade = answer.grade
    if grade is Grade.STOPPED:
        return [np.nan, np.nan, np.nan, 100.0]
    accuracy = 100.0 * (grade is Grade.CORRECT) if grade not in UNGRADABLE and has_key(answer) else np.nan
    return [accuracy, 100.0 * (grade is Grade.ABSTAINED), 100.0 * (grade is Grade.EMPTY or answer.cut_off), 0.0]


def compare_answers(first: Answers, second: Answers, names: Sequence[str]) -> Results:
    first_rows = rows_by_question(first)
    second_rows = rows_by_question(second)
    pairs = [(first[row], second[second_rows[key]]) for key, row in first_rows.items() if key in second_rows]
    if len(pairs) < MIN_GROUP:
        raise AnchorLensError(
            f"The two sets of answers share {len(pairs)} questions, but a comparison needs {MIN_GROUP}."
        )

    of_first, of_second = (np.array(list(map(_outcomes, side))) for side in zip(*pairs, strict=True))
    in_both = ~np.isnan(of_first + of_second)
    bootstrap = Bootstrap(related_groups([answer.question for answer, _ in pairs]), seed=0)
    paired = bootstrap.paired_rates(of_second - of_first)
    table = pd.DataFrame(
        {
            "measure": list(_WORDS),
            "first": bootstrap.rate(of_first, in_both).value,
            "second": bootstrap.rate(of_second, in_both).value,
            "difference": paired.value,
            "low": paired.low,
            "high": paired.high,
            "n": paired.n,
        }
    )

    n_changed = sum(one.text != other.text for one, other in pairs)
    findings = [f"on {len(pairs)} shared questions, the answers of {names[0]} and {names[1]} differ on {n_changed}"]
    for row in table.to_dict("records"):
        if row["first"] > 0 or row["second"] > 0:
            findings.append(
                f"{row['first']:.1f}% and {row['second']:.1f}% of {row['n']} are {_WORDS[row['measure']]}, a paired "
                f"difference of {row['difference']:+z.1f} [{row['low']:+z.1f}, {row['high']:+z.1f}]"
            )
    alone = {
        f"answered by {name} alone": len(side) - len(pairs) for name, side in zip(names, (first, second), strict=True)
    }
    ungradable = {"truncated, stopped or ungraded on either side": int((~in_both[:, 0]).sum())}
    other_methods = differing(_with_temperature(first), _with_temperature(second))
    notes = [f"{names[1]} differs from {names[0]} in its {other_methods}."] if other_methods else []
    condition = {"experiment": "compare", "arguments": json.dumps({"names": names}), "finding": "; ".join(findings)}
    tables = {
        "comparison": table,
        "conditions": pd.DataFrame([condition]),
        "exclusions": concatenate(
            [exclusion_rows("the comparison", alone), exclusion_rows("its accuracy", ungradable)]
        ),
        "notes": pd.DataFrame({"note": notes}),
    }
    datasets = " and ".join(dict.fromkeys([first.dataset, second.dataset]))
    return _Comparison(**tables_of(results_for(" against ".join(names), datasets, tables)))


def _with_temperature(answers: Answers) -> dict[str, object]:
    return {"temperature": 0, **answers.methods}
