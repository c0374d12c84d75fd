"""Split a text into words, sentences and chunks (dates, numbers, names and phrases).

Each word keeps its offsets in the original text, so a match on normalised words can be given as a range of characters.
This file also has the English word lists that extraction and grading share.
"""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Literal, NamedTuple


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


ARTICLES = word_set("a an the")
QUESTION_WORDS = word_set("who whom whose what which when where why how")
AUXILIARIES = word_set(
    "am is are was were be been being do does did has have had can could will would shall should may might must"
)
PREPOSITIONS = word_set(
    "about above across after against along among around as at before behind below beneath between by "
    "during for from in inside into like near of off on onto out over per since through throughout to "
    "toward towards under until up upon via with within without"
)
PRONOUNS = word_set(
    "i me my you your he him his she her it its we our they them their this that these those there 's "
    "i'm i'd i've i'll you're they're"
)
CONNECTIVES = word_set(
    "and or but nor so if than then because while although though however also both either not very just"
)
FUNCTION_WORDS = ARTICLES | QUESTION_WORDS | AUXILIARIES | PREPOSITIONS | PRONOUNS | CONNECTIVES

MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
NUMBER_WORDS = dict(
    zip(
        "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "  # noqa: SIM905
        "sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety".split(),
        [*range(20), *range(20, 100, 10)],
        strict=True,
    )
)
SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}

NAME_PARTICLES = word_set("de del della der des di du da dos van von le la el al bin ibn ben y et")
TITLES = word_set(
    "mr mrs ms dr sir dame lord lady king queen prince princess emperor empress pope president senator "
    "general captain admiral professor saint st rev"
)
NATIONALITIES = word_set(
    "african american arab asian australian austrian belgian brazilian british canadian chinese danish "
    "dutch egyptian english european french gaelic german greek indian irish italian japanese korean "
    "mexican norwegian persian polish portuguese roman russian scottish spanish swedish swiss turkish welsh"
)
ABBREVIATIONS = word_set("mr mrs ms dr st mt ft jr sr vs prof rev gen lt col capt sgt bros co vol approx")

# Words that frame a question or an answer without being what it is about.
FRAMING_WORDS = word_set(
    "called known named name names referred refers refer termed term titled considered located found "
    "situated based used made given said means mean meaning answer question according such some any other "
    "many much most more several various often commonly typically generally usually mainly primarily "
    "originally currently actually approximately probably maybe perhaps likely widely officially "
    "specifically including include includes sure think believe sorry know don't isn't only same each "
    "here type kind sort come comes came take takes took get gets got became become well"
)
STOP_WORDS = FUNCTION_WORDS | FRAMING_WORDS


CharRange = tuple[int, int]
"""Half-open character offsets in the original string."""

# Unicode gives these letters no decomposition into a base letter and an accent.
_PLAIN = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "æ": "ae", "œ": "oe", "ı": "i", "ħ": "h"}
    | dict.fromkeys("’‘`´ʼʻ", "'")
    | dict.fromkeys("‐‑–—−", "-")
)
# Matched against the stand-ins of `_shape`: a number with separators, a word, a possessive "'s", or a run of symbols.
_WORD_SHAPE = re.compile(r"\d+(?:[.,:]\d+)+[a-z]*|[a-z\d]+(?:'(?!s\b)[a-z]+)*|(?<=\S)'s\b|\x00[\x00x]*")


class Word(NamedTuple):
    """A word as written (`text`), its folded form for comparisons (`key`), and its character offsets."""

    text: str
    key: str
    start: int
    end: int


def fold(text: str) -> str:
    """Remove case, accents and typographic variants: "São" becomes "sao". The text's length may change."""
    if text.isascii():
        return text.lower().replace("`", "'")
    decomposed = unicodedata.normalize("NFKD", text.replace("´", "'")).casefold()
    return "".join(char for char in decomposed if not _is_accent(char)).translate(_PLAIN)


@cache
def _is_accent(char: str) -> bool:
    # Other combining marks, such as Japanese voicing and Indic vowels, tell words apart.
    return "\u0300" <= char <= "\u036f" or "\ufe00" <= char <= "\ufe0f"


def words(text: str) -> list[Word]:
    """Split a text into words. "3.14", "don't" and an emoji are one word each, and so is a possessive "'s"."""
    shape = "".join(map(_shape, text))
    text_words = []
    for match in _WORD_SHAPE.finditer(shape):
        start, end = match.span()
        written = text[start:end]
        key = fold(written)
        if key:  # A stray accent folds to nothing.
            text_words.append(Word(written, key, start, end))
    return text_words


@cache
def _shape(char: str) -> str:
    """Return one ASCII stand-in for a character, since `re` does not count combining marks as part of a word.

    Outside ASCII, a letter, mark or digit becomes "x", a symbol such as an emoji NUL, and anything else a space.
    """
    if char in "'’ʼ´`":
        return "'"
    if char.isascii():
        return char.lower()
    category = unicodedata.category(char)
    if category[0] in "LMN":
        return "x"
    return "\0" if category == "So" and char not in "°®™©" else " "


def stem(word: Word) -> str:
    """Return a word's key without its inflection: "played" and "plays" both give "play"."""
    return re.sub(r"(?<=...)(?:ing|ed|es|e|s)$", "", word.key)


def cover(run: Sequence[Word]) -> CharRange:
    """Return the range of characters from the first word to the last."""
    return run[0].start, run[-1].end


def gap_before(text: str, text_words: Sequence[Word], index: int) -> str:
    """Return the characters between a word and the previous word.

    The full stop of an initial or an abbreviation is left out, so that "Dr. Jones" is not read as two sentences.
    """
    word = text_words[index]
    if index == 0:
        return text[: word.start]
    previous = text_words[index - 1]
    gap = text[previous.end : word.start]
    if previous.key == "no" and word.key[0].isdigit():  # "No. 5"
        return gap.removeprefix(".")
    is_initial = len(previous.key) == 1 and previous.key.isalpha()
    # In "vitamin C. It is ...", the capital of "It" shows that the full stop does end a sentence.
    opens_sentence = word.text.istitle() and word.key in FUNCTION_WORDS - {"a", "i"}
    if (is_initial or previous.key in ABBREVIATIONS) and not opens_sentence:
        return gap.removeprefix(".")
    return gap


def ends_sentence(gap: str) -> bool:
    return re.search(r"[.!?]\S*\s|[\n。]", gap) is not None


def sentences(text: str) -> list[CharRange]:
    """Return the range of each sentence or line, with its punctuation and without the space around it."""
    text_words = words(text)
    starts = [0]
    for index in range(1, len(text_words)):
        gap = gap_before(text, text_words, index)
        if ends_sentence(gap):
            # An opening quotation mark or bracket belongs to the new sentence.
            opening_marks = re.split(r"[\s。]", gap)[-1]
            starts.append(text_words[index].start - len(opening_marks))

    ranges = []
    for start, end in pairwise([*starts, len(text)]):
        sentence = text[start:end]
        if sentence.strip():
            indent = len(sentence) - len(sentence.lstrip())
            ranges.append((start + indent, start + len(sentence.rstrip())))
    return ranges


Kind = Literal["quote", "date", "number", "name", "phrase"]

# To find chunks, a text is rewritten as one tag for each word, after a comma where punctuation precedes the word.
# The tags: m month, d day, y year, n other number, N name, o "of", t "the", p particle, s "'s", w other content word,
# and "-" any other stop word. "Born on May 3, 1950" is "N-md,y".
_GRAMMAR = re.compile(
    r"(?P<date>do?m(?:,?y)?|md(?:,?y)?|mo?,?y|y(?![nNw]))"
    r"|(?P<number>[dyn]+)"
    r"|(?P<name>[Nm](?:[Nm]|(?:ot?|t|p+|s)N)*(?:d(?![wN]))?)"
    r"|(?P<phrase>w+)"
)
_QUOTED = re.compile(r"""(?<!\w)(?:"+[^"\s][^"\n]*"(?!"?\w)|“[^”\n]+”|['‘]\w(?:[^'’\n]|['’]\w)*['’](?!\w))""")
# These gaps between two words do not break a chunk.
_JOINERS = ("", "-", "–", "&", "/")


@dataclass(frozen=True)
class Chunk:
    """A run of a passage's words, from index `first` to index `last` inclusive."""

    kind: Kind
    first: int
    last: int


class Passage:
    """A text with its words, the gap before each word, and its chunks."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.words = words(text)
        self.gaps = [gap_before(text, self.words, index) for index in range(len(self.words))]
        self.opens_sentence = [index == 0 or ends_sentence(gap) for index, gap in enumerate(self.gaps)]
        self.chunks = list(self._parse())
        """The dates, numbers, names and phrases, in order. They do not overlap."""

    def words_of(self, chunk: Chunk) -> list[Word]:
        return self.words[chunk.first : chunk.last + 1]

    def _parse(self) -> Iterator[Chunk]:
        """Find the chunks by matching `_GRAMMAR` against the words' tags."""
        tags = ""
        word_of_tag = []
        for index, gap in enumerate(self.gaps):
            if gap.strip(" \xa0") not in _JOINERS:
                tags += ","
                word_of_tag.append(index)
            tags += self._tag(index)
            word_of_tag.append(index)
        kinds: tuple[Kind, ...] = ("date", "number", "name", "phrase")
        for match in _GRAMMAR.finditer(tags):
            kind = next(kind for kind in kinds if match[kind])
            yield Chunk(kind, word_of_tag[match.start()], word_of_tag[match.end() - 1])

    def quotes(self) -> Iterator[Chunk]:
        """Yield each run of words in quotation marks, unless that run is the whole text."""
        for match in _QUOTED.finditer(self.text):
            first = bisect_left(self.words, match.start(), key=lambda word: word.start)
            after = bisect_left(self.words, match.end(), key=lambda word: word.start)
            if 0 < after - first < len(self.words):
                yield Chunk("quote", first, after - 1)

    def _tag(self, index: int) -> str:
        """Return the one character that stands for a word in `_GRAMMAR`."""
        text, key, _, end = self.words[index]
        if key in MONTHS and text[0].isupper():
            return "m"
        if re.fullmatch(r"(?:[12]?\d|3[01])(?:st|nd|rd|th)?", key):
            return "d"
        if re.fullmatch(r"(?:1\d|20)\d\ds?", key):
            return "y"
        if key[0].isdigit() or key in SCALES or (key in NUMBER_WORDS and text.islower()):
            return "n"
        is_initial = len(text) == 1 and self.text[end : end + 1] == "."
        is_sentence_opener = key in STOP_WORDS and self.opens_sentence[index] and not is_initial
        # A word in a script without capitals counts as a name.
        looks_like_name = not text.islower() and (text[0].isupper() or not text.isascii())
        if looks_like_name and not is_sentence_opener and key != "'s":
            return "N"
        if key in NAME_PARTICLES:
            return "p"
        return {"of": "o", "the": "t", "'s": "s"}.get(key, "-" if key in STOP_WORDS else "w")
