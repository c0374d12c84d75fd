"""A cell of gold answers as the answers that it accepts: out of lists, worked solutions and reasoning."""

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
    """Bars separate answers. In a column whose name is plural, so do semicolons and line breaks."""
    texts = [worked_result((mentions_reasoning(text) and answer_in(text)) or text) for text in as_texts(value)]
    if may_be_list and isinstance(value, str) and unpack(value) is value and texts == [value.strip()]:
        texts = _listed(texts[0], _BAR_SEMICOLON_OR_LINE if is_plural else _BAR)
    return [text for text in texts if text != WITHHELD_ANSWER]


def worked_result(text: str) -> str:
    """The result that a worked solution marks, or else the whole text."""
    final = _FINAL_LINE.search(text)
    if final:
        return final[1].strip()
    start = max((box.end() for box in _BOX.finditer(text)), default=None)
    depth = 1
    for brace in re.finditer(r"(?<!\\)[{}]", text[start:]) if start else ():
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return text[start:][: brace.start()].strip() or text
    return text


def _listed(text: str, separator: re.Pattern[str]) -> list[str]:
    parts = [part.strip() for part in separator.split(text)]
    if not parts[-1] and len(parts) > 2 and parts[0] and not re.search(r"[-+/]\s*\|", text) and text.count("|") != 2:
        parts.pop()  # a list may end with its separator, but 2|x| is a formula
    if _NOT_A_LIST.search(text) or not all(map(_stands_alone, parts)):
        return [text]
    return parts


def _stands_alone(part: str) -> bool:
    is_balanced = part.count("(") == part.count(")") and part.count("[") == part.count("]")
    is_variable = len(part) == 1 and part.isascii() and part.islower()
    return is_balanced and not is_variable and any(character.isalnum() for character in part) and part[-1] not in "+-/"
