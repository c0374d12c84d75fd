"""What each further experiment or hook found, in words."""

from collections.abc import Iterator
from dataclasses import dataclass

from anchor_lens.results.cells import Cell
from anchor_lens.results.gap_sentences import gap_sentences, strongest_gap, why_untested
from anchor_lens.thresholds import ALPHA


@dataclass(frozen=True)
class _Comparison:
    """A line of an experiment's figure, its control, and the sentence for the point where they lie furthest apart."""

    series: str
    control: str
    sentence: str


_COMPARISONS = {
    "token_patching": _Comparison(
        "exact_question",
        "random",
        "at layer {layer}, swapping {cut} for another question's flips {value:.0f}% of the verdicts "
        "on {n} right {pathway} {noun}, and swapping other tokens flips {control:.0f}%",
    ),
    "answer_only": _Comparison(
        "question",
        "random",
        "at layer {layer}, taking the question out changes the probe's confidence in its verdict by {value:+z.0f} "
        "points for {n} {pathway} {noun}, and taking random tokens out changes it by {control:+z.0f}",
    ),
    "window_knockout": _Comparison(
        "knockout",
        "random",
        "cutting {cut} only in the layers around layer {patched_layer:.0f} changes a later probe's confidence in its "
        "verdict by {value:+z.0f} points for {n} {pathway} {noun}, and cutting other tokens there by {control:+z.0f}",
    ),
    "head_knockout": _Comparison(
        "knockout",
        "random",
        "cutting {cut} in head {head:.0f} of layer {patched_layer:.0f} alone changes a later probe's confidence in its "
        "verdict by {value:+z.1f} points for {n} {noun}, and cutting other tokens there by {control:+z.1f}",
    ),
    "activation_patching": _Comparison(
        "question",
        "question_random_direction",
        "patching {cut} at layer {patched_layer:.0f} does {value:.0f}% of what swapping those tokens does "
        "to a later probe, and {control:.0f}% of what it does along random directions, for {n} {noun}",
    ),
}


def experiment_findings(cell: Cell) -> Iterator[str]:
    """Yield for each experiment or hook its finding, and then its largest significant gap between the pathways."""
    for condition in cell["conditions"].to_dict("records"):
        name = condition["experiment"]
        sentences = []
        if isinstance(condition.get("finding"), str):
            sentences.append(condition["finding"])
        sentences += _furthest_from_control(name, cell)
        sentences += _about_gaps(name, cell)
        first, *further = sentences or ["see its figure"]
        yield f"{name}: {first}"
        for sentence in further:
            yield f"  {sentence}"


def _furthest_from_control(experiment: str, cell: Cell) -> Iterator[str]:
    points = cell.points(experiment)
    if experiment not in _COMPARISONS or cell.is_users(experiment) or points.empty:
        return
    comparison = _COMPARISONS[experiment]
    points = points.dropna(subset="value")
    place = [column for column in ("pathway", "layer", "patched_layer", "head") if column in points]
    controls = points.loc[points["series"] == comparison.control, [*place, "value"]]
    paired = points[points["series"] == comparison.series].merge(controls.rename(columns={"value": "control"}))
    if len(paired):
        furthest = paired.iloc[(paired["value"] - paired["control"]).abs().argmax()]
        sentence = comparison.sentence.format(**furthest, cut=cell.cut_words, noun=cell.noun)
        yield f"{sentence} (where the two lie furthest apart)"


def _about_gaps(experiment: str, cell: Cell) -> list[str]:
    gaps = cell["gaps"]
    if experiment not in set(gaps.get("experiment", ())):
        return []
    gaps = gaps[gaps["experiment"] == experiment]
    if gaps["p_value"].isna().all():
        return [
            f"the gap between Q-Anchored and A-Anchored {cell.noun} is not tested, since {why_untested(gaps, cell)}"
        ]
    # The lowest p-value may belong to a tiny gap, as in early layers where every value is near 0.
    strongest = strongest_gap(gaps)
    same_measure = gaps["measure"] == strongest["measure"]
    significant = gaps[same_measure & (gaps["p_value"] < ALPHA)]
    if significant.empty:
        return gap_sentences(strongest, cell)
    largest = significant.iloc[significant["gap"].abs().argmax()]
    sentences = gap_sentences(largest, cell)
    if gaps.loc[same_measure & gaps["p_value"].notna(), "gap"].abs().max() > abs(largest["gap"]):
        sentences.append("Larger adjusted gaps were measured, but none of those is significant.")
    return sentences
