"""The figures of the further experiments. They take the same arguments as the pathway figures."""

from dataclasses import replace

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from anchor_lens.figures.lines import LineChart
from anchor_lens.figures.panels import Source, UserAxes, add_legend, panels, points_of
from anchor_lens.figures.pathways import BESIDE_PERMUTED, PERCENT
from anchor_lens.figures.style import COLOURS, DASH_DOTTED, DASHED, RC, Series

_PATCHED_SPANS = {
    "question": Series("Exact question patched"),
    "answer": Series("Exact answer patched", DASHED),
    "between": Series("Tokens between patched", DASH_DOTTED),
}


def token_patching(source: Source, *, controls: bool = True, axes: UserAxes = None) -> Figure:
    """How often another example's exact question flips the probe, by pathway."""
    series = {"exact_question": Series(""), "random": Series("Control: other tokens swapped", control=True)}
    return LineChart("token_patching", "Verdicts flipped (%)", series, y_limits=PERCENT).draw(source, axes, controls)


def answer_only(source: Source, *, controls: bool = True, axes: UserAxes = None) -> Figure:
    """ΔP by pathway when the question is taken out of the prompt."""
    series = {"question": Series(""), "random": Series("Control: random tokens removed", control=True)}
    chart = LineChart("answer_only", "ΔP without the question (points)", series, reference=0.0)
    return chart.draw(source, axes, controls)


def logit_lens(source: Source, *, controls: bool = True, axes: UserAxes = None) -> Figure:
    """The probability of the answer's first token at each layer, by pathway."""
    return LineChart("logit_lens", "Answer token's probability (%)", BESIDE_PERMUTED).draw(source, axes, controls)


def activation_patching(source: Source, *, controls: bool = True, axes: UserAxes = None) -> Figure:
    """The share of a token patch's effect on the probe that one layer's activations carry."""
    random = {
        f"{name}_random_direction": Series(f"{name.capitalize()}, random direction", s.dashes, True, colour_of=name)
        for name, s in _PATCHED_SPANS.items()
    }
    chart = _patching_chart("activation_patching", "Effect on the probe reproduced (%)", _PATCHED_SPANS | random)
    return chart.draw(source, axes, controls)


def patching_logprob(source: Source, *, axes: UserAxes = None) -> Figure:
    """The same share for the exact answer's log-probability."""
    chart = _patching_chart("patching_logprob", "Effect on log-probability reproduced (%)", _PATCHED_SPANS)
    return replace(chart, probe_role="patched up to").draw(source, axes)


def _patching_chart(measure: str, y_label: str, series: dict[str, Series]) -> LineChart:
    return LineChart(measure, y_label, series, "patched_layer", "Patched layer", reference=0.0, by_dataset=True)


def window_knockout(source: Source, *, controls: bool = True, axes: UserAxes = None) -> Figure:
    """ΔP at one later probe when only a window of layers is cut."""
    series = {
        "knockout": Series("Exact question cut"),
        "random": Series("Control: random tokens cut", control=True),
    }
    x_label = "Centre of the window of layers cut"
    chart = LineChart(
        "window_knockout", "ΔP (points)", series, "patched_layer", x_label, reference=0.0, by_dataset=True
    )
    return chart.draw(source, axes, controls)


def saliency(source: Source, *, controls: bool = True, axes: UserAxes = None) -> Figure:
    """The density of saliency on attention to the exact question, by pathway."""
    series = {
        "to_answer": Series("Exact question to exact answer"),
        "to_later": Series("Exact question to all later tokens"),
        "random": Series("Control: random tokens to exact answer", control=True),
    }
    chart = LineChart("saliency", "Density", series, "log_saliency", "log₁₀ saliency", by_dataset=True)
    return chart.draw(source, axes, controls)


def head_knockout(source: Source, *, axes: UserAxes = None) -> Figure:
    """ΔP at one later probe when a single query head is cut, grouped by layer."""
    arms = {
        "knockout": ("Exact question cut", COLOURS[0], "o"),
        "random": ("Control: random tokens cut", COLOURS[1], "x"),
    }
    with matplotlib.rc_context(RC):
        figure, filled = panels(points_of(source, "head_knockout"), True, axes, stretch=2.2)
        for ax, points in filled:
            layers, n_heads = sorted(set(points["patched_layer"])), int(points["head"].max()) + 1
            places = np.searchsorted(layers, points["patched_layer"]) * (n_heads + 2) + points["head"]
            handles = []
            for series, (label, colour, marker) in arms.items():
                own = points["series"] == series
                ax.vlines(places[own], points["low"][own], points["high"][own], color=colour, alpha=0.4)
                handles.append((label, ax.scatter(places[own], points["value"][own], 12, colour, marker=marker)))
            ticked = (points["series"] == "knockout") & (points["head"] % max(1, n_heads // 7) == 0)
            ax.set_xticks(places[ticked], points["head"][ticked].astype(int).astype(str), fontsize=7)
            centres = np.arange(len(layers)) * (n_heads + 2) + (n_heads - 1) / 2 + 0.01
            ax.set_xticks(centres, [f"\nLayer {layer:.0f}" for layer in layers], minor=True)
            ax.tick_params(axis="x", which="minor", length=0, pad=8)
            ax.axhline(0, color="#999999", linewidth=0.7, zorder=1)
            ax.set(xlabel="Query head cut", ylabel="ΔP (points)")
        add_legend(figure, filled[-1][0], handles, own_figure=axes is None)
    return figure


FIGURES = (
    token_patching,
    answer_only,
    logit_lens,
    saliency,
    activation_patching,
    patching_logprob,
    window_knockout,
    head_knockout,
)
