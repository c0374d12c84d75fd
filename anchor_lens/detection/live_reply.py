"""Which tokens of a reply that is still being written a detector scores, and their smoothed scores.

A finished reply is scored on its answer alone, without reasoning, tags or the white space around it. While the reply is
written, a token such as "<" may be either. So it waits until a later token shows which.
"""

import re

from anchor_lens.data.encoder import Encoder
from anchor_lens.detection.token_layout import kept_per_token

_UNFINISHED_TAG = re.compile(r"(?:<|\[/?(?=[A-Z]|$)|◁)[^\s>\]▷]{0,20}\Z")
_END_OF_A_TAG = re.compile(r"[>\]▷:\n]")
"""After a token with one of these, the answer may have begun anew or ended."""


class LiveReply:
    def __init__(self, encoder: Encoder, half_life: int) -> None:
        self._encoder = encoder
        self._kept = kept_per_token(half_life)
        self._ids: list[int] = []
        self._waiting: list[float] = []
        """The scores of the last tokens, which may or may not belong to the answer."""
        self._answer_start: int | None = None
        self._is_in_answer = False
        self._total = 0.0
        self._weight = 0.0

    def add(self, token: int, score: float) -> list[float]:
        """Take the next token. Return, as `Layout.smoothed` would, the scores that are now known to be the answer's."""
        self._ids.append(token)
        self._waiting.append(score)
        text = self._encoder.decode(self._ids[-len(self._waiting) :])
        if not text.strip() or _UNFINISHED_TAG.search(text):
            return []
        scores = self._waiting
        self._waiting = []
        if not self._is_in_answer or _END_OF_A_TAG.search(text):  # only then is the whole reply read again
            scores = self._within_answer(scores)
        return list(map(self._smoothed, scores))

    def _within_answer(self, scores: list[float]) -> list[float]:
        reply = self._encoder.reply(self._ids)
        start, end = reply.answer or (0, 0)
        if start != self._answer_start:
            self._answer_start = start
            self._total = 0.0
            self._weight = 0.0
        self._is_in_answer = start < end and not reply.stopped
        first = len(self._ids) - len(scores)
        edges = [len(self._encoder.decode(self._ids[:length])) for length in range(first, len(self._ids) + 1)]
        return [score for index, score in enumerate(scores) if edges[index] < end and start < edges[index + 1]]

    def _smoothed(self, score: float) -> float:
        self._total = self._kept * self._total + score
        self._weight = self._kept * self._weight + 1
        return self._total / self._weight
