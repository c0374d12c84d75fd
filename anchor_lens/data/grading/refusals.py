"""Tell a refusal from an answer."""

from anchor_lens.data.extraction.words import fold


def is_refusal(text: str) -> bool:
    """Whether `text` declines to answer and offers no answer."""
    return fold(text).strip(" .") in ("i don't know", "i do not know", "unknown")
