"""A dataset's usable answers, with what was measured on them."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from anchor_lens.analyses.baselines import on_answer
from anchor_lens.analyses.cohort import Graded
from anchor_lens.analyses.measuring import Shard
from anchor_lens.analyses.split import layer_reader, merged_answers, usable
from anchor_lens.data.answers import Answer
from anchor_lens.probes.evidence import Evidence
from anchor_lens.results.settings import MeasureSettings


class Cases(Graded):
    def __init__(self, shards: Sequence[Shard], layers: tuple[int, ...], settings: MeasureSettings) -> None:
        self.shards, self.layers, self.settings = shards, layers, settings
        self.answers, self.seed = usable(merged_answers(shards), settings), settings.seed

    @cached_property
    def evidence(self) -> Evidence:
        tokens = np.array([_token_features(answer) for answer in self.answers])
        return Evidence(layer_reader(self.shards, self.settings), len(self.layers), tokens)


def token_baselines(answers: Sequence[Answer]) -> dict[str, Float[ndarray, " row"]]:
    logits = [on_answer(answer, answer.logits) for answer in answers]
    probabilities = [np.exp(on_answer(answer, answer.logprobs)) for answer in answers]
    return {
        f"{summary.__name__}_{name}": np.array([summary(row) for row in rows])
        for name, rows in (("logit", logits), ("probability", probabilities))
        for summary in (np.mean, np.min)
    }


def _token_features(answer: Answer) -> list[float]:
    """Saved detectors weigh these by position, so a change to them is a new format version."""
    logprobs, logits = on_answer(answer, answer.logprobs), on_answer(answer, answer.logits)
    exact = on_answer(answer, answer.logprobs, "exact_answer") or logprobs
    surprises = -np.array([np.mean(logprobs), min(logprobs), exact[0], sum(exact)])
    # The logarithm spreads out the confident answers, which all have a log-probability near 0.
    return [*np.log(np.maximum(surprises, 0) + 0.01), float(np.mean(logits)), min(logits), np.log(len(logprobs))]
