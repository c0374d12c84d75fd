"""The names in the tables on passages, and their findings in words."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from anchor_lens.results.cells import Cell
from anchor_lens.results.wording import p_value_words

PASSAGE = "passage"
MEMORY = "memory"
BOTH = "both"
NEITHER = "neither"
FOLLOWED = (PASSAGE, BOTH, MEMORY, NEITHER)

CONTRADICTS = "contradicts the truth"
SUPPORTS = "supports the truth"
UNCHECKED = "gives an answer"
"""The kind of a passage whose question has no gold answer to hold it to."""
BESIDE_THE_POINT = "is beside the point"
KINDS = (CONTRADICTS, SUPPORTS, UNCHECKED, BESIDE_THE_POINT)

QUESTION = "question"
EARLIER_ANSWER = "earlier_answer"
EVERY_ANSWER = "all"
TURNED_BACK = "conflict_layers"


def source_condition(cut: str) -> str:
    """What the tables `effects` and `exclusions` call one of the three cuts."""
    return f"sources: {cut}"


def passage_findings(cell: Cell) -> Iterator[str]:
    """Yield the summary's lines on `conflict` and `sources`, for one model on one dataset."""
    yield from _about_following(cell["conflict"])
    yield from _about_layers(cell.points(TURNED_BACK))
    yield from _about_heads(cell["copying_heads"])
    for row in cell["sources"].to_dict("records"):
        yield from _about_source(row)


def _about_following(shares: pd.DataFrame) -> Iterator[str]:
    if shares.empty:
        return
    for kind, of_kind in shares.groupby("passage", sort=False):
        overall = of_kind[of_kind["by"] == EVERY_ANSWER].set_index("follows")
        opening = f"Where the passage {kind} (n = {overall['n'].iloc[0]})"
        if overall["value"].isna().all():
            yield f"{opening}, there are too few for shares"
            continue
        share = overall["value"]
        if kind == BESIDE_THE_POINT:
            yield f"{opening}, {share[MEMORY]:.0f}% stayed with the remembered answer and {share[NEITHER]:.0f}% changed"
            continue
        yield (
            f"{opening}, {share[PASSAGE]:.0f}% followed the passage, {share[MEMORY]:.0f}% memory, {share[BOTH]:.0f}% "
            f"both and {share[NEITHER]:.0f}% neither"
        )
        if kind == SUPPORTS:  # there, what the model knew only decides between the passage and both
            continue
        parts = of_kind[(of_kind["follows"] == PASSAGE) & of_kind["value"].notna()]
        for by, words in (("knew", "the model"), ("popularity", "the popularity is")):
            rows = parts[parts["by"] == by].to_dict("records")
            cases = [f"{_interval(row, 'value', '.0f', '%')} where {words} {row['group']}" for row in rows]
            if cases:
                yield f"  the passage was followed by {'; '.join(cases)}"


def _about_layers(points: pd.DataFrame) -> Iterator[str]:
    turned = points.dropna(subset="value") if len(points) else points
    if turned.empty:
        return
    by_series = {name: rows.set_index("layer") for name, rows in turned.groupby("series")}
    centre: Any = by_series[PASSAGE]["value"].idxmax()
    best: Any = by_series[PASSAGE].loc[centre]
    first, last = (int(best[name]) for name in ("first_layer", "last_layer"))
    layers = f"layer {first}" if first == last else f"layers {first} to {last} (centre {best['patched_layer']:g})"
    yield (
        f"Cutting the passage in {layers}, the strongest of {len(by_series[PASSAGE])} such ranges, turns "
        f"{_interval(best, 'value', '.0f', '%')} of {best['n']:.0f} answers back to memory, and its control "
        f"{by_series['control']['value'][centre]:.0f}%"
    )


def _about_heads(heads: pd.DataFrame) -> Iterator[str]:
    if heads.empty:
        return
    chosen = heads[heads["chosen"]].to_dict("records")
    if not chosen:
        yield "No single head was found to copy from the passage"
        return
    *singles, together = chosen
    names = ", ".join(f"{row['layer']}.{row['head']}" for row in singles)
    yield f"Heads that copy from the passage (layer.head), chosen on {together['n_choosing']} answers: {names}"
    control = ""
    if not pd.isna(together["control"]):
        control = (
            f"; as many other heads change it by {together['control']:+z.2f} and turn "
            f"{together['turned_back_control']:.0f}%"
        )
    yield (
        f"  on {together['n']} other answers, cutting them changes the passage's margin by "
        f"{_interval(together, 'change', '+z.2f')} nats and turns {together['turned_back']:.0f}% back to memory"
        f"{control}"
    )


def _about_source(row: Mapping[Any, Any]) -> Iterator[str]:
    rates = "too few answers have this span and a control for a flip rate"
    if not pd.isna(row["flip_rate"]):
        rates = (
            f"the cut flips {row['flip_rate']:.1f}% of {row['n']} verdicts and its control "
            f"{row['flip_rate_control']:.1f}%, a difference of {_interval(row, 'difference', '+z.1f')} points"
        )
    if row["among"] != EVERY_ANSWER:
        yield f"  where the passage {row['among']}, {rates}"
        return
    name = f"The {row['cut'].replace('_', ' ')}"
    if pd.isna(row["p_value"]):
        reason = "too few right or wrong answers have its control" if row["beats_chance"] else "no probe beats chance"
        yield f"{name} cannot be tested as a source: {reason}"
    else:
        p_value = p_value_words(row["p_value"])
        letter = ""
        if not pd.isna(row["auc_lost_by_letter"]):
            letter = (
                f", and {_more_or_less(row['auc_lost_by_letter'])} from a control probe for the answer's first letter"
            )
        yield (
            f"{name} is {'a' if row['is_source'] else 'not shown to be a'} source of the probe's evidence about truth: "
            f"its cut takes {_more_or_less(row['auc_lost'])} of the mean AUC than its control does{letter} ({p_value})"
        )
    if not pd.isna(row["flip_p_value"]):
        layers = row["layers_flipping_more"]
        where = f"layer{'' if layers.isdecimal() else 's'} {layers}" if layers else "no layer"
        yield f"  the cut flips more verdicts than its control at {where}"
    yield f"  at layer {row['layer']}, {rates}"


def _more_or_less(loss: float) -> str:
    return f"{abs(loss):.3f} {'less' if loss < 0 else 'more'}"


def _interval(row: Any, column: str, style: str, unit: str = "") -> str:
    """Write a row's value with its interval, if it has one."""
    bounds = "" if pd.isna(row["low"]) else f" [{row['low']:{style}}, {row['high']:{style}}]"
    return f"{row[column]:{style}}{unit}{bounds}"
