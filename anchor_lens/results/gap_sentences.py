"""A row of the table `gaps` in words: what differs between the two pathways, by how much, and in what unit."""

import re
from typing import Any

import pandas as pd

from anchor_lens.results.cells import Cell
from anchor_lens.results.charts import chart_of
from anchor_lens.results.wording import difference_words, p_value_words
from anchor_lens.thresholds import MIN_GROUP

_IN_POINTS = {
    "accuracy": "accuracy",
    "idk_rate": "the I-don't-know rate",
    "idk_probability": 'the probability of "I don\'t know"',
    "delta_p": "ΔP, the change in the probe's confidence,",
    "flip_rate": "the share of verdicts flipped",
    "logit_lens": "the probability of the answer's first token",
}
_IN_POWERS_OF_TEN = {
    "log_popularity": "the subjects' popularity",
    "log_saliency_to_answer": "the saliency of the flow from the question to the answer",
    "log_saliency_to_later": "the saliency of the flow from the question to all later tokens",
    "log_saliency_random": "the saliency of the flow from random tokens to the answer",
}
_QUANTITIES = {**_IN_POINTS, **_IN_POWERS_OF_TEN, "logit_change": "the change in the probe's log-odds"}
_POINT_OF_A_SWEEP = re.compile(r"(?P<measure>\w+), (?:(?P<span>\w+), )?(?P<place>layer \d+(?:, head \d+)?)")
"""How a sweep names a gap's measure, such as "delta_p, layer 9, head 3"."""
CALLED = {"predicted correct": "right", "predicted incorrect": "wrong"}


def strongest_gap(gaps: pd.DataFrame) -> Any:
    """Return the row with the lowest p-value."""
    return gaps.iloc[gaps["p_value"].argmin()]


def why_untested(gaps: pd.DataFrame, cell: Cell) -> str:
    """Say why none of these gaps has a p-value, although a figure may draw both pathways."""
    sizes = gaps.loc[gaps["among"].isin(list(CALLED)), ["n_q_anchored", "n_a_anchored"]]
    if sizes.min(axis=1).max() >= MIN_GROUP:
        return "the two pathways cannot be compared at the same confidence and relation"
    return f"neither verdict of the probe has {MIN_GROUP} {cell.noun} of each pathway"


def gap_sentences(gap: Any, cell: Cell) -> list[str]:
    """Describe an adjusted gap in two sentences: the same gap raw, and then the adjusted one."""
    gaps = cell["gaps"]
    same_place = ["experiment", "measure", "layer"]
    # A measure's first row at a layer holds its raw gap, and the adjusted gaps follow.
    raw = gaps[(gaps[same_place] == gap[same_place]).all(axis=1)].iloc[0]

    measure = gap["measure"]
    place = f"At layer {gap['layer']}"
    is_users = cell.is_users(gap["experiment"])
    sweep = None if is_users else _POINT_OF_A_SWEEP.fullmatch(measure)
    if sweep:  # its chart is over the layers that were cut or patched, and not over the probes' layers
        measure = sweep["measure"]
        patched = f", with the {sweep['span']} tokens patched" if sweep["span"] else ""
        place = f"At {sweep['place']}{patched}"
    if is_users or measure not in _QUANTITIES:
        label = chart_of(gap["experiment"], cell["charts"], ()).label
        quantity = f'"{label}"' if measure == gap["experiment"] else f'"{label}" for {measure}'
        measure = None
    else:
        quantity = _QUANTITIES[measure]
    comparison = "as" if measure in _IN_POWERS_OF_TEN else "than"
    return [
        f"{place}, {quantity} is {_size(measure, raw)} for Q-Anchored {cell.noun} {comparison} for A-Anchored ones.",
        f"Among those that the probe calls {CALLED[gap['among']]}, at the same confidence and relation, it is "
        f"{_size(measure, gap)} (corrected {p_value_words(gap['p_value'])}).",
    ]


def _size(measure: str | None, gap: Any) -> str:
    """Give a gap in its measure's unit. None stands for a measure whose unit is in its label."""
    bounds = gap[["gap", "low", "high"]].astype(float)
    if measure in _IN_POWERS_OF_TEN:
        factor, low, high = 10**bounds
        interval = "" if pd.isna(low) else f" [{low:.2f}, {high:.2f}]"
        return f"{factor:.2f} times{interval} as high"
    unit = " points" if measure in _IN_POINTS else ""
    style = ".1f" if unit and abs(bounds["gap"]) >= 0.5 else ".3g"
    return difference_words(bounds["gap"], bounds["low"], bounds["high"], style, unit)
