"""The parts of a supplied reply that someone marked as wrong, as ranges of characters."""

import re
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

from rapidfuzz.distance import Indel

from anchor_lens.data.replies import split_reply

Ranges = tuple[tuple[int, int], ...]

_LONGEST_QUOTED = 60


class BadSpan(Exception):
    """Says what is wrong with a marked span. The code that catches it adds the question or the row."""


def wrong_ranges(reply: str, marked: object) -> Ranges:
    """Return the distinct ranges, in order, that some quoted words or (start, end) ranges name in a reply."""
    if isinstance(marked, str) or _is_range(marked):
        marked = [marked]
    if not isinstance(marked, Iterable):
        raise BadSpan(f"holds {marked!r}, where a list of (start, end) ranges or of quoted words is needed")
    return tuple(sorted({_range_of(reply, piece) for piece in marked}))


def _is_range(piece: Any) -> bool:
    return hasattr(piece, "__len__") and len(piece) == 2 and all(isinstance(edge, Integral) for edge in piece)


def _range_of(reply: str, piece: Any) -> tuple[int, int]:
    if isinstance(piece, str):
        places = find_words(piece.strip(), reply)
        quoted = repr(piece[:_LONGEST_QUOTED])
        if not places:
            raise BadSpan(f"quotes {quoted}, which is not in the reply")
        if len(places) > 1:
            raise BadSpan(
                f"quotes {quoted}, which occurs {len(places)} times in the reply; "
                f"quote more words, or give the range of characters, such as {list(places[0])}"
            )
        return places[0]
    if not _is_range(piece):
        raise BadSpan(f"holds {str(piece)[:_LONGEST_QUOTED]}, where a (start, end) range or quoted words are needed")
    start, end = map(int, piece)
    if start == end:
        raise BadSpan(f"has the range [{start}, {end}], which holds no character; its end is the first one after it")
    if not 0 <= start < end <= len(reply):
        raise BadSpan(f"has the range [{start}, {end}], which is not within the reply's {len(reply)} characters")
    return start, end


def find_words(words: str, *texts: str) -> list[tuple[int, int]]:
    """Return where the words occur, in the first text that has them. Whole words come before parts of words."""
    if not words:
        return []
    anywhere = re.escape(words)
    as_whole_words = rf"(?<!\w){anywhere}(?!\w)"
    for pattern in (as_whole_words, anywhere):
        for text in texts:
            # The lookahead lets matches overlap.
            places = [match.span(1) for match in re.finditer(f"(?=({pattern}))", text)]
            if places:
                return places
    return []


def within(ranges: Iterable[Sequence[int]], start: int, end: int) -> Ranges:
    """Return the parts of the ranges that lie from `start` to `end`, counted from `start`."""
    clipped = ((max(first, start) - start, min(last, end) - start) for first, last in ranges)
    return tuple((first, last) for first, last in clipped if first < last)


def moved_to(text: str, prediction: str, ranges: Iterable[Sequence[int]]) -> Ranges:
    """Move ranges from a supplied reply to the answer's `text`, as the model's tokens spell it.

    That text lacks the reply's reasoning, tags and outer white space, and a range that lies only there is dropped. The
    tokenizer may also have changed characters, as by joining a letter and its accent, so the two texts are aligned.
    """
    start, end = split_reply(prediction).answer or (0, 0)
    written = prediction[start:end]
    ranges = within(ranges, start, end)
    if written == text:
        return ranges
    blocks = Indel.opcodes(written, text).as_matching_blocks()
    unchanged = [(block.a, block.b, block.size) for block in blocks if block.size]

    def moved(first: int, last: int) -> tuple[int, int]:
        """A range runs from the last unchanged character before it to the first after it, without those two."""
        ends_before = [b + min(size, first - a) for a, b, size in unchanged if a < first]
        starts_after = [b + max(0, last - a) for a, b, size in unchanged if a + size > last]
        return max(ends_before, default=0), min(starts_after, default=len(text))

    return within((moved(first, last) for first, last in ranges), 0, len(text))
