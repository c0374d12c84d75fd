"""Which characters of a text each token spells, and which tokens cover a range of characters."""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise

from rapidfuzz.distance import Prefix

from anchor_lens.data.extraction import CharRange


def decoded_offsets(ids: Sequence[int], decode: Callable[[Sequence[int]], str], first: int = 0) -> list[CharRange]:
    """Return the range of characters in `decode(ids)` that each token spells, from the token at `first` on.

    Generated ids need not be their text's tokenisation, so the text is never encoded again.
    A character split over several byte tokens belongs to each of them.
    """
    text = decode(ids)
    offsets = []
    complete_characters = 0
    # Tokens are added one at a time, and only a window of the latest is decoded, so that the time is linear in the
    # length. A token is settled once later tokens cannot change its text. The window opens with settled tokens,
    # since a decoder treats its first token differently.
    window_start = 0
    settled_tokens = 0
    settled_characters = 0
    settled_in_window = 0  # in characters
    for token_count in range(1, len(ids) + 1):
        new_text = decode(ids[window_start:token_count])[settled_in_window:]
        expected_text = text[settled_characters : settled_characters + len(new_text)]
        matching_characters = Prefix.similarity(new_text, expected_text)
        ends_mid_character = matching_characters < len(new_text)

        start = complete_characters
        complete_characters = max(complete_characters, settled_characters + matching_characters)
        end = min(len(text), complete_characters + 1) if ends_mid_character else complete_characters
        offsets.append((start, end))

        if new_text and not ends_mid_character and not new_text.endswith("\N{REPLACEMENT CHARACTER}"):
            window_start = settled_tokens
            settled_tokens = token_count
            settled_characters = complete_characters
            settled_in_window = len(decode(ids[window_start:token_count]))
    return offsets[first:]


def token_texts(text: str, offsets: Sequence[CharRange]) -> list[str]:
    """Cut the text into one piece for each token, so that the pieces join up to the whole text."""
    ends = list(accumulate((end for _, end in offsets), max))
    starts = [0, *ends][:-1]
    return [text[start:end] for start, end in pairwise([*starts, len(text)])]


def covering_tokens(offsets: Sequence[CharRange], ranges: Iterable[CharRange]) -> list[int]:
    """Return the positions of the smallest run of tokens that covers each range of characters."""
    positions: list[int] = []
    for start, end in ranges:
        overlapping = [
            position
            for position, (token_start, token_end) in enumerate(offsets)
            if max(token_start, start) < min(token_end, end)
        ]
        if overlapping:
            positions += range(overlapping[0], overlapping[-1] + 1)
    return positions
