"""The exact answer, by a rule that needs no model."""

from anchor_lens.data.extraction.words import CharRange, cover, words


def key_phrase(question: str, answer: str) -> CharRange | None:
    """The part of `answer` that answers `question`."""
    found = words(answer)
    return cover(found) if found else None
