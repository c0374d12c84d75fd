"""Through which heads the flow runs: knockouts of one head at a time, read by one later probe."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from anchor_lens import AnchorLensError, Lens, experiment
from anchor_lens.analyses import Findings, PathwayResult, Series
from anchor_lens.hooks import knockout

_LAYERS = 4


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
        layers: Whose heads to cut, or `all`; by default the four layers whose own knockout moves the probe most.
        probe_layer: The layer whose probe reads the effect; by default the best in the later half.
        limit: The size of a seeded sample of the examples, or None for all.

    Returns:
        ΔP for each head, beside the same cut of random tokens.
    """
    result = result.at_layer(probe_layer)
    findings = Findings(result)
    findings.with_span("random_0")
    findings.sample(limit)
    settings = result.settings
    earlier = range(result.layers[0] + 1)
    if layers is None:
        single = [[knockout(keys=settings.keys, mode=settings.mode, layers=at)] for at in earlier]
        moved = np.abs(result.sweep(lens, findings.examples, single) - result.clean)
        layers = np.argsort(-np.nansum(moved, axis=0), kind="stable")[:_LAYERS].tolist()
    chosen = sorted(knockout(layers=layers).layers or earlier)
    unheard = set(chosen) - set(earlier)
    if unheard:
        raise AnchorLensError(f"Heads in layer {unheard.pop()} cannot affect the probe at layer {earlier[-1]}.")
    findings.arguments |= {"layers": chosen, "probe_layer": earlier[-1]}

    heads = [(at, head) for at in chosen for head in range(lens.n_heads)]
    places: dict[str, Any] = {"patched_layer": [at for at, _ in heads], "head": [head for _, head in heads]}
    for series, suffix, keys in (("knockout", "", settings.keys), ("random", "_random", "random_0")):
        cuts = [[knockout(keys=keys, mode=settings.mode, layers=at, heads=head)] for at, head in heads]
        change = result.delta_p(logits := result.sweep(lens, findings.examples, cuts))
        findings.add_curve("head_knockout", series, change, split=False, per=None, **places)
        for column, (at, head) in enumerate(heads):
            findings.add_rows(f"head_knockout{suffix}", logits[:, column], patched_layer=float(at), head=float(head))
            if series == "knockout":
                findings.add_gap(f"delta_p, layer {at}, head {head}", change[:, column])
    return findings
