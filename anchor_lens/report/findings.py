"""Each model and dataset's findings in words, with the size of the group that every claim rests on."""

from collections import Counter
from dataclasses import dataclass

import pandas as pd

from anchor_lens.results.cells import Cell
from anchor_lens.results.gap_sentences import CALLED
from anchor_lens.results.glance import Row
from anchor_lens.results.summary import further_findings, headline
from anchor_lens.results.verdicts import Outcome, Verdict, gap_of_claim, lacking_control, strongest_case

SMALL_GROUP = 50
"""Below this, a share of such a group can have a 95% interval of more than 14 points either way."""

_FLIPS = "flipped verdicts"
_CONTROLS = {
    "tokens": "The control cuts as many other tokens, drawn at random, in the same examples.",
    "truth": "A larger disturbance flips any probe more, so the control is probes that were fitted to shuffled labels.",
    "groups": "The two groups must still differ among answers that the probe judged alike before the cut.",
    "information": "Probes that are fitted after the cut must do worse than after a random cut, and by more than for "
    "a label that has nothing to do with truth.",
}
_TALLIES = {
    Outcome.SUPPORTED: "{} yes",
    Outcome.ABSENT: "{} no",
    Outcome.TOO_FEW: "{} with too few examples to tell",
    Outcome.NOT_TESTABLE: "{} not testable",
    Outcome.NOT_SHOWN: "{} not shown",
}


@dataclass(frozen=True)
class Claim:
    verdict: Verdict
    control: str
    groups: dict[str, int]
    """The size of each group that the evidence rests on."""
    among: str
    """Which rows those groups are from, such as "that have a random cut". Empty if they are from all."""

    @property
    def is_small(self) -> bool:
        return any(size < SMALL_GROUP for size in self.groups.values())

    @property
    def smallest_group(self) -> str:
        """The size and the name of the smallest group that the evidence rests on, such as "19 right answers"."""
        name, size = min(self.groups.items(), key=lambda group: group[1])
        return f"{size} {name} tested" if self.among and name != _FLIPS else f"{size} {name}"


@dataclass(frozen=True)
class Account:
    """What the page shows for one model and dataset."""

    row: Row
    headline: list[str]
    claims: dict[str, Claim]
    further: list[str]
    notes: list[str]

    @property
    def leading_findings(self) -> list[str]:
        """What the first screen says where there are no claims: why there is no probe, or else what was found."""
        failure = self.row.cell.overview.get("failure")
        lines = [failure] if isinstance(failure, str) else []
        return [line for line in (*lines, *self.further, *self.headline) if not line.startswith(" ")]


def account_of(row: Row) -> Account:
    cell = row.cell
    claims = {
        name: Claim(verdict, _CONTROLS[name], _group_sizes(name, cell), _among(verdict, cell))
        for name, verdict in row.verdicts.items()
    }
    notes = list(cell["notes"].get("note", ()))
    if isinstance(cell.overview.get("failure"), str):
        notes.insert(0, cell.overview["failure"])
    return Account(row, headline(cell), claims, further_findings(cell), notes)


def tally(rows: list[Row]) -> str:
    """Count the outcomes, as in "Of 12 tests: 6 yes, 2 no, 4 with too few examples to tell"."""
    counts = Counter(verdict.outcome for row in rows for verdict in row.verdicts.values())
    parts = [words.format(counts[outcome]) for outcome, words in _TALLIES.items() if counts[outcome]]
    return f"Of {counts.total()} tests: {', '.join(parts)}"


def _among(verdict: Verdict, cell: Cell) -> str:
    """Say which answers a claim was tested on, such as "that have a random cut". Return nothing if it was on all."""
    if verdict.evidence is None:
        return ""
    if verdict.claim == "groups":
        return f"that the probe calls {CALLED[gap_of_claim(cell, verdict.evidence.layer)['among']]}"
    return "" if lacking_control(cell).empty else "that have a random cut"


def _group_sizes(claim: str, cell: Cell) -> dict[str, int]:
    """Return the sizes of the groups that a claim's evidence rests on, such as `{"right answers": 19, ...}`."""
    claims = cell["claims"]
    tested = claims[claims["claim"] == claim].dropna(subset="p_value")
    if tested.empty:
        return {}
    best = strongest_case(claim, tested)
    noun = cell.noun
    if claim == "groups":
        gap = gap_of_claim(cell, int(best["layer"]))
        return {f"Q-Anchored {noun}": int(gap["n_q_anchored"]), f"A-Anchored {noun}": int(gap["n_a_anchored"])}

    grades = _grades_with_control(cell)
    by_grade = {f"right {noun}": int((grades == "correct").sum()), f"wrong {noun}": int((grades == "incorrect").sum())}
    if claim == "information":
        return by_grade

    rates = cell.points("flip_rate")
    rate = rates[(rates["series"] == "knockout") & (rates["layer"] == best["layer"])].iloc[0]
    sizes = by_grade if claim == "truth" else {noun: int(rate["n"])}
    # That an effect is there rests on the verdicts that flipped. That there is none rests on all the answers.
    if best["supported"]:
        sizes[_FLIPS] = round(rate["value"] * rate["n"] / 100)
    return sizes


def _grades_with_control(cell: Cell) -> "pd.Series":
    """Return the grades of the answers that have a random cut. A claim that compares the two cuts tests no others."""
    answers = cell["answers"]
    effects = cell["effects"]
    controlled = effects.loc[effects["condition"] == "random", "id"].unique()
    return answers.loc[answers["id"].isin(controlled), "grade"]
