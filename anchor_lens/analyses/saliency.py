"""Saliency: how much the probe's loss leans on attention to the exact question."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from scipy.stats import norm
from torch import Tensor
from tqdm.auto import tqdm

from anchor_lens import Answer, Grade, Lens, experiment, span
from anchor_lens.analyses import Findings, PathwayResult, Series

_FLOWS = {
    "to_answer": Series("Exact question to exact answer"),
    "to_later": Series("Exact question to all later tokens"),
    "random": Series("Control: random tokens to exact answer", control=True),
}
_GRID_POINTS = 60


@experiment(
    label="Density",
    caption="How much the probe's loss depends on attention to the exact question.",
    series=_FLOWS,
    x="log_saliency",
    x_label="log₁₀ saliency",
    by_dataset=True,
)
def saliency(lens: Lens, result: PathwayResult, *, probe_layer: int | None = None, limit: int | None = 150) -> Findings:
    """Measure how much one probe's loss depends on attention to the question's key words. It must be linear.

    A weight's saliency is |A ⊙ ∂L/∂A|, and a flow's is the mean over layers, heads and pairs of tokens.

    Args:
        lens: The model that was analysed.
        result: What `pathways` returned.
        probe_layer: The layer whose probe reads the effect; by default the best in the later half.
        limit: The size of a seeded sample of the examples, or None for all.

    Returns:
        By pathway, the density of three flows: from the exact question to the exact answer, from it to all later
        tokens, and from the random control's tokens to the exact answer.
    """
    result = result.at_layer(probe_layer)
    findings = Findings(result)
    findings.arguments["probe_layer"] = result.layers[0]
    findings.with_span("random_0", "exact_answer")
    findings.sample(limit)

    flows = np.full((len(result.examples), len(_FLOWS)), np.nan)
    for answer in tqdm(findings.examples, "Saliency", leave=False, delay=1, disable=None):
        strength = probe_attribution(lens, result, answer).abs().mean(dim=(0, 1))
        keys = span(result.settings.keys).positions(answer)
        exact_answer = answer.spans["exact_answer"]
        flows[result.rows([answer])] = [  # in the order of `_FLOWS`
            _mean_flow(strength, keys, queries=exact_answer),
            _mean_flow(strength, keys, queries=range(len(answer.ids))),
            _mean_flow(strength, answer.spans["random_0"], queries=exact_answer),
        ]
    findings.add_rows("saliency", **{f"saliency_{name}": flow for name, flow in zip(_FLOWS, flows.T, strict=True)})

    logs = np.log10(np.where(flows > 0, flows, np.nan))
    findings.keep(lambda answer: not np.isnan(logs[result.rows([answer])]).any(), "a flow of 0 has no logarithm")

    # Each curve is a Gaussian kernel density: the mean over the examples of a bell around each one's value. The three
    # share a bandwidth, by Scott's rule, so that they can be compared.
    pooled = np.zeros(1) if np.isnan(logs).all() else logs[~np.isnan(logs)]
    n_examples = len(pooled) / len(_FLOWS)
    bandwidth = max(pooled.std() * n_examples**-0.2, 1e-3)
    grid = np.linspace(pooled.min() - 2 * bandwidth, pooled.max() + 2 * bandwidth, _GRID_POINTS)
    for name, log_flow in zip(_FLOWS, logs.T, strict=True):
        findings.add_curve("saliency", name, norm.pdf(grid, log_flow[:, None], bandwidth), log_saliency=grid)
        findings.add_gap(f"log_saliency_{name}", log_flow)
    return findings


def probe_attribution(lens: Lens, result: PathwayResult, answer: Answer) -> Float[Tensor, "layer head query key"]:
    """Return A ⊙ ∂L/∂A for one example. L is the loss, against its true grade, of the probe that never saw it."""
    (layer,) = result.layers
    fold = result.probes.fold(answer)
    weights, intercepts = result.probes.coefficients(layer)

    def loss(activation: Tensor) -> Tensor:
        logit = activation @ weights[fold] + intercepts[fold]
        return torch.nn.functional.softplus(-logit if answer.grade is Grade.CORRECT else logit)

    return lens.attribute(answer, result.settings.site, result.settings.at, layer, loss)


def _mean_flow(strength: Float[Tensor, "query key"], keys: Sequence[int], queries: Sequence[int]) -> float:
    """Return the mean strength over the pairs of tokens in which the query comes after the key."""
    pairs = strength[list(queries)][:, list(keys)]
    query_is_later = torch.tensor(queries)[:, None] > torch.tensor(keys)
    return float(pairs[query_is_later].mean())
