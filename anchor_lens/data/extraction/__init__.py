"""Find the exact question and the exact answer as character ranges. Nothing here sees a gold answer."""

from collections.abc import Callable

from anchor_lens.data.extraction.keywords import question_keywords as question_keywords
from anchor_lens.data.extraction.phrases import key_phrase as key_phrase
from anchor_lens.data.extraction.subject import find_property as find_property
from anchor_lens.data.extraction.subject import find_subject as find_subject
from anchor_lens.data.extraction.words import CharRange as CharRange

AnswerExtractor = Callable[[str, str], CharRange | str | None]
"""A function of the question and the answer: the exact answer's range or text, or None if it has none."""
