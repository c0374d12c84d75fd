"""The names in the tables `refusals` and `refusal_gaps`, and those tables' findings in words."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from anchor_lens.results.wording import difference_words

EVERY_QUESTION = "all"
NO_VALUE = "(no value)"
PROMPT_GROUPS = "refusal_prompt"
WRONG_LESS_RIGHT = "wrong less right"
OBSCURE_LESS_POPULAR = "obscure less popular"
ALIKE = "relation, form and prompt"
"""What the questions of one stratum share."""
SCOPE_OF_REFUSALS = "the I-don't-know rate"
"""In the table `exclusions`."""

_GAP_SENTENCES = {
    WRONG_LESS_RIGHT: "the model refuses {} where its answer was wrong than where it was right",
    OBSCURE_LESS_POPULAR: "it refuses the less popular half of the subjects {} than the more popular half",
}


def refusal_findings(overview: dict[Any, Any], rates: pd.DataFrame, gaps: pd.DataFrame) -> list[str]:
    """Return the summary's lines for one model and dataset. A stored result of format 1 or 2 has only the overview."""
    by_grade = [
        f"{overview[f'idk_rate_{grade}']:.0f}% of {kind} answers (the phrase's probability is "
        f"{overview[f'idk_probability_{grade}']:.0f}%)"
        for grade, kind in (("correct", "right"), ("incorrect", "wrong"))
        if not pd.isna(overview.get(f"idk_rate_{grade}"))
    ]
    if rates.empty or pd.isna(overview.get("idk_rate")):
        return [f"I-don't-know rate: {', '.join(by_grade)}"] if by_grade else []

    rates = rates[rates["measure"] == "idk_rate"]
    overall = rates[rates["by"] == EVERY_QUESTION].iloc[0]
    interval = "" if pd.isna(overall["low"]) else f" [{overall['low']:.0f}, {overall['high']:.0f}]"
    rate = f"{overview['idk_rate']:.0f}%{interval} of {overall['n']} questions"
    lines = [f"I-don't-know rate: {rate}, asked again with leave to refuse"]
    if by_grade:
        lines.append(f"  {', '.join(by_grade)}")
    lines += _gap_lines(gaps)
    lines += _spread_lines(rates)
    return lines


def _gap_lines(gaps: pd.DataFrame) -> Iterator[str]:
    if gaps.empty:
        return
    for between, sentence in _GAP_SENTENCES.items():
        rows = gaps[(gaps["between"] == between) & (gaps["measure"] == "idk_rate")]
        by_scope = {row["within"]: row for row in rows.to_dict("records")}
        if by_scope and not pd.isna(by_scope[EVERY_QUESTION]["gap"]):
            overall = sentence.format(_points(by_scope[EVERY_QUESTION]))
            yield f"  {overall}; within one {ALIKE}, {_points(by_scope[ALIKE])}"


def _points(gap: dict[Any, Any]) -> str:
    if pd.isna(gap["gap"]):
        return "too few to compare"
    return difference_words(gap["gap"], gap["low"], gap["high"], ".0f", " points", ("more often", "less often"))


def _spread_lines(rates: pd.DataFrame) -> Iterator[str]:
    """Yield the lowest and the highest rate under each way to group the questions."""
    for by, groups in rates[rates["by"] != EVERY_QUESTION].groupby("by", sort=False):
        shown = groups.dropna(subset="value").sort_values("value", kind="stable")
        if by == PROMPT_GROUPS and len(shown) < 2:
            yield "  pooled over several prompts, with too few questions for each prompt's own rate"
        if len(shown) < 2:
            continue
        lowest = shown.iloc[0]
        highest = shown.iloc[-1]
        if by == PROMPT_GROUPS:
            yield f"  by prompt, over {len(shown)} prompts: from {lowest['value']:.0f}% to {highest['value']:.0f}%"
        else:
            yield (
                f"  by {by}: from {lowest['value']:.0f}% ({lowest['group']}) "
                f"to {highest['value']:.0f}% ({highest['group']})"
            )
