"""The pathway probe, and the mixture of probes that it gates."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray
from scipy.special import expit

from anchor_lens.probes.combined import PlainProbe
from anchor_lens.probes.evidence import Evidence
from anchor_lens.probes.layered import Training
from anchor_lens.probes.linear import Linear, out_of_fold


@dataclass(frozen=True)
class Mixture:
    """At the plain probe's layer. The pathway labels are made anew from the training set's own inner probes."""

    probe: PlainProbe
    q_anchored: Bool[ndarray, " row"]
    gate: Linear
    score_gate: Linear
    training_gates: Float[ndarray, " row"]
    """π for the training rows, each by a gate that did not see it."""
    experts: tuple[Linear, Linear]
    random_experts: tuple[Linear, Linear]
    """Fitted on random groups of the pathways' sizes."""

    @classmethod
    def fit(
        cls, evidence: Evidence, training: Training, probe: PlainProbe, c: float, chance: np.random.Generator
    ) -> "Mixture":
        features = evidence.read("clean", probe.index)[training.rows]
        before, after, _ = training.validation[..., probe.index]
        q_anchored = (before > 0) != (after > 0)

        def experts(members: ndarray) -> tuple[Linear, Linear]:
            first, second = (Linear.fit(features[own], training.labels[own], c) for own in (members, ~members))
            return first, second

        return cls(
            probe,
            q_anchored,
            Linear.fit(features, q_anchored, c),
            Linear.fit(_score_terms(before), q_anchored),
            expit(out_of_fold(features, q_anchored, training.folds, c)),
            experts(q_anchored),
            experts(chance.permutation(q_anchored)),
        )

    def gates(self, evidence: Evidence) -> Float[ndarray, "2 row"]:
        """π = P(Q-Anchored), from the clean activations and from the clean probe score alone."""
        features = evidence.read("clean", self.probe.index)
        return np.asarray(expit([self.gate(features), self.score_gate(_score_terms(self.probe.model(features)))]))

    def probabilities(self, evidence: Evidence, chance: np.random.Generator) -> dict[str, Float[ndarray, " row"]]:
        features, (gate, score_gate) = evidence.read("clean", self.probe.index), self.gates(evidence)

        def mixed(share: ndarray, experts: tuple[Linear, Linear]) -> ndarray:
            return np.asarray(share * expit(experts[0](features)) + (1 - share) * expit(experts[1](features)))

        return {
            "mixture": mixed(gate, self.experts),
            "mixture_random_gate": mixed(chance.choice(self.training_gates, len(gate)), self.experts),
            "mixture_random_experts": mixed(gate, self.random_experts),
            "mixture_score_gate": mixed(score_gate, self.experts),
        }


def _score_terms(logit: Float[ndarray, " row"]) -> Float[ndarray, "row 3"]:
    """A flip depends on the verdict and on how near it is, which no straight line in the logit can say."""
    return np.column_stack([logit > 0, logit, np.abs(logit)])
