"""Find which option of a multiple-choice question a reply chooses.

1. Find every mention of an option, by its text or by its letter (`_mentions`).
2. Group the mentions that are accepted or rejected together, as in "B. Mars" or "A or B" (`_groups`).
3. If the reply ends with a group on its own, that group is the choice (`_ends_with_choice`).
4. Otherwise read the groups in order, following declarations, rejections and corrections (`_standing_choice`).
5. The reply chooses an option only if all the mentions that are left name the same one.
"""

import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

from anchor_lens.data.extraction.amounts import Amount, amounts, without_markup
from anchor_lens.data.extraction.exact_answer import with_signs
from anchor_lens.data.extraction.final_answer import NEAR, final_amount, reply_end
from anchor_lens.data.extraction.words import ARTICLES, CharRange, ends_sentence, fold, words

# A letter on its own, and not part of "°C", "it's", "e.g." or "C++".
_LETTER = re.compile(r"(?<![^\W_])(?<![°'’-])(?<!\w\.)[A-Za-z](?![^\W_]|['’-]\w|\.\w|[+#])")
# Words that may stand between a cue and the option that it refers to.
_FILLER = (
    r"(?:\W|\b(?:the|an?|be|it|is|s|option|choice|letter|answer|think|probably|clearly|likely|most|in|at|on|to)\b)*"
)
# The patterns that end in \Z read the text before a mention, and most others the text after it.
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
# The gap between a letter and its text: "B. Mars", "B, which is Mars".
_LETTER_TEXT_GAP = re.compile(r"[^\w\n,;/&]*(?:, )?(?:(?:which is|option|i\.e\.|the|an?)[^\w\n]+)?", re.I)
# The gap between the items of a list: "A, B or maybe C".
_LIST_GAP = re.compile(r"\W*(?:(?:or|and|nor)\W+(?:maybe |perhaps |possibly )?)?(?:(?:option|an?|the)\W+)?", re.I)
_NEXT_LINE = re.compile(r"[^\n]*\n[\s(*-]*")
_OPENS_SENTENCE = re.compile(r"(?:\A|\n|[.!] )[^\w\n]*(?:\d[.)] )?\Z")
_ENDS_SENTENCE = re.compile(r"[^\w\n?.]*(?:[.\n]|\Z)")
# A next word which shows that the mention is just part of a phrase: "A planet", "Mars bars".
_GOES_ON = re.compile(r" +(?!(?:is|and|or|because|since|as)\b)\w", re.I)


class _Mention(NamedTuple):
    """The characters from `start` to `end` of a reply, which name the option of index `option`."""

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
    reply = reply[: reply_end(reply)]
    groups = _groups(reply, _mentions(reply, choices))
    chosen = groups[-1] if _ends_with_choice(reply, groups) else _standing_choice(reply, groups)
    # Two options may have the same text. They count as one choice, and a letter says which is meant.
    if len({choices[mention.option] for mention in chosen}) != 1:
        return None
    deciding_mention = next((mention for mention in chosen if mention.is_letter), chosen[0])
    return deciding_mention.option, _span(reply, chosen)


def _mentions(reply: str, choices: Sequence[str]) -> list[_Mention]:
    """Return every mention of an option, in order. Of two that overlap the longer counts: "New York" hides "York"."""

    def rank(mention: _Mention) -> tuple[int, int, bool, bool]:
        is_exact = fold(reply[mention.start : mention.end]) == fold(choices[mention.option])
        # Where the options are themselves letters, the "A" of "B. A" is a text. Elsewhere it is a letter.
        follows_label = re.fullmatch(r"\W*[A-Z][.):] ", reply[: min(mention.start, 9)])
        is_expected_kind = not mention.is_letter if follows_label else mention.is_letter
        return mention.start, -mention.end, not is_expected_kind, not is_exact

    kept: list[_Mention] = []
    for mention in sorted([*_text_mentions(reply, choices), *_letter_mentions(reply, len(choices))], key=rank):
        if not kept or mention.start >= kept[-1].end:
            kept.append(mention)
    # In "A: C", the "A:" is the prompt's label for an answer.
    if len(kept) > 1 and kept[1].option != 0 and re.fullmatch(r"\s*A:[\s(*]*", reply[: kept[1].start]):
        return kept[1:]
    return kept


def _text_mentions(reply: str, choices: Sequence[str]) -> Iterator[_Mention]:
    """Yield the mentions of the options' texts. An option that is a number or a formula is matched by its value."""
    plain_reply = without_markup(reply)
    # In a calculation only the result counts, though its other numbers may be options too.
    result = final_amount("", reply)
    reply_amounts = [result] if result else amounts(plain_reply)
    reply_tokens, reply_spans = _tokens(reply)
    for option, choice in enumerate(choices):
        choice_value = _value_of_choice(choice)
        if choice_value is not None:
            for amount in reply_amounts:
                if _value(plain_reply, amount) == choice_value:
                    yield _Mention(amount.start, amount.end, option, is_letter=False)
            continue

        choice_tokens, _ = _tokens(choice)
        if not choice_tokens:
            continue
        if len(choice_tokens) > 1 and choice_tokens[0] in ARTICLES:
            choice_tokens = choice_tokens[1:]
        for first, token in enumerate(reply_tokens):
            after = first + len(choice_tokens)
            if token == choice_tokens[0] and reply_tokens[first:after] == choice_tokens:
                yield _Mention(reply_spans[first][0], reply_spans[after - 1][1], option, is_letter=False)


def _value_of_choice(choice: str) -> Fraction | str | None:
    """Return the `_value` of an option that is one number or formula and nothing else. Otherwise return None."""
    text = without_markup(choice).strip(" .")
    choice_amounts = amounts(text)
    if choice_amounts and choice_amounts[0].start == 0 and choice_amounts[0].end == len(text):
        return _value(text, choice_amounts[0])
    return None


def _value(text: str, amount: Amount) -> Fraction | str:
    """Return what an amount is compared by: a number's value, or a formula's text without spaces."""
    if amount.value is not None:
        return amount.value
    return "".join(text[amount.start : amount.end].split())


def _tokens(text: str) -> tuple[list[str], list[CharRange]]:
    """Return a text's folded words without plurals, and their ranges. Signs are kept, so that "C++" is not "C"."""
    spans = [with_signs(text, (word.start, word.end)) for word in words(text)]
    tokens = [re.sub(r"(?<=..[^s])s$|[$°]", "", fold(text[start:end])) for start, end in spans]
    return tokens, spans


def _letter_mentions(reply: str, option_count: int) -> Iterator[_Mention]:
    """Yield the mentions of the options' letters, leaving out the words "a" and "I" and other stray letters."""
    for match in _LETTER.finditer(reply):
        letter = match[0]
        option = ord(letter.upper()) - ord("A")
        if option >= option_count:
            continue
        start, end = match.span()
        before = reply[max(start - NEAR, 0) : start]
        after = reply[end : end + NEAR]
        if letter.islower():
            is_marked = after.startswith(")") or not words(before) or _LABELLED.search(before)
            names_option = is_marked and not _GOES_ON.match(after)
        elif letter in "AI":
            # The article has a capital only where a sentence begins.
            is_mid_sentence_a = letter == "A" and re.search(r"[a-z,] \Z", before)
            names_option = bool(is_mid_sentence_a) or not _GOES_ON.match(after)
        else:
            names_option = True
        if names_option:
            yield _Mention(start, end, option, is_letter=True)


def _groups(reply: str, mentions: list[_Mention]) -> list[list[_Mention]]:
    """Group neighbouring mentions that are accepted or rejected together: "B. Mars", "A or B"."""
    if not mentions:
        return []
    groups = [[mentions[0]]]
    for previous, mention in pairwise(mentions):
        gap = reply[previous.end : mention.start]
        is_letter_and_text = previous.is_letter != mention.is_letter and _LETTER_TEXT_GAP.fullmatch(gap)
        # A letter takes the text after it even if that is another option's, and the reply then chooses neither.
        letter_awaits_text = previous.is_letter and len(groups[-1]) == 1
        is_pair = is_letter_and_text and (previous.option == mention.option or letter_awaits_text)
        # "Not A, B" is a contrast and no list.
        before_previous = reply[max(previous.start - NEAR, 0) : previous.start]
        is_contrast = not any(map(str.isalpha, gap)) and _DENIED.search(before_previous)
        is_list = _LIST_GAP.fullmatch(gap) and not (ends_sentence(gap) or ";" in gap or is_contrast)
        if is_pair or is_list:
            groups[-1].append(mention)
        else:
            groups.append([mention])
    return groups


def _ends_with_choice(reply: str, groups: list[list[_Mention]]) -> bool:
    """Whether the reply ends with an option on its own, such as "**B**", which is not the last line of a list."""

    def opens_sentence(group: list[_Mention]) -> bool:
        return bool(_OPENS_SENTENCE.search(reply[max(group[0].start - NEAR, 0) : group[0].start]))

    def is_whole_sentence(group: list[_Mention]) -> bool:
        return opens_sentence(group) and bool(_ENDS_SENTENCE.match(reply, group[-1].end))

    def is_lone_letter(group: list[_Mention]) -> bool:
        return len(group) == 1 and group[0].is_letter

    if len(groups) < 2:
        return False
    previous, last = groups[-2:]
    if not is_whole_sentence(last) or words(reply[last[-1].end :]):
        return False
    if is_lone_letter(last):
        return not (is_lone_letter(previous) and is_whole_sentence(previous))
    previous_is_list_item = (previous[0].is_letter and opens_sentence(previous)) or is_whole_sentence(previous)
    is_on_new_line = "\n" in reply[previous[-1].end : last[0].start]
    return is_on_new_line and not previous_is_list_item


def _standing_choice(reply: str, groups: list[list[_Mention]]) -> list[_Mention]:
    """Return the last group that is declared or corrected to, or else the first group that is not rejected."""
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
        # A lone "B. Mars is not blue" gives a reason for B, but "A. Venus is not red" in a list rejects A.
        is_lone_labelled_answer = len(groups) == 1 and start == 0 and group[0].is_letter and len(group) > 1
        is_negated = _NEGATED.match(after) and not is_lone_labelled_answer

        if is_negated or _DENIED.search(before) or _DISMISSED.match(after):
            # Only a correction takes back a declared choice.
            if not is_declared or _CORRECTED.search(before):
                rejected_options = {mention.option for mention in group}
                chosen = [mention for mention in chosen if mention.option not in rejected_options]
        elif _DECLARED.search(before) or _PRAISED.match(after):
            chosen = group
            is_declared = True
        elif not chosen:
            chosen = group
        elif (_CORRECTED.search(before) or _CONCLUDED.search(before)) and not _GOES_ON.match(after):
            is_remark = re.match(r" is\b", after)  # "Actually, Venus is the hottest."
            if not is_remark:
                chosen = group
        elif is_next_line and not is_declared and chosen[0].option == 0 and group[0].option == 1:
            # The reply goes through the options line by line. Keeping both means that A is not chosen for being first.
            chosen = chosen[:1] + group
    return chosen


def _span(reply: str, chosen: list[_Mention]) -> CharRange:
    """Return the range of the first chosen mention, or of a letter with its text, as in "(B) Mars"."""
    start = chosen[0].start
    end = chosen[0].end
    if len(chosen) > 1 and _LETTER_TEXT_GAP.fullmatch(reply, end, chosen[1].start):
        end = chosen[1].end
    # Balance the brackets.
    unclosed = reply.count("(", start, end) - reply.count(")", start, end)
    if unclosed < 0 and reply[start - 1 : start] == "(":
        start -= 1
    if unclosed > 0 and reply[end : end + 1] == ")":
        end += 1
    return start, end
