"""The tokens of many replies laid end to end, and the ways to pool a score over them. No model runs here."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
from jaxtyping import Float, Int
from numpy import ndarray
from scipy.signal import lfilter

from anchor_lens.data.answer import Answer, Segment

REPLY = "reply"
"""The span of a reply's tokens, without its reasoning, as far as they are scored."""

MEAN = "mean"
LAST = "last token"
WORST = "most doubtful token"
_POOLINGS = {
    MEAN: lambda tokens: tokens.mean(axis=0),
    LAST: lambda tokens: tokens[-1],
    WORST: lambda tokens: tokens.min(axis=0),
}


@dataclass(frozen=True)
class Layout:
    """Where some rows, which are segments or whole answers, lie among the tokens of their replies."""

    replies: Sequence[Answer]
    """For each reply its longest row, with the span `REPLY`."""
    reply_edges: Sequence[int]
    """The first token of each reply, and then the number of all tokens."""
    reply_of_row: Int[ndarray, " row"]
    tokens_of_row: Sequence[slice]

    @classmethod
    def of(cls, rows: Sequence[Answer]) -> "Layout":
        numbers: dict[object, int] = {}
        longest: dict[int, Answer] = {}
        reply_of_row = []
        for index, row in enumerate(rows):
            key = (row.reply_id, row.reply_text, row.ids[: _first_token(row)]) if isinstance(row, Segment) else index
            number = numbers.setdefault(key, len(numbers))
            reply_of_row.append(number)
            longest[number] = max(longest.get(number, row), row, key=lambda each: len(each.ids))
        replies = [
            row.with_spans(**{REPLY: range(_first_token(row), row.spans["answer"][-1] + 1)}) for row in longest.values()
        ]
        edges = [0, *accumulate(len(reply.spans[REPLY]) for reply in replies)]
        tokens_of_row = []
        for row, number in zip(rows, reply_of_row, strict=True):
            shift = edges[number] - _first_token(row)
            tokens_of_row.append(slice(shift + row.spans["answer"][0], shift + row.spans["answer"][-1] + 1))
        return cls(replies, edges, np.array(reply_of_row, dtype=int), tokens_of_row)

    @property
    def reply_of_token(self) -> Int[ndarray, " token"]:
        return np.repeat(np.arange(len(self.replies)), np.diff(self.reply_edges))

    def pooled(self, values: Float[ndarray, "token *other"], pooling: str) -> Float[ndarray, "row *other"]:
        return np.stack([_POOLINGS[pooling](values[tokens]) for tokens in self.tokens_of_row])

    def smoothed(self, values: Float[ndarray, "token *other"], half_life: int) -> Float[ndarray, "token *other"]:
        """Average each token's value with those before it in its reply. One `half_life` tokens back counts half."""
        if not half_life:
            return values
        decay = [1, -kept_per_token(half_life)]
        smoothed = np.empty_like(values)
        for start, end in pairwise(self.reply_edges):
            total_weights = lfilter([1], decay, np.ones(end - start))
            smoothed[start:end] = (lfilter([1], decay, values[start:end], axis=0).T / total_weights).T
        return smoothed

    def by_reply(self, values: Float[ndarray, " row"]) -> list[Float[ndarray, " _member"]]:
        order = np.argsort(self.reply_of_row, kind="stable")
        return np.split(values[order], np.bincount(self.reply_of_row).cumsum()[:-1])


def kept_per_token(half_life: int) -> float:
    """The share of its weight that a token keeps, in the smoothing, with each token that follows it."""
    return float(0.5 ** (1 / half_life)) if half_life else 0.0


def all_right(logits: Float[ndarray, " segment"]) -> float:
    """Score a reply by the product of its segments' probabilities, on a scale that a straight line can calibrate."""
    surprise = np.logaddexp(0, -logits).sum()
    return float(-np.log(max(surprise, 1e-12)))


def _first_token(row: Answer) -> int:
    return (row.spans.get("earlier_answer") or row.spans["answer"])[0]
