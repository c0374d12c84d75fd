"""Pathway reweighting: α_Q and α_A are learned with the probe, by gradients through the frozen model.

1. Each fold starts from its plain probe, and from a gate that gives each answer's chance π of being Q-Anchored.
2. The answer's attention to the exact question is multiplied by 1 + π·α_Q − (1 − π)·α_A.
3. The two α's and the probe are trained together on the other folds, until an epoch hardly moves the α's.
4. With the α's fixed, the probe is solved exactly, and scores its own fold.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from numpy import ndarray
from scipy.special import expit, logit
from torch import Tensor

from anchor_lens.core.shards import Measured
from anchor_lens.data.answer import Answer
from anchor_lens.data.spans import span
from anchor_lens.detection.held_out import SplitScores
from anchor_lens.hooks.attention import scale_answer_attention
from anchor_lens.model.engine.workspace import Workspace
from anchor_lens.model.lens import Lens
from anchor_lens.probes.probe import Probe, ProbeSettings
from anchor_lens.progress import track
from anchor_lens.results.settings import MeasureSettings
from anchor_lens.stats.bootstrap import random_stream

BATCH = 40
MAX_EPOCHS = 20
_ALPHA_RATE = 0.1
_PROBE_RATE = 1e-3
_SETTLED = 0.02
"""Training ends when an epoch moves neither α further than this."""


@dataclass(frozen=True)
class Start:
    """What one fold's training begins with. It holds no label of the fold itself."""

    layer: int
    trained_on: Bool[ndarray, " row"]
    labels: Bool[ndarray, " trained"]
    gates: Float[ndarray, " row"]
    probe: Probe
    mean: Float[ndarray, " feature"]
    scale: Float[ndarray, " feature"]
    settings: ProbeSettings


def starting_points(measured: Measured, split: SplitScores, settings: ProbeSettings) -> list[Start]:
    starts = []
    for fold, models in enumerate(split.models):
        rows = split.folds != fold
        gates = split.gates[0].copy()
        gates[rows] = models.mixture.training_gates
        clean = measured.read("clean", models.probe.index)[rows]
        layer = measured.layers[models.probe.index]
        scale = np.where(clean.std(axis=0) > 0, clean.std(axis=0), 1)
        starts.append(
            Start(layer, rows, split.correct[rows], gates, models.probe.model, clean.mean(axis=0), scale, settings)
        )
    return starts


class Reweighter:
    def __init__(self, start: Start, answers: Sequence[Answer], settings: MeasureSettings) -> None:
        self.start = start
        self._answers = answers
        self._settings = settings
        self.alphas = torch.zeros(2, dtype=torch.float64, requires_grad=True)
        weights = start.probe.coefficients[:-1]
        intercept = start.probe.coefficients[-1]
        # The probe is trained on standardised features, as it was fitted.
        self._probe = torch.tensor(np.append(weights * start.scale, intercept + start.mean @ weights)).requires_grad_()
        rates = [{"params": [self.alphas], "lr": _ALPHA_RATE}, {"params": [self._probe], "lr": _PROBE_RATE}]
        self._optimiser = torch.optim.Adam(rates)
        self._labels = np.zeros(len(answers))
        self._labels[start.trained_on] = start.labels
        self._last = np.zeros(2)
        self._heading = np.zeros(2)
        self.is_settled = False

    def activations(self, workspace: Workspace, rows: Int[ndarray, " row"]) -> Float[Tensor, "row feature"]:
        gates = torch.tensor(self.start.gates[rows])
        answers = [self._answers[row] for row in rows.tolist()]
        factors = 1 + gates * self.alphas[0] - (1 - gates) * self.alphas[1]
        by_id = {answer.id: factor for answer, factor in zip(answers, factors, strict=True)}
        hook = scale_answer_attention(factors=by_id, keys=self._settings.keys)
        at = span(self._settings.at).last()
        return workspace.read_with_gradients(answers, self._settings.site, at, self.start.layer, hook)

    def loss(self, workspace: Workspace, rows: Int[ndarray, " row"]) -> Float[Tensor, ""]:
        """The logistic probe's own objective, for each training row."""
        standard = (self.activations(workspace, rows) - torch.tensor(self.start.mean)) / torch.tensor(self.start.scale)
        logits = standard.double() @ self._probe[:-1] + self._probe[-1]
        penalty = self._probe[:-1].square().sum() / (2 * self.start.settings.probe_c * len(self.start.labels))
        labels = torch.tensor(self._labels[rows])
        share = self.start.labels.mean()
        weights = 0.5 / (labels * share + (1 - labels) * (1 - share)) if self.start.settings.balance else None
        return torch.nn.functional.binary_cross_entropy_with_logits(logits, labels, weights) + penalty

    def step(self, workspace: Workspace, batch: Int[ndarray, " row"]) -> None:
        rows = batch[self.start.trained_on[batch]]
        if len(rows):
            self._optimiser.zero_grad()
            with torch.enable_grad():
                self.loss(workspace, rows).backward(inputs=[self.alphas, self._probe])  # the model gets no gradients
            self._optimiser.step()
            self.alphas.data.clamp_(min=0)[1].clamp_(max=1)

    def end_epoch(self) -> None:
        """An α that turns back has overshot, so later steps are half as long."""
        moved = self.alphas.detach().numpy() - self._last
        if (moved * self._heading < 0).any():
            for group in self._optimiser.param_groups:
                group["lr"] /= 2
        self._last = self._last + moved
        self._heading = moved
        self.is_settled = bool(np.abs(moved).max() < _SETTLED)


def reweight(
    lens: Lens, answers: Sequence[Answer], starts: Sequence[Start], settings: MeasureSettings
) -> tuple[Float[ndarray, " row"], Float[ndarray, "fold 2"], Int[ndarray, " fold"]]:
    """Each row's held-out probability, each fold's α_Q and α_A, and whether its training converged.

    The folds train side by side, so that each batch's prompts are computed once for all of them.
    """
    trainers = [Reweighter(start, answers, settings) for start in starts]
    # After a pass the cache reaches no deeper than it went, so the deepest probes go first.
    turns = sorted(range(len(starts)), key=lambda fold: -starts[fold].layer)

    def batches(order: ndarray, description: str) -> Iterator[tuple[int, Workspace, ndarray]]:
        for batch in track(np.array_split(order, -(-len(order) // BATCH)), description, "batches"):
            workspace = lens.runner.workspace()
            asked = [answers[row] for row in batch.tolist()]
            workspace.read(asked, settings.site, span("prompt").last(), starts[turns[0]].layer)
            yield from ((fold, workspace, batch) for fold in turns)

    stream = random_stream(settings.seed, "reweighting")
    for epoch in range(MAX_EPOCHS):
        learning = [trainer for trainer in trainers if not trainer.is_settled]
        if not learning:
            break
        for fold, workspace, batch in batches(stream.permutation(len(answers)), f"Reweighting, epoch {epoch + 1}"):
            if trainers[fold] in learning:
                trainers[fold].step(workspace, batch)
        for trainer in learning:
            trainer.end_epoch()

    features = np.empty((len(starts), len(answers), len(starts[0].mean)), dtype=np.float32)
    for fold, workspace, batch in batches(np.arange(len(answers)), "Scoring"):
        features[fold, batch] = trainers[fold].activations(workspace, batch).detach().numpy()
    # With the α's settled, each probe is solved exactly, as the plain one is.
    probabilities = np.empty(len(answers))
    for of_fold, start in zip(features, starts, strict=True):
        probe = Probe.fit(of_fold[start.trained_on], start.labels, start.settings)
        # A balanced probe takes both classes as equally common, so a probability needs their true odds.
        prior = logit(start.labels.mean()) if start.settings.balance else 0.0
        probabilities[~start.trained_on] = expit(probe(of_fold[~start.trained_on]) + prior)
    alphas = np.stack([trainer.alphas.detach().numpy() for trainer in trainers])
    return probabilities, alphas, np.array([int(trainer.is_settled) for trainer in trainers])
