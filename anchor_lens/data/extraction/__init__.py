"""Find the exact question and the exact answer as character ranges. Nothing here sees a gold answer."""

from collections.abc import Callable

from anchor_lens.data.extraction.keywords import question_keywords
from anchor_lens.data.extraction.phrases import key_phrase
from anchor_lens.data.extraction.subject import find_property, find_subject
from anchor_lens.data.extraction.words import CharRange

AnswerExtractor = Callable[[str, str], CharRange | str | None]
"""A function of the question and the answer: the exact answer's range or text, or None if it has none."""

__all__ = [
    "AnswerExtractor",
    "CharRange",
    "find_property",
    "find_subject",
    "key_phrase",
    "question_keywords",
]
