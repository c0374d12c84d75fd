"""Turn a text into terms: its words and numbers, in the one form in which the grader compares them.

1. Rewrite notation that would split badly into words: LaTeX, footnote marks, dates, signs (`_REWRITES`).
2. Split the text into words, and note the sentence of each word and the punctuation before it.
3. Read numbers, which may take several words, into digits. Write out short forms such as "Mt".
4. Give each term a key without its plural or its regional spelling (`_SPELLINGS`).

So "Twenty-one colours" has the words "21" and "colours", and the keys "21" and "color".
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from anchor_lens.data.extraction.amounts import read_number
from anchor_lens.data.extraction.words import (
    FUNCTION_WORDS,
    MONTHS,
    Word,
    ends_sentence,
    fold,
    gap_before,
    word_set,
    words,
)

# Words that make a name into another name, whether added or dropped: Sudan, South Sudan.
QUALIFIERS = word_set(
    "north south east west northern southern eastern western northeast northwest southeast southwest "
    "central equatorial new upper lower inner outer lesser latin democratic vice deputy anti non pre post "
    "minus half semi table beach"
)
# Words that say what kind of thing a name is, and can be left out: Pacific, Pacific Ocean.
KINDS = word_set(
    "river lake sea ocean bay gulf strait mount mountain mountains island islands isle desert valley "
    "canal county province region state republic kingdom empire dynasty family tribe people language "
    "company corporation incorporated limited group motor motors records studios pictures brothers club "
    "fc team band party church university college stadium racecourse airport award awards prize film "
    "movie music novel series show magazine disease syndrome gland muscle bone tree period era "
    "area surname section"
)
# Heads of many names, which say too little alone.
COMMON_HEADS = KINDS | word_set(
    "city town states union nations war day house park street road square bridge tower hall palace castle "
    "school museum station cup league games act united man great"
)
# What follows a letter to make another symbol of it: O-, C#, A*.
SIGNS = word_set("plus minus sharp flat star")
YES_OR_NO = dict.fromkeys(("yes", "yeah", "yep", "true"), True) | dict.fromkeys(("no", "nope", "false"), False)
GENERATIONS = word_set("junior senior")
NEGATIONS = word_set("not never neither nor isnt wasnt arent werent dont doesnt didnt cannot cant unlike")
APPROXIMATIONS = word_set("approximately roughly nearly almost circa c ca some least age aged ad ce")

SHORT_FORMS = {month[:3]: month for month in MONTHS if month != "january"} | {
    "sept": "september",
    "st": "saint",
    "mt": "mount",
    "dr": "doctor",
    "jr": "junior",
    "sr": "senior",
    "bros": "brothers",
    "inc": "incorporated",
    "ltd": "limited",
    "corp": "corporation",
    "vs": "versus",
    "km": "kilometres",
    "cm": "centimetres",
    "kg": "kilograms",
    "ft": "feet",
    "foot": "feet",
    "lb": "pounds",
    "lbs": "pounds",
    "hrs": "hours",
    "bce": "bc",
    "gray": "grey",
}

SAME_COUNTRY = (
    ("United States", "United States of America", "USA", "US"),
    ("United Kingdom", "UK"),
    ("Soviet Union", "USSR"),
)

# Short given names that do not begin the name they stand for.
NICKNAMES = {
    short: full
    for full, shorts in {
        "andrew": "andy",
        "anthony": "tony",
        "charles": "charlie chuck",
        "david": "dave",
        "edward": "eddie ted",
        "elizabeth": "liz betty beth",
        "henry": "harry hank",
        "james": "jim jimmy",
        "john": "jack johnny",
        "joseph": "joe joey",
        "katherine": "kate katie kathy",
        "margaret": "maggie peggy",
        "michael": "mike mick",
        "nicholas": "nick",
        "richard": "dick rick",
        "robert": "bob bobby",
        "stephen": "steve",
        "thomas": "tom tommy",
        "william": "bill billy",
    }.items()
    for short in shorts.split()
}


_ROMAN_UNITS = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")
# Larger numerals are mostly something else: DC, MD, XL, Li.
ROMAN = {"x" * (value // 10) + _ROMAN_UNITS[value % 10]: str(value) for value in range(1, 40)}
_BLOOD_GROUP = r"(?i)\b(AB|[ABO]|Rh)[ -](?:RhD?[ -])?"
_NO_NOUN = r"\b(?! (?!blood|is|and|or|type)[a-z])"  # "a positive charge"
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        # LaTeX commands that only set type.
        (r"\\(?:text\w*|math(?:rm|bf|it|sf)|mbox|operatorname) ?\{([^{}]{0,200})\}", r"\1"),
        (r"\\(?:boxed|fbox)\b", ""),
        # Footnote marks, also where lost markup has run them into a word or a year.
        (r"\[\d+\]|(?:(?<=[a-z]{3})|(?<=\d{4}))[¹²³⁴-⁹]+|(?<=[a-zà-ÿ]{3})[1-9]{1,3}(?= ?[.,])", ""),
        (
            r"(\b(?:in|since|until|and|[A-Z][a-z]+(?: \d\d?\w*,)?) ?(?:1\d|20)\d\d)[1-9]{1,3}(?=\.(?!\d))",
            r"\1",
        ),
        # "1969-07-20" becomes "20 july 1969", and "1914-18" becomes "1914-1918".
        (
            r"\b(\d{4})-(0[1-9]|1[0-2])-(\d\d)(?:[ T][\d:]+)?\b",
            lambda date: f"{date[3]} {MONTHS[int(date[2]) - 1]} {date[1]}",
        ),
        (r"\b(1\d|20)(\d\d) ?[-–/] ?(\d\d)\b(?![-/])", r"\1\2-\1\3"),
        # Missing spaces: "5km", "inParis".
        (r"(?<=[A-Za-z]{2})(?=\d)|(?<=\d)(?!(?i:st|nd|rd|th|s)\b)(?=[A-Za-z])", " "),
        (r"\b([a-z]{2,}|The)(?=[A-Z])", r"\1 "),
        # "1960's" becomes "1960s", "-5" becomes "minus 5", and ".5" becomes "0.5".
        (r"(?<=\d)['’]s\b", "s"),
        (r"(?<![^\s(*={:])(?:[$£€¥]?[-−]|[-−][$£€¥]|[Nn]egative )(?=\.?\d)", "minus "),
        (r"(?<![\w.])\.(?=\d)", "0."),
        # A fraction is one term, so that neither half matches alone or in the other's place.
        (r"(?<![\d/])\d{1,3}(?:/\d+){1,2}", lambda fraction: fraction[0].replace("/", ":")),
        # Eras and times of day.
        (r"\bB\. ?C\b(?:\. ?E\b)?", "BC"),
        (r"\bA\. ?D\b|\bC\. ?E\b|\bCE\b", "AD"),
        (r"(?i)(?<=\d) ?([ap])\.m\b", r" \1m"),
        # Signs become words, since splitting would drop them and make "C++", "C#" and "C" the same.
        (r"(?<=[A-Za-z])\+\+", " plus plus"),
        (r"\b([A-Z]{1,2}(?=\+)|[A-Z][a-z]+(?=\+(?!\w)))\+(?:ve\b)?", r"\1 plus"),
        (r"\b([A-Z][A-Za-z]?)[-−–⁻](?:ve\b|(?![\w-]))", r"\1 minus"),
        (rf"{_BLOOD_GROUP}pos(?:itive)?{_NO_NOUN}", r"\1 plus"),
        (rf"{_BLOOD_GROUP}neg(?:ative)?{_NO_NOUN}", r"\1 minus"),
        (r"\b([A-Z])\*(?![\w*])(?<!\*.\*)", r"\1 star"),
        (r"\b([A-G])[#♯]", r"\1 sharp"),
        (r"\b([A-G])♭", r"\1 flat"),
        ("&", " and "),
        ("%| per cent", " percent"),
    )
]
# Plurals, then spellings that vary: colour, centre, realize, a final "e", sulphur, anaemia, travelled.
_SPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=...)ies$", "y"),
        (r"(?:(?<=[sxzo])|(?<=[cs]h))es$|(?<=..[^s])s$", ""),
        (r"(?<=...)our", "or"),
        (r"(?<=[tb])re$", "er"),
        (r"(?<=...[iy])z", "s"),
        (r"(?<=...[sxzoh])e$", ""),
        ("ph", "f"),
        ("ae", "e"),
        (r"(?<=...)([^aeiou\d])\1", r"\1"),
    )
]
# How many words one number may take.
_LONGEST_NUMBER = 12


class Term(NamedTuple):
    """A word or a number of a text."""

    text: str
    """As it is written. For a number of several words, the first word."""
    word: str
    """Folded, with numbers in digits and short forms written out."""
    key: str
    """The word without its plural or its regional spelling."""
    joined: bool
    """Whether the term follows another with no punctuation between them but a hyphen or an apostrophe."""
    sentence: int
    """The number of the term's sentence, from 0."""
    gap: str
    """The characters between the term and the previous word."""

    @property
    def is_capitalised(self) -> bool:
        return self.text[0].isupper()

    @property
    def is_number(self) -> bool:
        return self.word[0].isdigit()

    @property
    def is_content(self) -> bool:
        """Whether the term is no function word, or is one used in a name: "Will Smith", "vitamin A"."""
        return self.word not in FUNCTION_WORDS or self.text in ("Will", "May") or (self.text == "A" and self.joined)


Terms = tuple[Term, ...]


@lru_cache(maxsize=4096)
def terms(text: str) -> Terms:
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    text_words = words(text)
    gaps = [gap_before(text, text_words, index) for index in range(len(text_words))]
    joined = [index > 0 and fold(gap).strip(" \t") in ("", "-", "'") for index, gap in enumerate(gaps)]

    result: list[Term] = []
    index = 0
    sentence = 0
    while index < len(text_words):
        # The full stop of a list's "1." or "a." ends no sentence.
        if index > 0 and ends_sentence(gaps[index]) and len(text_words[index - 1].key) != 1:
            sentence += 1
        ahead = slice(index, index + _LONGEST_NUMBER)
        word, word_count = _read_term(text_words[ahead], gaps[ahead])
        if joined[index] and word in ("i", "v", "x") and _is_numeral_after_name(text_words, joined, index):
            word = ROMAN[word]
        if text_words[index].key != "'s":
            result.append(Term(text_words[index].text, word, _key(word), joined[index], sentence, gaps[index]))
        index += word_count
    return tuple(result)


def _read_term(ahead: Sequence[Word], gaps: Sequence[str]) -> tuple[str, int]:
    """Return the `word` of the term that `ahead` starts with, and how many of those words the term takes."""
    unbroken_keys = [ahead[0].key]
    for word, gap in zip(ahead[1:], gaps[1:], strict=True):
        is_comma_in_number = gap.strip() == "," and unbroken_keys[-1] == "thousand"  # "two thousand, five hundred"
        if gap.strip() not in ("", "-") and not is_comma_in_number:
            break
        unbroken_keys.append(word.key)
    number = read_number(unbroken_keys)
    if number:
        return number
    key = ahead[0].key.replace("'", "") or ahead[0].text
    if len(key) > 1 and key in ROMAN:
        return ROMAN[key], 1
    return SHORT_FORMS.get(key, key), 1


def _is_numeral_after_name(text_words: Sequence[Word], joined: Sequence[bool], index: int) -> bool:
    """Whether a lone I, V or X is a numeral. It is in "Elizabeth I", but not in "so I think" or "John V. Smith"."""
    previous = text_words[index - 1]
    is_last_word = index + 1 == len(text_words)
    ends_name = is_last_word or not joined[index + 1] or text_words[index + 1].key in FUNCTION_WORDS
    return ends_name and len(previous.key) > 2 and previous.key not in FUNCTION_WORDS


@lru_cache(maxsize=65536)
def _key(word: str) -> str:
    if word.isalpha() and word not in FUNCTION_WORDS:
        for pattern, replacement in _SPELLINGS:
            word = pattern.sub(replacement, word)
    return word


def skeleton(key: str) -> str:
    """Return a word's consonants without its ending: "wrote", "write" and "written" all give "wrt"."""
    without_ending = re.sub(r"(?<=...)(?:ing|ed|en|er|or)$", "", key)
    return without_ending[:1] + re.sub(r"[aeiouy]|(.)(?=\1)", "", without_ending[1:])


def keys(row: Iterable[Term]) -> list[str]:
    return [term.key for term in row]


def content(row: Sequence[Term]) -> Terms:
    return tuple(term for term in row if term.is_content)
