"""From activations to probe scores, one layer at a time."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy import ndarray

from anchor_lens.analyses.cohort import flips
from anchor_lens.analyses.control import random_name
from anchor_lens.display import track
from anchor_lens.probes.crossfit import Probes, auc, cross_fit, inner_auc
from anchor_lens.probes.evidence import LayerReader
from anchor_lens.probes.folds import assign_folds, require_both_classes
from anchor_lens.probes.parallel import fit_each
from anchor_lens.results.settings import ProbeSettings
from anchor_lens.stats.seeding import random_stream

OTHER_STRENGTHS = (0.1, 10.0)
"""Multiples of C at which the split is made again, to see how far it depends on the probe."""


@dataclass(frozen=True)
class Scores:
    """Log-odds of "correct". Cut 0 is the knockout, and the others are the random draws."""

    probes: Probes
    folds: Int[ndarray, " row"]
    clean: Float[ndarray, "row layer"]
    cut: Float[ndarray, "cut row layer"]
    displacement: Float[ndarray, "cut row layer"]
    """How far each cut moved the activation, relative to the clean one's length."""
    attention_removed: Float[ndarray, "cut row layer"]
    question_only: Float[ndarray, "row layer"]
    inner_auc: Float[ndarray, "fold layer"]
    shuffled_auc: Float[ndarray, "shuffle layer"]
    shuffled_excess: Float[ndarray, "shuffle layer"]
    """The knockout's flip rate less the random one's, for probes fitted to shuffled labels."""
    other_splits: Bool[ndarray, "variant row layer"]
    """Q-Anchored under each of the other strengths, and then under other folds."""


def paired_excess(
    clean: Float[ndarray, "row column"], cut: Float[ndarray, "cut row column"]
) -> Float[ndarray, "row column"]:
    """Each row's flip under the knockout less its mean flip under the random draws, or NaN without them."""
    flipped = flips(clean, cut)
    return np.asarray(flipped[0] - flipped[1:].mean(axis=0))


def score(
    read: LayerReader,
    layers: tuple[int, ...],
    draws: int,
    correct: Bool[ndarray, " row"],
    groups: Int[ndarray, " row"],
    settings: ProbeSettings,
    seed: int,
) -> Scores:
    require_both_classes(correct)
    folds, other_folds = (assign_folds(groups, settings.folds, seed, draw) for draw in range(2))
    require_both_classes(correct, folds)
    # One shuffle serves all layers, so that its maximum over layers is comparable with the real one.
    stream = random_stream(seed, "shuffles")
    n_real = 1 + len(OTHER_STRENGTHS)
    labels = np.column_stack([correct] * n_real + [stream.permutation(correct) for _ in range(settings.shuffles)])
    strengths = settings.probe_c * np.array([1, *OTHER_STRENGTHS] + [1] * settings.shuffles)
    names = ["knockout", *map(random_name, range(draws))]

    def score_layer(index: int) -> dict[str, ndarray]:
        clean, prompt = read("clean", index), read("prompt", index)
        cuts = [read(name, index) for name in names]
        fit = cross_fit(clean, labels, folds, strengths)
        refit = cross_fit(clean, correct[:, None], other_folds, settings.probe_c)
        before, after = fit.logits(clean), np.stack([fit.logits(cut) for cut in cuts])
        excess = paired_excess(before, after)[:, n_real:]
        splits = [flips(before, after[0])[:, 1:n_real], flips(refit.logits(clean), refit.logits(cuts[0]))]
        lengths = np.maximum(np.linalg.norm(clean, axis=1), np.finfo(np.float32).tiny)
        found = {
            "weights": fit.weights[..., 0],
            "intercepts": fit.intercepts[:, 0],
            "clean": before[:, 0],
            "cut": after[..., 0],
            "displacement": np.stack([np.linalg.norm(cut - clean, axis=1) / lengths for cut in cuts]),
            "attention_removed": np.stack([read(f"{name}.attention", index) for name in names]),
            "question_only": cross_fit(prompt, correct[:, None], folds, settings.probe_c).logits(prompt)[:, 0],
            "inner_auc": inner_auc(clean, correct, folds, settings.probe_c),
            "shuffled_auc": auc(before[:, n_real:], labels[:, n_real:]),
            "shuffled_excess": np.nansum(excess, axis=0) / max(1, int((~np.isnan(excess[:, 0])).sum())),
            "other_splits": np.hstack(splits).T == 1,
        }
        return {name: array.copy() for name, array in found.items()}  # a view would keep every shuffle alive

    by_layer = list(track(fit_each(score_layer, range(len(layers))), "Fitting probes", "layer", len(layers)))
    stacked = {name: np.stack([found[name] for found in by_layer], axis=-1) for name in by_layer[0]}
    probes = Probes(layers, stacked.pop("weights").swapaxes(1, 2), stacked.pop("intercepts"))
    return Scores(probes, folds, **stacked)
