"""At which depth the flow runs: knockouts of a few layers at a time, read by one later probe."""

from anchor_lens import AnchorLensError, Lens, experiment
from anchor_lens.analyses import Findings, PathwayResult, Series
from anchor_lens.hooks import knockout


@experiment(
    label="ΔP (points)",
    caption="What one later probe loses when only a window of layers is cut.",
    series={"knockout": Series("Exact question cut"), "random": Series("Control: random tokens cut", control=True)},
    x="patched_layer",
    x_label="Centre of the window of layers cut",
    reference=0.0,
    by_dataset=True,
)
def window_knockout(
    lens: Lens, result: PathwayResult, *, width: int = 5, probe_layer: int | None = None, limit: int | None = 150
) -> Findings:
    """Cut attention to the question's key words in only a few layers at a time, to find where it matters.

    Args:
        lens: The model that was analysed.
        result: What `pathways` returned.
        width: How many layers a window covers.
        probe_layer: The layer whose probe reads the effect; by default the best in the later half.
        limit: The size of a seeded sample of the examples, or None for all.

    Returns:
        ΔP by pathway for a window around each layer up to the probe's, beside the same cut of random tokens.
    """
    if width < 1:
        raise AnchorLensError(f"A window must be at least 1 layer wide, not {width}.")
    result = result.at_layer(probe_layer)
    findings = Findings(result)
    findings.arguments["probe_layer"] = result.layers[0]
    findings.with_span("random_0")
    findings.sample(limit)

    # Every layer up to the probe's is the centre of a window. The windows at either end are cut short.
    layers = range(result.layers[0] + 1)
    windows = []
    for centre in layers:
        first = centre - width // 2
        windows.append([layer for layer in layers if first <= layer < first + width])

    for series, condition, keys in (
        ("knockout", "window_knockout", result.settings.keys),
        ("random", "window_knockout_random", "random_0"),
    ):
        cuts = [[knockout(keys=keys, mode=result.settings.mode, layers=window)] for window in windows]
        logits = result.sweep(lens, findings.examples, cuts)
        delta_p = result.delta_p(logits)
        findings.add_curve("window_knockout", series, delta_p, patched_layer=layers)
        for centre in layers:
            findings.add_rows(condition, logits[:, centre], patched_layer=float(centre))
            if series == "knockout":
                findings.add_gap(f"delta_p, layer {centre}", delta_p[:, centre])
    return findings
