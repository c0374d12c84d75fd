"""Which option of a multiple-choice question a reply chooses."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from anchor_lens.data.extraction.amounts import Amount, amounts, without_markup
from anchor_lens.data.extraction.exact_answer import with_signs
from anchor_lens.data.extraction.final_answer import NEAR, final_amount, own_end
from anchor_lens.data.extraction.words import ARTICLES, CharRange, ends_sentence, fold, words

_LETTER = re.compile(r"(?<![^\W_])(?<![°'’-])(?<!\w\.)[A-Za-z](?![^\W_]|['’-]\w|\.\w|[+#])")
_FILLER = (
    r"(?:\W|\b(?:the|an?|be|it|is|s|option|choice|letter|answer|think|probably|clearly|likely|most|in|at|on|to)\b)*"
)
_LABELLED = re.compile(r"\b(?:option|choice|letter|answer)(?: is|:)?[\s*]*\Z", re.I)
_DECLARED = re.compile(
    r"(?:\b(?:answer|choice|option|one)(?:\W*:| (?:\w+ ){0,3}(?:is|be)\b)|\\boxed\b(?:\{\\text\w*)?|<answer>|####"
    rf"|\b(?:choose|pick|select|go with)\b){_FILLER}\Z",
    re.I,
)
_CONCLUDED = re.compile(rf"\b(?:so|therefore|thus|hence|leaves)\b{_FILLER}\Z", re.I)
_PRAISED = re.compile(
    r"[^\w\n.]*(?:(?:is |seems |would be )(?:the )?(?:correct|right|best|answer|most (?:likely|appropriate))\b"
    r"|(?:yes|correct)[^\w\n:]*$)",
    re.I | re.M,
)
_DENIED = re.compile(
    r"(?:\b(?:not|never|neither|nor|cannot|unlike|except|than|instead of|rules? out|eliminate|exclude)|n['’]t)\b"
    rf"(?![.,;:!?\n])(?: choose| pick)?{_FILLER}\Z",
    re.I,
)
_NEGATED = re.compile(r"[^\w\n.,;!?]*(?:(?:is|are|was|does|do|would|can|could)(?: ?not|n['’]t)|can['’]t)\b", re.I)
_DISMISSED = re.compile(
    r"[^\w\n.,;!?]*(?:is |are |was |seems )?(?:also )?(?:wrong|incorrect|false|unlikely|ruled out)\b"
    r"|\W*[?:]\W*no(?:pe)?\b(?! \w)|\W*(?:no, )?(?:that|this)(?: is|['’]s) (?:wrong|incorrect)",
    re.I,
)
_CORRECTED = re.compile(r"\b(?:wait|actually|sorry|on second thoughts?|i meant?|correction|no(?=[,.!]))\b", re.I)
_SAME_BREATH = re.compile(r"[^\w\n,;/&]*(?:, )?(?:(?:which is|option|i\.e\.|the|an?)[^\w\n]+)?", re.I)
_LISTED = re.compile(r"\W*(?:(?:or|and|nor)\W+(?:maybe |perhaps |possibly )?)?(?:(?:option|an?|the)\W+)?", re.I)
_NEXT_LINE = re.compile(r"[^\n]*\n[\s(*-]*")
_OPENS_SENTENCE = re.compile(r"(?:\A|\n|[.!] )[^\w\n]*(?:\d[.)] )?\Z")
_ENDS_SENTENCE = re.compile(r"[^\w\n?.]*(?:[.\n]|\Z)")
_GOES_ON = re.compile(r" +(?!(?:is|and|or|because|since|as)\b)\w", re.I)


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
    reply = reply[: own_end(reply)]
    groups = _groups(reply, _mentions(reply, choices))
    chosen = groups[-1] if _closes(reply, groups) else _standing(reply, groups)
    if len({choices[mention.option] for mention in chosen}) != 1:
        return None
    is_pair = chosen[1:] and _SAME_BREATH.fullmatch(reply, chosen[0].end, chosen[1].start)
    start = chosen[0].start
    end = chosen[bool(is_pair)].end
    opened = reply.count("(", start, end) - reply.count(")", start, end)
    start -= opened < 0 and reply[start - 1 : start] == "("
    end += opened > 0 and reply[end : end + 1] == ")"
    return max(chosen, key=lambda mention: mention.is_letter).option, (start, end)


def _closes(reply: str, groups: list[list[_Mention]]) -> bool:
    """Whether the reply ends with an option on its own, such as "**B**", which is not the last line of a list."""

    def is_alone(group: list[_Mention]) -> bool:
        before = reply[max(group[0].start - NEAR, 0) : group[0].start]
        return bool(_OPENS_SENTENCE.search(before) and _ENDS_SENTENCE.match(reply, group[-1].end))

    if len(groups) < 2 or not is_alone(groups[-1]) or words(reply[groups[-1][-1].end :]):
        return False
    previous, last = groups[-2:]
    if len(last) == 1 and last[0].is_letter:
        return not (len(previous) == 1 and previous[0].is_letter and is_alone(previous))
    is_labelled = previous[0].is_letter and _OPENS_SENTENCE.search(reply[: previous[0].start][-NEAR:])
    is_set_apart = "\n" in reply[previous[-1].end : last[0].start]
    return is_set_apart and not is_labelled and not is_alone(previous)


def _standing(reply: str, groups: list[list[_Mention]]) -> list[_Mention]:
    """The last choice that is declared or corrected to, else the first that is not rejected."""
    chosen: list[_Mention] = []
    is_declared = False
    previous_end = 0
    for group in groups:
        start = group[0].start
        end = group[-1].end
        before = reply[max(previous_end, start - NEAR) : start]
        after = reply[end : end + NEAR]
        is_next_line = _NEXT_LINE.fullmatch(reply, previous_end, start)
        previous_end = end
        # A lone "B. Mars is not blue" gives a reason, and "A. Venus is not red" in a list a verdict.
        is_negated = _NEGATED.match(after) and not (len(groups) == 1 and group[0].is_letter and group[1:] and not start)
        if is_negated or _DENIED.search(before) or _DISMISSED.match(after):
            if not is_declared or _CORRECTED.search(before):
                chosen = [mention for mention in chosen if all(mention.option != other.option for other in group)]
        elif _DECLARED.search(before) or _PRAISED.match(after):
            chosen = group
            is_declared = True
        elif not chosen or ((_CORRECTED.search(before) or _CONCLUDED.search(before)) and not _GOES_ON.match(after)):
            is_remark = chosen and re.match(r" is\b", after)  # "Actually, Venus is the hottest."
            chosen = chosen if is_remark else group
        elif is_next_line and not is_declared and chosen[0].option == 0 and group[0].option == 1:
            chosen = chosen[:1] + group  # The options are being gone through, line by line.
    return chosen


def _groups(reply: str, mentions: list[_Mention]) -> list[list[_Mention]]:
    """Mentions that stand or fall together: "B. Mars", "A or B"."""
    groups = [mentions[:1]] if mentions else []
    for one, other in pairwise(mentions):
        gap = reply[one.end : other.start]
        is_pair = one.is_letter != other.is_letter and bool(_SAME_BREATH.fullmatch(gap))
        is_pair = is_pair and (one.option == other.option or (one.is_letter and len(groups[-1]) == 1))
        is_turn = not any(map(str.isalpha, gap)) and _DENIED.search(reply[max(one.start - NEAR, 0) : one.start])
        if is_pair or (_LISTED.fullmatch(gap) and not (ends_sentence(gap) or ";" in gap or is_turn)):
            groups[-1].append(other)
        else:
            groups.append([other])
    return groups


def _mentions(reply: str, choices: Sequence[str]) -> list[_Mention]:
    """Every option named, in order. Of two that overlap the longer counts: "New York" hides "York"."""

    def rank(mention: _Mention) -> tuple[int, int, bool, bool]:
        is_exact = fold(reply[mention.start : mention.end]) == fold(choices[mention.option])
        # Where the options are themselves letters, the "A" of "B. A" is a text.
        is_expected = mention.is_letter != bool(re.fullmatch(r"\W*[A-Z][.):] ", reply[: min(mention.start, 9)]))
        return mention.start, -mention.end, not is_expected, not is_exact

    kept: list[_Mention] = []
    for mention in sorted([*_texts(reply, choices), *_letters(reply, len(choices))], key=rank):
        if not kept or mention.start >= kept[-1].end:
            kept.append(mention)
    is_prompts_label = kept[1:] and kept[1].option and re.fullmatch(r"\s*A:[\s(*]*", reply[: kept[1].start])
    return kept[1:] if is_prompts_label else kept


def _texts(reply: str, choices: Sequence[str]) -> Iterator[_Mention]:
    plain = without_markup(reply)
    result = final_amount("", reply)
    numbers = [result] if result else amounts(plain)
    said, spans = _tokens(reply)
    for option, choice in enumerate(choices):
        written = without_markup(choice).strip(" .")
        found = amounts(written)
        if found and found[0][:2] == (0, len(written)):
            same = (one for one in numbers if _value(plain, one) == _value(written, found[0]))
            yield from (_Mention(one.start, one.end, option, False) for one in same)
            continue
        wanted = _tokens(choice)[0]
        wanted = wanted[len(wanted) > 1 and wanted[0] in ARTICLES :]
        for index, token in enumerate(said) if wanted else ():
            if token == wanted[0] and said[index : index + len(wanted)] == wanted:
                yield _Mention(spans[index][0], spans[index + len(wanted) - 1][1], option, False)


def _value(text: str, amount: Amount) -> object:
    written = "".join(text[amount.start : amount.end].split())
    return written if amount.value is None else amount.value


def _tokens(text: str) -> tuple[list[str], list[CharRange]]:
    """Each word without its plural but with its signs, so that "-5 m" is not "5 m" nor "C++" "C"; and its range."""
    spans = [with_signs(text, (word.start, word.end)) for word in words(text)]
    return [re.sub(r"(?<=..[^s])s$|[$°]", "", fold(text[start:end])) for start, end in spans], spans


def _letters(reply: str, count: int) -> Iterator[_Mention]:
    for match in _LETTER.finditer(reply):
        letter = match[0]
        (start, end) = match.span()
        option = ord(letter.upper()) - ord("A")
        before = reply[max(start - NEAR, 0) : start]
        after = reply[end : end + NEAR]
        if option >= count:
            continue
        if letter.islower():
            is_letter = not _GOES_ON.match(after) and (
                after[:1] == ")" or not words(before) or _LABELLED.search(before)
            )
        else:
            # The article has a capital only where a sentence begins.
            is_inside = letter == "A" and re.search(r"[a-z,] \Z", before)
            is_letter = letter not in "AI" or is_inside or not _GOES_ON.match(after)
        if is_letter:
            yield _Mention(start, end, option, True)
