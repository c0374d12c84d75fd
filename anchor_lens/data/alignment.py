"""From ranges of characters to positions of tokens."""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise

from rapidfuzz.distance import Prefix

from anchor_lens.data.extraction import CharRange


def covering_tokens(offsets: Sequence[CharRange], ranges: Iterable[CharRange]) -> list[int]:
    """For each range of characters, the smallest run of tokens that covers it."""
    positions: list[int] = []
    for start, end in ranges:
        inside = [at for at, (left, right) in enumerate(offsets) if max(left, start) < min(right, end)]
        if inside:
            positions += range(inside[0], inside[-1] + 1)
    return positions


def decoded_offsets(ids: Sequence[int], decode: Callable[[Sequence[int]], str]) -> list[CharRange]:
    """The characters of `decode(ids)` that each token helps to spell.

    Generated ids need not be their text's tokenisation, so the text is never encoded again.
    A character split over several byte tokens belongs to each of them.
    """
    whole = decode(ids)
    offsets, finished = [], 0
    for count in range(1, len(ids) + 1):
        partial = decode(ids[:count])
        start, finished = finished, max(finished, Prefix.similarity(partial, whole))
        ends_mid_character = not whole.startswith(partial)
        offsets.append((start, min(len(whole), finished + ends_mid_character)))
    return offsets


def token_texts(text: str, offsets: Sequence[CharRange]) -> list[str]:
    """`text` cut at the end of each token, so that the pieces join up to it."""
    ends = [0, *accumulate((end for _, end in offsets), max)][:-1]
    return [text[start:end] for start, end in pairwise([*ends, len(text)])]
