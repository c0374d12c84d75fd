"""The verdict on each of the four claims, as a question, its answer and the evidence. core/claims.py has the tests."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import pandas as pd

from anchor_lens.display import number_ranges
from anchor_lens.results.cells import Cell
from anchor_lens.results.gap_sentences import gap_sentences, strongest_gap, why_untested
from anchor_lens.results.wording import p_value_words

_QUESTIONS = {
    "tokens": "Does cutting {cut} flip more of the probe's verdicts than cutting as many other tokens?",
    "truth": "Do those extra flips concern truth, so that probes fitted to shuffled labels show fewer?",
    "groups": "Do the answers whose verdict flips (Q-Anchored) differ from the rest (A-Anchored) in accuracy, "
    "refusals or popularity?",
    "information": "Does cutting {cut} remove information about truth, so that a new probe does worse?",
}
HEADINGS = {
    "tokens": "1. More flips?",
    "truth": "2. About truth?",
    "groups": "3. Groups differ?",
    "information": "4. Information lost?",
}
CONTROL_SCOPE = "the random control and its claims"
"""What the table `exclusions` says that a row without a random cut is left out of."""
WORTH = {"tokens": 5.0, "truth": 5.0, "groups": 10.0, "information": 0.02}
"""The smallest effect that is worth finding, in the units below. One that is shown to be smaller is called absent."""
_UNITS = {
    "tokens": "points of verdicts flipped",
    "truth": "points of verdicts flipped",
    "groups": "points of accuracy",
    "information": "of AUC",
}


class Outcome(StrEnum):
    SUPPORTED = "Yes"
    ABSENT = "No"
    TOO_FEW = "Too few to tell"
    NOT_TESTABLE = "Not testable"
    NOT_SHOWN = "Not shown"
    """There is no bound on the effect, as in runs of format 1, which would tell an absent one from too few examples."""


@dataclass(frozen=True)
class Evidence:
    """A claim's strongest case, beside its control."""

    sentences: list[str]
    figure: str
    layer: int
    """The layer that the sentences name, at which the figure shows their numbers."""


@dataclass(frozen=True)
class Verdict:
    claim: str
    question: str
    outcome: Outcome
    answer: str
    """The outcome as a sentence, with its layers or its reason."""
    extent: str
    """How far a yes or a no holds, such as "25 of 32 layers"."""
    evidence: Evidence | None


def question_of(claim: str, cut_words: str) -> str:
    return f"{list(_QUESTIONS).index(claim) + 1}. {_QUESTIONS[claim].format(cut=cut_words)}"


def verdicts_of(cell: Cell) -> dict[str, Verdict]:
    """Judge the claims that this cell has rows for. Runs of format 1 have only three claims."""
    claims = cell["claims"]
    present = set(claims.get("claim", ()))
    return {claim: _judge(claim, claims[claims["claim"] == claim], cell) for claim in _QUESTIONS if claim in present}


def _judge(claim: str, rows: pd.DataFrame, cell: Cell) -> Verdict:
    tested = rows.dropna(subset="p_value")
    supported = rows[rows["supported"]]
    is_averaged = _is_averaged(claim, rows)
    is_partly_tested = not is_averaged and 0 < len(tested) < len(rows)
    extent = ""
    if supported.empty:
        outcome, answer = _why_unsupported(
            claim, rows, "" if len(tested) else f", since {_obstacle(claim, rows, cell)}"
        )
    elif is_averaged:
        outcome = Outcome.SUPPORTED
        answer = "Yes, supported on average over the layers."
        extent = "on average"
    else:
        outcome = Outcome.SUPPORTED
        answer = f"Yes, supported at {'layers' if len(supported) > 1 else 'layer'} {number_ranges(supported['layer'])}."
        extent = f"{len(supported)} of {len(rows)} {'layers' if len(rows) > 1 else 'layer'}"
    if claim != "groups":
        answer += _without_control(cell)
    if is_partly_tested:
        answer += f" It could be tested at {len(tested)} of {len(rows)} layers."
    if outcome is Outcome.ABSENT:
        limits = ["in accuracy"] if claim == "groups" else []
        if is_averaged:
            limits.append("on average")
        if is_partly_tested:
            limits.append(f"at the {len(tested)} testable layers")
        extent = ", ".join(limits)
    evidence = None if tested.empty else _evidence(claim, tested, cell)
    return Verdict(claim, question_of(claim, cell.cut_words), outcome, answer, extent, evidence)


def _is_averaged(claim: str, rows: pd.DataFrame) -> bool:
    """The fourth claim has one test, of the mean over the layers. The others have a test at each layer."""
    return claim == "information" and len(rows) > 1


def lacking_control(cell: Cell) -> pd.DataFrame:
    """Return the rows of `exclusions` that count the answers which have no random cut."""
    exclusions = cell["exclusions"]
    return exclusions[exclusions["scope"] == CONTROL_SCOPE] if len(exclusions) else exclusions


def _without_control(cell: Cell) -> str:
    """Say how many rows the claims that compare the two cuts must do without, and why."""
    lacking = lacking_control(cell)
    if lacking.empty:
        return ""
    reasons = "; ".join(lacking["reason"])
    return f" It leaves out the {cell.noun} that have no random cut: {lacking['count'].sum():,} ({reasons})."


def _obstacle(claim: str, rows: pd.DataFrame, cell: Cell) -> str:
    """Say why a claim has no test at any layer."""
    gaps = cell["gaps"]
    if claim == "groups" and len(gaps):
        # Large groups are no help at a layer whose probe does not beat chance.
        testable = rows[rows["beats_chance"].ne(False)] if "beats_chance" in rows else rows
        reason = why_untested(gaps[(gaps["experiment"] == "pathways") & gaps["layer"].isin(testable["layer"])], cell)
        return reason if len(testable) == len(rows) else f"{reason} where the probe beats chance"
    if claim == "information":
        return f"too few {cell.noun} of each grade have both cuts"
    return f"too few {cell.noun} have both cuts"


def _why_unsupported(claim: str, rows: pd.DataFrame, shortage: str) -> tuple[Outcome, str]:
    """Return the outcome and the answer for a claim that no layer supports.

    `shortage` is the clause that says why the claim has no test, and is empty if it has one.
    """
    if "beats_chance" in rows and rows["beats_chance"].eq(False).all():
        return Outcome.NOT_TESTABLE, "Not testable, since the probe does not beat chance."
    questions_needed = rows.get("questions_needed", pd.Series()).dropna()
    if questions_needed.any():
        if rows["at_most"].isna().all():
            needed = questions_needed.min()
        else:  # the layer whose effect may be largest is the likeliest to settle the claim
            needed = rows["questions_needed"].iloc[rows["at_most"].argmax()]
        return Outcome.TOO_FEW, f"Too few to tell{shortage}. About {needed:,.0f} questions would settle it."
    bound = rows.get("at_most", pd.Series()).max()
    if pd.isna(bound):
        if not shortage:
            return Outcome.NOT_SHOWN, "Not supported, but there is no bound that would rule an effect out."
        return Outcome.NOT_TESTABLE, f"Not testable{shortage}."
    if bound >= WORTH[claim]:
        return Outcome.TOO_FEW, f"Too few to tell{shortage}."
    answer = f"No, not supported: the effect is absent, or under {WORTH[claim]:g} {_UNITS[claim]}."
    if _is_averaged(claim, rows):
        answer += " That bound is on the mean over the layers."
    if claim == "groups":
        answer += " A gap in refusals or popularity is neither shown nor ruled out."
    return Outcome.ABSENT, answer


def strongest_case(claim: str, tested: pd.DataFrame) -> Any:
    """Return the row that a claim's verdict quotes: the strongest supported row, or else the strongest of all."""
    if claim == "groups":  # its gaps are in different units, so only their p-values can be compared
        strength = -tested["p_value"]
    elif claim == "information":  # its figure shows the loss itself as the distance between two lines
        strength = tested["effect"]
    else:
        strength = tested["effect"] - tested["control"]
    weakest_first = tested.assign(strength=strength).sort_values(["supported", "strength", "effect"], kind="stable")
    return weakest_first.iloc[-1]


def gap_of_claim(cell: Cell, layer: int) -> Any:
    """Return the row of `gaps` that the claim on groups quotes at this layer."""
    gaps = cell["gaps"]
    return strongest_gap(gaps[(gaps["layer"] == layer) & (gaps["experiment"] == "pathways")])


def _evidence(claim: str, tested: pd.DataFrame, cell: Cell) -> Evidence:
    best = strongest_case(claim, tested)
    layer = int(best["layer"])
    corrected = f"corrected {p_value_words(best['p_value'])}"
    if claim == "tokens":
        sentence = (
            f"At layer {layer}, cutting {cell.cut_words} flips {best['effect']:.1f}% of the verdicts, and cutting as "
            f"many other tokens flips {best['control']:.1f}% ({corrected})."
        )
        return Evidence([sentence], "flip_rate", layer)
    if claim == "truth":
        sentence = (
            f"At layer {layer}, the cut's lead over a random cut is {best['effect']:.1f} points of verdicts flipped. "
            f"For probes fitted to shuffled labels, it is at most {best['control']:.1f} points at any layer "
            f"({corrected})."
        )
        return Evidence([sentence], "flip_rate", layer)
    if claim == "groups":
        gap = gap_of_claim(cell, layer)
        return Evidence(gap_sentences(gap, cell), gap["measure"].removeprefix("log_"), layer)
    return Evidence(_about_information(best, cell), "information", layer)


def _about_information(best: Any, cell: Cell) -> list[str]:
    """The test is of the mean over the layers, so that comes first. The figure shows single layers."""
    aucs = cell.points("information").pivot(index="layer", columns="series", values="value")
    mean = aucs.mean()
    opening = f"On average over the {len(aucs)} layers" if len(aucs) > 1 else f"At layer {best['layer']}"
    sentences = [
        f"{opening}, a probe that is fitted after the cut has an AUC of {mean['knockout']:.3f}, against "
        f"{mean['random']:.3f} after a random cut and {mean['clean']:.3f} with nothing cut "
        f"({p_value_words(best['p_value'])})."
    ]
    if pd.isna(best["control"]):
        sentences.append("There is no control for blurring, since the answers all begin alike.")
    else:
        sentences.append(
            f"As a control, a probe for the answer's first letter has {mean['letter_knockout']:.3f} after the cut and "
            f"{mean['letter_random']:.3f} after a random one."
        )
    if len(aucs) > 1 and best["effect"] > 0:
        at_layer = aucs.loc[best["layer"]]
        sentences.append(
            f"At layer {best['layer']} alone, the probe of truth has {at_layer['knockout']:.3f} after the cut and "
            f"{at_layer['random']:.3f} after a random one."
        )
    return sentences
