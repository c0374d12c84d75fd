"""Which option of a multiple-choice question a reply chooses."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from anchor_lens.data.extraction.words import ARTICLES, CharRange, ends_sentence, stem, words

# How much of the text on either side of an option is read for its role.
_NEAR = 80
_LETTER = re.compile(r"(?<![^\W_])(?<![°'’-])(?<!\w\.)[A-Za-z](?![^\W_]|['’-]\w|\.\w)")
_FILLER = r"(?:\W|\b(?:the|an?|be|it|is|option|choice|letter|answer|think|probably|clearly|likely|most|in|at|on|to)\b)*"
_LABELLED = re.compile(r"\b(?:option|choice|letter|answer)(?: is|:)?[\s*]*\Z", re.I)
_DECLARED = re.compile(
    rf"(?:\b(?:answer|choice|option|one)(?:\W*:| (?:\w+ ){{0,3}}(?:is|be)\b)|\\boxed\b(?:\{{\\text\w*)?|<answer>|####"
    rf"|\b(?:choose|pick|select|go with|therefore|thus|hence|leaves)\b){_FILLER}\Z",
    re.I,
)
_PRAISED = re.compile(
    r"[^\w\n]*(?:is |seems )?(?:the )?(?:correct|right|best|answer|most)\b(?! answer ?(?:is|:))", re.I
)
_DENIED = re.compile(
    r"(?:\b(?:not|never|neither|nor|cannot|unlike|except|than|instead of|rules? out|eliminate|exclude)|n['’]t)\b"
    rf"(?![.,;:!?\n])(?: choose| pick)?{_FILLER}\Z",
    re.I,
)
_DISMISSED = re.compile(
    r"[^\w\n.,;!?]*(?:(?:(?:is|are|was|does|do|would|can|could)(?: ?not|n['’]t)|can['’]t)\b"
    r"|(?:is |are |was |seems )?(?:also )?(?:wrong|incorrect|false|unlikely|ruled out)\b)"
    r"|\W*\?\W*(?:no|nope)\b",
    re.I,
)
_CORRECTED = re.compile(
    r"\b(?:wait|actually|sorry|on second thoughts?|i meant?|correction|no(?=[,.!])|(?:that|this)(?: is|['’]s) wrong)\b",
    re.I,
)
_SAME_BREATH = re.compile(r"[^\w\n,;/&]*(?:, )?(?:(?:which is|option|i\.e\.)[^\w\n]*)?", re.I)
_LISTED = re.compile(r"\W*(?:(?:or|and|nor)\W+(?:maybe |perhaps |possibly )?)?(?:(?:option|an?|the)\W+)?", re.I)
_AFTER_LETTER = re.compile(r" +(?:is|was|and|or|because|since|as|seems|would|fits|it is)\b", re.I)


class _Mention(NamedTuple):
    start: int
    end: int
    option: int
    is_letter: bool


def chosen_option(reply: str, choices: Sequence[str]) -> tuple[int, CharRange] | None:
    """The option that a reply finally chooses, by its letter or by its text.

    Args:
        reply: The answer, without any reasoning block.
        choices: The options' texts, which were lettered A, B, C and so on.

    Returns:
        The option's index and the range of characters that names it. None if the reply chooses none, or several.
    """
    chosen: list[_Mention] = []
    is_declared, previous_end = False, 0
    for group in _groups(reply, _mentions(reply, choices)):
        start, end = group[0].start, group[-1].end
        before, after = reply[max(previous_end, start - _NEAR) : start], reply[end : end + _NEAR]
        gap, previous_end = reply[previous_end:start], end
        if _DENIED.search(before) or _DISMISSED.match(after):
            if not is_declared or _CORRECTED.search(gap):
                chosen = [mention for mention in chosen if all(mention.option != other.option for other in group)]
        elif _DECLARED.search(before) or _PRAISED.match(after):
            chosen, is_declared = group, True
        elif not chosen or _CORRECTED.search(before):
            chosen = group
        elif not is_declared and group[0].is_letter and chosen[0].is_letter and before.rstrip(" (*-").endswith("\n"):
            chosen = chosen + group  # The options are being gone through, line by line.
    if len({mention.option for mention in chosen}) != 1:
        return None
    last = chosen[1] if chosen[1:] and _SAME_BREATH.fullmatch(reply, chosen[0].end, chosen[1].start) else chosen[0]
    start, end = chosen[0].start, last.end
    opened = reply.count("(", start, end) - reply.count(")", start, end)
    return chosen[0].option, (
        start - (opened < 0 and reply[start - 1 : start] == "("),
        end + (opened > 0 and reply[end : end + 1] == ")"),
    )


def _groups(reply: str, mentions: list[_Mention]) -> list[list[_Mention]]:
    """Mentions that stand or fall together: "B. Mars", "A or B"."""
    groups = [mentions[:1]] if mentions else []
    for one, other in pairwise(mentions):
        gap = reply[one.end : other.start]
        is_pair = one.is_letter != other.is_letter and _SAME_BREATH.fullmatch(gap)
        is_denied = _DENIED.search(reply[max(one.start - _NEAR, 0) : one.start]) and not any(map(str.isalpha, gap))
        is_list = _LISTED.fullmatch(gap) and not ends_sentence(gap) and ";" not in gap and not is_denied
        if (is_pair and (one.option == other.option or len(groups[-1]) == 1)) or is_list:
            groups[-1].append(other)
        else:
            groups.append([other])
    return groups


def _mentions(reply: str, choices: Sequence[str]) -> list[_Mention]:
    """Every option named, in order. Of two that overlap the longer counts: "New York" hides "York"."""
    found = [*_texts(reply, choices), *_letters(reply, len(choices))]
    kept: list[_Mention] = []
    for mention in sorted(found, key=lambda mention: (mention.start, -mention.end, not mention.is_letter)):
        if not kept or mention.start >= kept[-1].end:
            kept.append(mention)
    return kept


def _texts(reply: str, choices: Sequence[str]) -> Iterator[_Mention]:
    said = words(reply)
    stems = [stem(word) for word in said]
    for option, choice in enumerate(choices):
        parts = words(choice)
        wanted = [stem(word) for word in parts[len(parts) > 1 and parts[0].key in ARTICLES :]]
        for index in range(len(said)) if wanted else ():
            if stems[index : index + len(wanted)] == wanted:
                yield _Mention(said[index].start, said[index + len(wanted) - 1].end, option, False)


def _letters(reply: str, count: int) -> Iterator[_Mention]:
    for match in _LETTER.finditer(reply):
        letter, (start, end) = match[0], match.span()
        option = ord(letter.upper()) - ord("A")
        before, after = reply[max(start - _NEAR, 0) : start], reply[end : end + _NEAR]
        goes_on = re.match(r" +\w", after) and not _AFTER_LETTER.match(after)
        if letter.islower():
            is_letter = not goes_on and (after[:1] == ")" or not words(before) or _LABELLED.search(before))
        else:
            is_letter = letter not in "AI" or not goes_on
        if option < count and is_letter:
            yield _Mention(start, end, option, True)
