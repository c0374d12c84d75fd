"""Reads the accepted answers out of a gold cell, which may hold a list, a worked solution or reasoning."""

import re

from anchor_lens.data.readers.cells import as_texts, unpack
from anchor_lens.data.replies import answer_in, mentions_reasoning

# What TriviaQA's test split has in place of each answer.
WITHHELD_ANSWER = "<unk>"
# GSM8K ends a worked solution with its answer, and MATH puts that in a box.
_FINAL_LINE = re.compile(r"(?:^|\s)#### ?([^\n#]+)\Z")
_BOX = re.compile(r"\\(?:boxed|fbox) ?\{")
_BAR = re.compile(r"\|\|?")
_BAR_SEMICOLON_OR_LINE = re.compile(r"\|\|?|;|\n")
# In a formula, a command or a character reference, a bar or a semicolon belongs to the answer.
_NOT_A_LIST = re.compile(r"[=^\\{}$<>*]|(?:^|\s)--?[a-z]|&#?\w+;")


def gold_answers(value: object, may_be_list: bool, is_plural: bool) -> list[str]:
    """Return the answers that a cell accepts.

    If `may_be_list`, bars separate answers, as in "Kyiv | Kiev". If the column's name `is_plural` too, so do
    semicolons and line breaks.
    """
    texts = [worked_result(_without_reasoning(text)) for text in as_texts(value)]
    if may_be_list and isinstance(value, str):
        # A list that the cell spells out, or a worked solution's result, is not split any further.
        is_plain_text = unpack(value) is value and texts == [value.strip()]
        if is_plain_text:
            texts = _split_list(texts[0], _BAR_SEMICOLON_OR_LINE if is_plural else _BAR)
    return [text for text in texts if text != WITHHELD_ANSWER]


def _without_reasoning(text: str) -> str:
    """Return the answer that follows a text's reasoning, or the whole text if it lacks either."""
    if not mentions_reasoning(text):
        return text
    return answer_in(text) or text


def worked_result(text: str) -> str:
    """Return the result that a worked solution marks with "####" or in its last box, or else the whole text."""
    final_line = _FINAL_LINE.search(text)
    if final_line:
        return final_line[1].strip()
    boxes = list(_BOX.finditer(text))
    if not boxes:
        return text
    # The result runs to the brace that closes the box, and may have braces of its own.
    rest = text[boxes[-1].end() :]
    depth = 1
    for brace in re.finditer(r"(?<!\\)[{}]", rest):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return rest[: brace.start()].strip() or text
    return text


def _split_list(text: str, separator: re.Pattern[str]) -> list[str]:
    """Split a text into several answers, unless it looks like a formula or a command."""
    parts = [part.strip() for part in separator.split(text)]
    # A list may end with its separator, but 2|x| is a formula.
    ends_with_separator = len(parts) > 2 and parts[0] and not parts[-1]
    may_be_absolute_value = re.search(r"[-+/]\s*\|", text) or text.count("|") == 2
    if ends_with_separator and not may_be_absolute_value:
        parts.pop()
    if _NOT_A_LIST.search(text) or not all(map(_stands_alone, parts)):
        return [text]
    return parts


def _stands_alone(part: str) -> bool:
    """Whether a part could be an answer by itself, unlike a scrap of a formula such as "P(A", "x" or "2 +"."""
    is_balanced = part.count("(") == part.count(")") and part.count("[") == part.count("]")
    is_variable = len(part) == 1 and part.isascii() and part.islower()
    has_letter_or_digit = any(character.isalnum() for character in part)
    ends_with_operator = part.endswith(("+", "-", "/"))
    return is_balanced and has_letter_or_digit and not is_variable and not ends_with_operator
