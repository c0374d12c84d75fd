"""Where the flow runs: knockouts of a few layers, or of one head, read by one later probe."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from anchor_lens.analyses.cohort import Cohort, by_pathway, delta_p
from anchor_lens.analyses.experiment import CONTROL, Examples, Experiment
from anchor_lens.analyses.rows import curve, effect_rows
from anchor_lens.analyses.split import PathwayResult
from anchor_lens.data.spans import Span
from anchor_lens.display import track
from anchor_lens.errors import AnchorLensError
from anchor_lens.hooks import knockout
from anchor_lens.hooks.sites import Layers, check_indices
from anchor_lens.model.lens import Lens
from anchor_lens.results.settings import SWEEP_LIMIT
from anchor_lens.results.tables import Results

_HEAD_LAYERS = 4


def window_knockout(
    lens: Lens,
    result: PathwayResult,
    *,
    width: int = 5,
    probe_layer: int | None = None,
    limit: int | None = SWEEP_LIMIT,
) -> Results:
    """ΔP at the probe of `probe_layer` when the cut covers only a window of layers around each earlier one."""
    if width < 1:
        raise AnchorLensError(f"A window must be at least 1 layer wide, not {width}.")
    experiment = Experiment("window_knockout", lens, result)
    cohort = experiment.at_layer(probe_layer)
    examples = experiment.sample(experiment.with_control(experiment.everyone), limit)
    centres = range(cohort.layers[0] + 1)
    cuts = [{"layers": [at for at in centres if 0 <= at - centre + width // 2 < width]} for centre in centres]
    after = _both_arms(experiment, cohort, examples, cuts)

    return experiment.results(
        [
            effect_rows(cohort, _condition(experiment, series), logits[:, [at]], patched_layer=float(at))
            for series, logits in after.items()
            for at in centres
        ],
        [
            curve(
                "window_knockout",
                series,
                cohort.layers * len(centres),
                cohort.bootstrap.mean(delta_p(cohort.clean, logits), members),
                pathway,
                patched_layer=list(centres),
            )
            for series, logits in after.items()
            for pathway, members in by_pathway(cohort.q_anchored).items()
        ],
        cohort,
        {f"delta_p, layer {at}": delta_p(cohort.clean, after["knockout"])[:, at] for at in centres},
        {"width": width, "probe_layer": cohort.layers[0], "limit": limit},
    )


def head_knockout(
    lens: Lens,
    result: PathwayResult,
    *,
    layers: Layers = None,
    probe_layer: int | None = None,
    limit: int | None = SWEEP_LIMIT,
) -> Results:
    """ΔP at the probe of `probe_layer` when the cut covers one query head, for each head in `layers`.

    By default these are the four layers whose own knockout moves the probe's logit most.
    """
    experiment = Experiment("head_knockout", lens, result)
    cohort = experiment.at_layer(probe_layer)
    examples = experiment.sample(experiment.with_control(experiment.everyone), limit)
    if layers is None:
        single = [{"layers": at} for at in range(cohort.layers[0] + 1)]
        moved = np.abs(_sweep(experiment, cohort, examples, experiment.settings.keys, single) - cohort.clean)
        layers = np.argsort(-np.nansum(moved, axis=0), kind="stable")[:_HEAD_LAYERS].tolist()
    chosen = sorted(set(check_indices(layers, lens.n_layers, "layer")))
    if chosen[-1] > cohort.layers[0]:
        raise AnchorLensError(f"Heads in layer {chosen[-1]} cannot affect the probe at layer {cohort.layers[0]}.")
    heads = [(at, head) for at in chosen for head in range(lens.n_heads)]
    after = _both_arms(experiment, cohort, examples, [{"layers": at, "heads": head} for at, head in heads])

    return experiment.results(
        [
            effect_rows(
                cohort,
                _condition(experiment, series),
                logits[:, [i]],
                patched_layer=float(at),
                head=float(head),
            )
            for series, logits in after.items()
            for i, (at, head) in enumerate(heads)
        ],
        [
            curve(
                "head_knockout",
                series,
                cohort.layers * len(heads),
                cohort.bootstrap.mean(delta_p(cohort.clean, logits)),
                patched_layer=[at for at, _ in heads],
                head=[head for _, head in heads],
            )
            for series, logits in after.items()
        ],
        cohort,
        {
            f"delta_p, layer {at}, head {head}": change
            for (at, head), change in zip(heads, delta_p(cohort.clean, after["knockout"]).T, strict=True)
        },
        {"layers": chosen, "probe_layer": cohort.layers[0], "limit": limit},
    )


def _condition(experiment: Experiment, series: str) -> str:
    return experiment.name if series == "knockout" else f"{experiment.name}_random"


def _both_arms(
    experiment: Experiment, cohort: Cohort, examples: Examples, cuts: Sequence[Mapping[str, Any]]
) -> dict[str, ndarray]:
    arms = {"knockout": experiment.settings.keys, "random": CONTROL}
    return {series: _sweep(experiment, cohort, examples, keys, cuts) for series, keys in arms.items()}


def _sweep(
    experiment: Experiment,
    cohort: Cohort,
    examples: Examples,
    keys: Span | str,
    cuts: Sequence[Mapping[str, Any]],
) -> Float[ndarray, "row cut"]:
    """The fixed probe's logit under each knockout. Only the scores are kept."""
    logits, settings = np.full((len(cohort.answers), len(cuts)), np.nan), experiment.settings
    for rows, answers, workspace in experiment.shards(examples, sweep=True):
        workspace.read(answers, settings.site, experiment.at, cohort.layers)  # the streams that each cut starts from
        for column, cut in enumerate(track(cuts, "Knocking out", "cut")):
            hooks = [knockout(keys=keys, mode=settings.mode, **cut)]
            activations = workspace.read(answers, settings.site, experiment.at, cohort.layers, hooks)
            logits[rows, column] = experiment.probe(rows, activations, cohort.layers)[:, 0]
    return logits
