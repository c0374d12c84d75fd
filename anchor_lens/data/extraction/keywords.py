"""The exact question, when no column names its subject."""

from anchor_lens.data.extraction.vocabulary import FUNCTION_WORDS
from anchor_lens.data.extraction.words import CharRange, words


def question_keywords(text: str) -> list[CharRange]:
    """The subject and property of a question, in order."""
    return [(word.start, word.end) for word in words(text) if word.key not in FUNCTION_WORDS]
