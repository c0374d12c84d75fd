"""The random control: as many other tokens of the question as the knockout cuts."""

from typing import Any

from anchor_lens.data.spans import Example, Positions, Span, span
from anchor_lens.stats.seeding import random_stream

TOO_FEW = "too few other tokens in the question"


def control_pool(example: Example, keys: Span | str, tokenizer: Any) -> list[int]:
    """The question's other tokens, without punctuation, special tokens or the attention sink at 0."""

    def is_wordlike(token: int) -> bool:
        # One byte of a longer character decodes to the replacement character.
        letters = (c.isalnum() or c == "\N{REPLACEMENT CHARACTER}" for c in tokenizer.decode([token]))
        return any(letters) and token not in special

    special = set(tokenizer.all_special_ids)
    others = (span("question") - keys).positions(example)
    return [at for at in others if at > 0 and is_wordlike(example.ids[at])]


def random_span(example: Example, keys: Span | str, tokenizer: Any, seed: int, draw: int = 0) -> Positions:
    """A draw that depends on the seed and the question alone, not on its batch or shard."""
    pool, count = control_pool(example, keys, tokenizer), len(span(keys).positions(example))
    if len(pool) < count:
        return Positions(reason=TOO_FEW)
    stream = random_stream(seed, "control", example.question.id, draw)
    return Positions(stream.choice(pool, count, replace=False).tolist())


def random_name(draw: int) -> str:
    return f"random_{draw}"
