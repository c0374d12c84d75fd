"""Through which heads the flow runs: knockouts of one head at a time, read by one later probe."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from anchor_lens import AnchorLensError, Lens, experiment
from anchor_lens.analyses import Findings, PathwayResult, Series
from anchor_lens.hooks import knockout

_DEFAULT_LAYER_COUNT = 4
_FEWEST_FOR_A_MEAN = 20


@experiment(
    label="ΔP (points)",
    caption="What one later probe loses when a single head is cut.",
    series={"knockout": Series("Exact question cut"), "random": Series("Control: random tokens cut", control=True)},
    kind="heads",
    x="head",
    x_label="Query head cut",
)
def head_knockout(
    lens: Lens,
    result: PathwayResult,
    *,
    layers: Iterable[int] | int | Literal["all"] | None = None,
    probe_layer: int | None = None,
    limit: int | None = 150,
) -> Findings:
    """Cut attention to the question's key words in one query head at a time, to find which heads carry it.

    Args:
        lens: The model that was analysed.
        result: What `pathways` returned.
        layers: Whose heads to cut, or `all`; by default the four layers whose own knockout moves the probe most. Those
            are chosen on a third of the examples, and the effects are reported on the others.
        probe_layer: The layer whose probe reads the effect; by default the best in the later half.
        limit: The size of a seeded sample of the examples, or None for all.

    Returns:
        ΔP for each head, beside the same cut of random tokens.
    """
    result = result.at_layer(probe_layer)
    findings = Findings(result)
    findings.with_span("random_0")
    settings = result.settings
    probed_layer = result.layers[0]
    up_to_probe = range(probed_layer + 1)

    if layers is None:
        layer_cuts = [[knockout(keys=settings.keys, mode=settings.mode, layers=layer)] for layer in up_to_probe]
        moved = np.abs(result.sweep(lens, findings.set_aside(limit), layer_cuts) - result.clean)
        most_moved_first = np.argsort(-np.nansum(moved, axis=0), kind="stable")
        layers = most_moved_first[:_DEFAULT_LAYER_COUNT].tolist()
        if len(findings.examples) < _FEWEST_FOR_A_MEAN:
            findings.finding = "too few examples are left once some have chosen the layers; name `layers` to use all"
    findings.sample(limit)
    # The hook reads every form that `layers` can take. For "all" it has no list of layers.
    chosen = sorted(knockout(layers=layers).layers or up_to_probe)
    too_late = set(chosen) - set(up_to_probe)
    if too_late:
        raise AnchorLensError(f"Heads in layer {too_late.pop()} cannot affect the probe at layer {probed_layer}.")
    findings.arguments |= {"layers": chosen, "probe_layer": up_to_probe[-1]}

    heads = [(layer, head) for layer in chosen for head in range(lens.n_heads)]
    places: dict[str, Any] = {"patched_layer": [layer for layer, _ in heads], "head": [head for _, head in heads]}
    for series, condition, keys in (
        ("knockout", "head_knockout", settings.keys),
        ("random", "head_knockout_random", "random_0"),
    ):
        cuts = [[knockout(keys=keys, mode=settings.mode, layers=layer, heads=head)] for layer, head in heads]
        logits = result.sweep(lens, findings.examples, cuts)
        delta_p = result.delta_p(logits)
        findings.add_curve("head_knockout", series, delta_p, split=False, per=None, **places)
        for column, (layer, head) in enumerate(heads):
            findings.add_rows(condition, logits[:, column], patched_layer=float(layer), head=float(head))
            if series == "knockout":
                findings.add_gap(f"delta_p, layer {layer}, head {head}", delta_p[:, column])
    return findings
