"""Saliency: how much the probe's loss leans on attention to the exact question."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from numpy import ndarray
from scipy.stats import norm
from torch import Tensor

from anchor_lens.analyses.cohort import Cohort, by_pathway
from anchor_lens.analyses.experiment import CONTROL, Experiment
from anchor_lens.analyses.rows import curve, effect_rows
from anchor_lens.analyses.split import PathwayResult
from anchor_lens.data.spans import span
from anchor_lens.display import track
from anchor_lens.model.gradients import attention_attribution
from anchor_lens.model.lens import Lens
from anchor_lens.results.settings import SWEEP_LIMIT
from anchor_lens.results.tables import Results

_FLOWS = ("saliency_to_answer", "saliency_to_later", "saliency_random")
_GRID_POINTS = 60


def saliency(
    lens: Lens, result: PathwayResult, *, probe_layer: int | None = None, limit: int | None = SWEEP_LIMIT
) -> Results:
    """|A ⊙ ∂L/∂A| for the loss of the probe at `probe_layer`, as a mean over layers, heads and pairs of tokens.

    The flows run from the exact question to the exact answer, from it to all later tokens, and from
    the random control's tokens to the exact answer.
    """
    experiment = Experiment("saliency", lens, result)
    cohort = experiment.at_layer(probe_layer)
    examples = experiment.with_span(experiment.with_control(experiment.everyone), "exact_answer")
    examples = experiment.sample(examples, limit)

    flows = np.full((len(cohort.answers), len(_FLOWS)), np.nan)
    for row, answer in track(examples.items(), "Saliency", "example"):
        strength = probe_attribution(experiment, cohort, row).abs().mean(dim=(0, 1))
        keys, exact = span(experiment.settings.keys).positions(answer), answer.spans["exact_answer"]
        pairs = ((keys, exact), (keys, range(len(answer.ids))), (answer.spans[CONTROL], exact))
        flows[row] = [_mean_flow(strength, *pair) for pair in pairs]

    unchanged = np.where(np.isnan(flows[:, :1]), np.nan, cohort.clean)
    with np.errstate(divide="ignore"):
        logs = np.where(flows > 0, np.log10(flows), np.nan)
    experiment.keep(examples, np.flatnonzero(~np.isnan(logs).any(axis=1)).tolist(), "a flow of 0 has no logarithm")
    return experiment.results(
        [effect_rows(cohort, "saliency", unchanged, **{name: flows[:, [i]] for i, name in enumerate(_FLOWS)})],
        _densities(cohort, logs),
        cohort,
        {f"log_{name}": logs[:, i] for i, name in enumerate(_FLOWS)},
        {"probe_layer": cohort.layers[0], "limit": limit},
    )


def probe_attribution(experiment: Experiment, cohort: Cohort, row: int) -> Float[Tensor, "layer head query key"]:
    """The signed attribution for one example, under the probe that never saw it and its true grade."""
    probes = experiment.split.probes.at_layers(cohort.layers)
    fold, answer = experiment.split.folds[row], cohort.answers[row]

    def loss(activation: Tensor) -> Tensor:
        logit = activation @ torch.tensor(probes.weights[fold, 0]) + float(probes.intercepts[fold, 0])
        return torch.nn.functional.softplus(-logit if cohort.correct[row] else logit)

    site, position = experiment.settings.site, experiment.at.positions(answer)[0]
    return attention_attribution(experiment.lens._adapter, answer.ids, site, cohort.layers[0], position, loss)


def _mean_flow(strength: Float[Tensor, "query key"], keys: Sequence[int], queries: Sequence[int]) -> float:
    later = torch.tensor(queries)[:, None] > torch.tensor(keys)
    return float(strength[list(queries)][:, list(keys)][later].mean())


def _densities(cohort: Cohort, logs: Float[ndarray, "row flow"]) -> list[pd.DataFrame]:
    """Gaussian kernel densities over log10 saliency, with one bandwidth (Scott's) so that they compare."""
    known = logs[~np.isnan(logs)]
    known = known if len(known) else np.zeros(1)
    bandwidth = max(known.std() * (len(known) / len(_FLOWS)) ** -0.2, 1e-3)
    grid = np.linspace(known.min() - 2 * bandwidth, known.max() + 2 * bandwidth, _GRID_POINTS)
    return [
        curve(
            "saliency",
            name.removeprefix("saliency_"),
            cohort.layers * len(grid),
            cohort.bootstrap.mean(norm.pdf(grid, logs[:, [i]], bandwidth), members),
            pathway,
            log_saliency=grid,
        )
        for i, name in enumerate(_FLOWS)
        for pathway, members in by_pathway(cohort.q_anchored).items()
    ]
