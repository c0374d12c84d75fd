"""Find the exact question and the exact answer as character ranges. Nothing here sees a gold answer."""

from anchor_lens.data.extraction.exact_answer import key_phrase
from anchor_lens.data.extraction.exact_question import find_property, find_subject, question_keywords
from anchor_lens.data.extraction.words import CharRange

__all__ = ["CharRange", "find_property", "find_subject", "key_phrase", "question_keywords"]
