"""The figures of the pathway analysis.

Each takes a result, a loaded run or a list of them, and optionally one of the caller's axes per panel.
"""

from matplotlib.figure import Figure

from anchor_lens.figures.lines import LineChart
from anchor_lens.figures.panels import Source, UserAxes
from anchor_lens.figures.style import DASH_DOTTED, DASHED, DOTTED, Series

PERCENT = (-2.0, 102.0)
BESIDE_PERMUTED = {"knockout": Series(""), "permuted": Series("Control: shifts permuted", control=True)}


def delta_p(source: Source, *, controls: bool = True, axes: UserAxes = None) -> Figure:
    """The change in the probe's confidence by pathway, beside the same split under a random knockout."""
    series = {"knockout": Series(""), "random": Series("Control: random tokens cut", control=True)}
    return LineChart("delta_p", "ΔP (points)", series, reference=0.0).draw(source, axes, controls)


def flip_rate(source: Source, *, axes: UserAxes = None) -> Figure:
    """How often the knockout and a random one flip the verdict, and their paired difference."""
    series = {
        "knockout": Series("Knockout"),
        "random": Series("Control: random tokens cut", DASHED),
        "difference": Series("Paired difference", DOTTED),
    }
    return LineChart("flip_rate", "Verdicts flipped (%)", series, reference=0.0, by_dataset=True).draw(source, axes)


def accuracy(source: Source, *, controls: bool = True, axes: UserAxes = None) -> Figure:
    """The share of right answers in each pathway."""
    chart = LineChart("accuracy", "Answer accuracy (%)", BESIDE_PERMUTED, y_limits=PERCENT)
    return chart.draw(source, axes, controls)


def idk_rate(source: Source, *, controls: bool = True, axes: UserAxes = None) -> Figure:
    """How often each pathway's questions get "I don't know" when that is allowed."""
    chart = LineChart("idk_rate", "I-don't-know rate (%)", BESIDE_PERMUTED, y_limits=PERCENT)
    return chart.draw(source, axes, controls)


def idk_probability(source: Source, *, controls: bool = True, axes: UserAxes = None) -> Figure:
    """The probability of that whole phrase, which stays informative when the rate is near 0 or 100."""
    chart = LineChart("idk_probability", 'Probability of "I don\'t know" (%)', BESIDE_PERMUTED)
    return chart.draw(source, axes, controls)


def popularity(source: Source, *, controls: bool = True, axes: UserAxes = None) -> Figure:
    """How well known each pathway's subjects are."""
    chart = LineChart("popularity", "Subject popularity (geometric mean)", BESIDE_PERMUTED, log_scale=True)
    return chart.draw(source, axes, controls)


def probe_auc(source: Source, *, axes: UserAxes = None) -> Figure:
    """Each layer's held-out AUC beside its baselines, in a panel per model and dataset."""
    series = {
        "probe": Series("Probe"),
        "question_only": Series("Question-only probe", DASHED),
        "within_relation": Series("Probe, within relation", DASH_DOTTED),
        "surface": Series("Relation, popularity, length", DASHED, control=True),
        "logprob": Series("Token log-probability", control=True),
        "shuffled": Series("Shuffled labels", DOTTED),
    }
    return LineChart("probe_auc", "Held-out AUC", series, reference=0.5, by_dataset=True).draw(source, axes)


def stability(source: Source, *, axes: UserAxes = None) -> Figure:
    """How well the split agrees with itself under other folds, other strengths and the layer before."""
    series = {
        "other folds": Series("Other folds"),
        "C × 10": Series("Probe C × 10", DASHED),
        "C × 0.1": Series("Probe C × 0.1", DASH_DOTTED),
        "previous layer": Series("Previous layer", DOTTED),
    }
    chart = LineChart("stability", "Agreement of the split (Cohen's κ)", series, reference=0.0, by_dataset=True)
    return chart.draw(source, axes)


FIGURES = (delta_p, flip_rate, accuracy, idk_rate, idk_probability, popularity, probe_auc, stability)
