"""What a patch is judged by: a logit difference, a log-probability or a probe's score.

A metric says which text the model reads in place of the other text, at which token that is read, and how.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from rapidfuzz.distance import Prefix
from torch import Tensor

from anchor_lens.core.result import PathwayResult
from anchor_lens.data.spans import Example, Positions, span
from anchor_lens.errors import AnchorLensError
from anchor_lens.hooks.hook import Hook
from anchor_lens.hooks.sites import SITES
from anchor_lens.model.lens import Lens
from anchor_lens.probes.by_layer import Probes

SCORED = "scored"
"""The span of a trial's texts at which a logit difference or a probe is read."""


@dataclass(frozen=True)
class Trial:
    """One pair, as a metric measures it."""

    clean: Example
    other: Example
    last_read: int
    """The last position of `other` that the metric depends on. No patch of a later token can move it."""
    tokens: tuple[int, ...] = ()
    """For a logit difference, the clean answer's token and the other answer's."""


class Metric(ABC):
    name: str
    label: str
    """For a figure's axis."""
    unit: str

    @abstractmethod
    def trial(self, clean: Example, other: Example) -> Trial | str:
        """Prepare a pair, or say why it cannot be measured."""

    @abstractmethod
    def measure(
        self, lens: Lens, texts: Sequence[Example], trials: Sequence[Trial], hooks: Sequence[Hook] = ()
    ) -> Float[Tensor, " text"]:
        """Measure each text, which is a copy of its trial's clean or other text."""

    def is_reached_from(self, site: str, layer: int) -> bool:
        """Whether the model computes this site and layer no later than what the metric reads."""
        return True

    def notes(self, trials: Sequence[Trial]) -> list[str]:
        return []


def answer_tokens(example: Example) -> tuple[int, ...]:
    positions = example.spans.get("exact_answer")
    return example.ids[positions[0] : positions[-1] + 1] if positions else ()


class LogProbability(Metric):
    name = "logprob"
    label = "Log-probability regained (nats)"
    unit = "nats"

    def trial(self, clean: Example, other: Example) -> Trial | str:
        wanted = answer_tokens(clean)
        if not wanted:
            return "the clean text has no answer"
        if answer_tokens(other) != wanted:
            other = _answering(other, wanted)
        return Trial(clean, other, last_read=other.spans["exact_answer"][-1] - 1)

    def measure(
        self, lens: Lens, texts: Sequence[Example], trials: Sequence[Trial], hooks: Sequence[Hook] = ()
    ) -> Float[Tensor, " text"]:
        return lens.logprob(texts, "exact_answer", hooks=hooks)


def answer_start(example: Example) -> int:
    """Return the position of the exact answer, or where one would begin after a text that has none."""
    return min(example.spans.get("exact_answer", ()), default=len(example.ids))


def _answering(example: Example, tokens: Sequence[int]) -> Example:
    """Return the text up to its exact answer, followed by these tokens as its answer."""
    start = answer_start(example)
    spans = {name: Positions(at for at in positions if at < start) for name, positions in example.spans.items()}
    answer = range(start, start + len(tokens))
    spans |= {
        "answer": Positions([*spans.get("answer", ()), *answer]),
        "exact_answer": Positions(answer),
        "before_answer": Positions([start - 1]),
    }
    return Example(example.question, (*example.ids[:start], *tokens), spans, id=example.id)


class LogitDifference(Metric):
    name = "logit_difference"
    label = "Change in logit difference"
    unit = "logits"

    def trial(self, clean: Example, other: Example) -> Trial | str:
        answers = [answer_tokens(clean), answer_tokens(other)]
        if not all(answers):
            return "a text has no answer"
        n_shared = Prefix.similarity(*answers)
        if n_shared == min(map(len, answers)):
            return "the two answers are the same, or one is the beginning of the other"
        # Each answer's first token of its own is predicted at the position before it.
        clean, other = (text.with_spans(**{SCORED: [answer_start(text) + n_shared - 1]}) for text in (clean, other))
        return Trial(clean, other, other.spans[SCORED][0], tuple(answer[n_shared] for answer in answers))

    def measure(
        self, lens: Lens, texts: Sequence[Example], trials: Sequence[Trial], hooks: Sequence[Hook] = ()
    ) -> Float[Tensor, " text"]:
        streams = lens.read(texts, "resid_post", SCORED, layers=lens.n_layers - 1, hooks=hooks)
        logits = lens.unembed(streams)[:, 0].gather(1, torch.tensor([trial.tokens for trial in trials]))
        return logits[:, 0] - logits[:, 1]

    def notes(self, trials: Sequence[Trial]) -> list[str]:
        n_longer = sum(len(answer_tokens(trial.clean)) + len(answer_tokens(trial.other)) > 2 for trial in trials)
        if not n_longer:
            return []
        return [
            f"In {n_longer} of {len(trials)} pairs an answer has several tokens, so the logit difference is that of "
            "the first tokens in which the two answers differ."
        ]


class ProbeScore(Metric):
    unit = "of the probe's probability"

    def __init__(self, lens: Lens, probes: Probes) -> None:
        """`probes` are those of one layer."""
        (self._layer,) = probes.layers
        self._probes = probes
        self._where = probes._signature
        self._where.check(lens)
        self.name = f"probe at layer {self._layer}"
        self.label = f"Change in the probe's score (layer {self._layer})"

    def trial(self, clean: Example, other: Example) -> Trial | str:
        at = span(self._where.at)
        texts = []
        for text in (clean, other):
            if not all(text.spans.get(name) for name in at.names()) or not at.positions(text):
                return f"a text has no {at}, where the probe reads"
            texts.append(text.with_spans(**{SCORED: at.last().positions(text)}))
        clean, other = texts
        return Trial(clean, other, other.spans[SCORED][0])

    def measure(
        self, lens: Lens, texts: Sequence[Example], trials: Sequence[Trial], hooks: Sequence[Hook] = ()
    ) -> Float[Tensor, " text"]:
        activations = lens.read(texts, self._where.site, SCORED, layers=self._layer, hooks=hooks)
        scores = self._probes.scores(activations)
        # A pair with an analysed answer is scored throughout by the probe that never saw that answer.
        analysed = {
            row: text
            for row, trial in enumerate(trials)
            for text in (trial.clean, trial.other)
            if text.id in self._probes._rows
        }
        if analysed:
            scores[list(analysed)] = self._probes.scores(activations[list(analysed)], analysed.values())
        return scores[:, 0]

    def is_reached_from(self, site: str, layer: int) -> bool:
        order = list(SITES)
        return (layer, order.index(site)) <= (self._layer, order.index(self._where.site))


def choose_metric(
    lens: Lens, given: object, probe_layer: int | None, cleans: Sequence[Example], others: Sequence[Example]
) -> Metric:
    if isinstance(given, PathwayResult):
        return ProbeScore(lens, given.at_layer(probe_layer).probes)
    if isinstance(given, Probes):
        return ProbeScore(lens, given._at(given.layers[-1] if probe_layer is None else probe_layer))
    if probe_layer is not None:
        raise AnchorLensError("probe_layer applies only where the metric is a result's probes.")
    if given is None:
        pairs = zip(map(answer_tokens, cleans), map(answer_tokens, others), strict=True)
        all_differ = all(other and other != clean for clean, other in pairs)
        return LogitDifference() if all_differ else LogProbability()
    for metric in (LogitDifference(), LogProbability()):
        if isinstance(given, str) and given == metric.name:
            return metric
    raise AnchorLensError(f"Unknown metric {given!r}; choose logit_difference, logprob, or a result's probes.")
