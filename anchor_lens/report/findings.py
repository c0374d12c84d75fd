"""Each model and dataset's findings in words, with the size of the group that every claim rests on."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from anchor_lens.results.passages import passage_findings
from anchor_lens.results.summary import (
    Tables,
    by_cell,
    claims_in,
    detection_findings,
    experiment_findings,
    headline,
    judge_claim,
    strongest_case,
    strongest_gap,
    token_detection_findings,
)
from anchor_lens.results.tables import Results, tables_of

SMALL_GROUP = 50
"""Below this, a share of such a group can have a 95% interval of more than 14 points either way."""

_CONTROLS = {
    "tokens": "Cutting the exact question must flip the probe more often than cutting as many other words.",
    "truth": "That excess must be larger than it ever is for probes fitted to shuffled labels.",
    "groups": "The pathways must still differ among answers that the clean probe judged alike.",
    "information": "Probes refitted after the knockout must do worse than after a random cut, and by more than for "
    "a label that has nothing to do with truth.",
}


@dataclass(frozen=True)
class _Claim:
    title: str
    control: str
    verdict: str
    evidence: str
    groups: dict[str, int]
    """The size of each group that the evidence rests on."""

    @property
    def is_small(self) -> bool:
        return any(size < SMALL_GROUP for size in self.groups.values())


def findings(results: Results) -> Iterator[dict[str, object]]:
    """Yield what the page's template shows for each model and dataset."""
    for overview, cell in by_cell(tables_of(results)):
        claims = []
        for claim, title in claims_in(cell).items():
            verdict, evidence = judge_claim(claim, cell)
            groups = _group_sizes(claim, overview, cell, results)
            claims.append(_Claim(title, _CONTROLS[claim], verdict, evidence, groups))
        notes = []
        if isinstance(overview.get("failure"), str):
            notes.append(overview["failure"])
        notes.extend(cell["notes"].get("note", ()))
        yield {
            "title": f"{overview['model']} on {overview['dataset']}",
            "lines": [
                *headline(overview, cell),
                *detection_findings(cell["detection"]),
                *token_detection_findings(cell["token_detection"]),
            ],
            "claims": claims,
            "experiments": [*passage_findings(cell), *experiment_findings(cell)],
            "notes": notes,
        }


def _group_sizes(claim: str, overview: dict[Any, Any], cell: Tables, results: Results) -> dict[str, int]:
    """Return the sizes of the groups that a claim's evidence rests on, such as `{"right answers": 19, ...}`."""
    tested = cell["claims"][cell["claims"]["claim"] == claim].dropna(subset="p_value")
    if tested.empty:
        return {}
    best = strongest_case(claim, tested)
    if claim == "groups":
        gap = strongest_gap(cell["gaps"], int(best["layer"]))
        return {"Q-Anchored answers": int(gap["n_q_anchored"]), "A-Anchored answers": int(gap["n_a_anchored"])}

    grades = _grades_with_control(results, overview["model"], overview["dataset"])
    by_grade = {"right answers": int((grades == "correct").sum()), "wrong answers": int((grades == "incorrect").sum())}
    if claim == "information":
        return by_grade

    rates = cell["curves"].query("measure == 'flip_rate' and series == 'knockout'")
    rate = rates[rates["layer"] == best["layer"]].iloc[0]
    sizes = by_grade if claim == "truth" else {"answers": int(rate["n"])}
    # That an effect is there rests on the verdicts that flipped. That there is none rests on all the answers.
    if best["supported"]:
        sizes["flipped verdicts"] = round(rate["value"] * rate["n"] / 100)
    return sizes


def _grades_with_control(results: Results, model: str, dataset: str) -> "pd.Series":
    """Return the grades of the answers that have a random cut. A claim that compares the two cuts tests no others."""

    def rows_of_cell(table: pd.DataFrame) -> pd.DataFrame:
        return table[(table["model"] == model) & (table["dataset"] == dataset)]

    answers = rows_of_cell(results.answers)
    effects = rows_of_cell(results.effects)
    controlled = effects.loc[effects["condition"] == "random", "id"].unique()
    return answers.loc[answers["id"].isin(controlled), "grade"]
