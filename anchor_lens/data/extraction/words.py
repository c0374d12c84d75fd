"""A text as words and phrases that remember where they stand, so that normalising never shifts an offset."""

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
_WORD_SHAPE = re.compile(r"\d+(?:[.,:]\d+)+[a-z]*|[a-z\d]+(?:'(?!s\b)[a-z]+)*|(?<=\S)'s\b|\x00[\x00x]*")


class Word(NamedTuple):
    """A word as written, the form in which it is compared, and its offsets."""

    text: str
    key: str
    start: int
    end: int


def fold(text: str) -> str:
    """`text` without case, accents or typographic variants. Its length may change."""
    if text.isascii():
        return text.lower().replace("`", "'")
    decomposed = unicodedata.normalize("NFKD", text.replace("´", "'")).casefold()
    return "".join(char for char in decomposed if not _is_accent(char)).translate(_PLAIN)


@cache
def _is_accent(char: str) -> bool:
    # Other combining marks, such as Japanese voicing and Indic vowels, tell words apart.
    return "\u0300" <= char <= "\u036f" or "\ufe00" <= char <= "\ufe0f"


def words(text: str) -> list[Word]:
    """Words and numbers. "3.14", "don't" and an emoji are one word each; a possessive "'s" is its own."""
    shape = "".join(map(_shape, text))
    pieces = ((text[match.start() : match.end()], match.span()) for match in _WORD_SHAPE.finditer(shape))
    return [Word(piece, key, *span) for piece, span in pieces if (key := fold(piece))]


@cache
def _shape(char: str) -> str:
    """One stand-in per character, since `re` does not count combining marks as part of a word."""
    if char in "'’ʼ´`":
        return "'"
    if char.isascii():
        return char.lower()
    category = unicodedata.category(char)
    if category[0] in "LMN":
        return "x"
    return "\0" if category == "So" and char not in "°®™©" else " "


def stem(word: Word) -> str:
    """Enough to see "played" in "plays"."""
    return re.sub(r"(?<=...)(?:ing|ed|es|e|s)$", "", word.key)


def cover(run: Sequence[Word]) -> CharRange:
    """The range from the first word to the last."""
    return run[0].start, run[-1].end


def gap_before(text: str, found: Sequence[Word], index: int) -> str:
    """What stands between a word and the one before it, less an initial's or abbreviation's full stop."""
    if index == 0:
        return text[: found[0].start]
    previous = found[index - 1]
    gap = text[previous.end : found[index].start]
    is_initial = len(previous.key) == 1 and previous.key.isalpha()
    if previous.key == "no" and found[index].key[0].isdigit():
        return gap.removeprefix(".")
    opens_sentence = found[index].text.istitle() and found[index].key in FUNCTION_WORDS - {"a", "i"}
    if (is_initial or previous.key in ABBREVIATIONS) and not opens_sentence:
        return gap.removeprefix(".")
    return gap


def ends_sentence(gap: str) -> bool:
    return re.search(r"[.!?]\S*\s|[\n。]", gap) is not None


def sentences(text: str) -> list[CharRange]:
    """Each sentence or line, with its punctuation and without the space around it."""
    found = words(text)
    edges = [0]
    for index in range(1, len(found)):
        gap = gap_before(text, found, index)
        if ends_sentence(gap):
            edges.append(found[index].start - len(re.split(r"[\s。]", gap)[-1]))
    pieces = ((start, text[start:end]) for start, end in pairwise([*edges, len(text)]))
    return [(at + len(own) - len(own.lstrip()), at + len(own.rstrip())) for at, own in pieces if own.strip()]


Kind = Literal["quote", "date", "number", "name", "phrase"]

# A text is read as one letter for each word, after a comma where punctuation precedes it. The letters:
# m month, d day, y year, n other number, N name, o "of", t "the", p particle, s "'s", w other content word.
_GRAMMAR = re.compile(
    r"(?P<date>do?m(?:,?y)?|md(?:,?y)?|mo?,?y|y(?![nNw]))"
    r"|(?P<number>[dyn]+)"
    r"|(?P<name>[Nm](?:[Nm]|(?:ot?|t|p+|s)N)*(?:d(?![wN]))?)"
    r"|(?P<phrase>w+)"
)
_QUOTED = re.compile(r"""(?<!\w)(?:"+[^"\s][^"\n]*"(?!"?\w)|“[^”\n]+”|['‘]\w(?:[^'’\n]|['’]\w)*['’](?!\w))""")
_JOINERS = ("", "-", "–", "&", "/")


@dataclass(frozen=True)
class Chunk:
    """The words `first` to `last`, inclusive."""

    kind: Kind
    first: int
    last: int


class Passage:
    """A text with its words, and what stands between them."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.words = words(text)
        self.gaps = [gap_before(text, self.words, index) for index in range(len(self.words))]
        self.opens_sentence = [not index or ends_sentence(gap) for index, gap in enumerate(self.gaps)]
        self.chunks = list(self._parse())
        """The dates, numbers, names and phrases, in order. They do not overlap."""

    def words_of(self, chunk: Chunk) -> list[Word]:
        return self.words[chunk.first : chunk.last + 1]

    def _parse(self) -> Iterator[Chunk]:
        shape = ""
        owners = []
        for index, gap in enumerate(self.gaps):
            letters = ("" if gap.strip(" \xa0") in _JOINERS else ",") + self._letter(index)
            shape += letters
            owners += [index] * len(letters)
        kinds: tuple[Kind, ...] = ("date", "number", "name", "phrase")
        for match in _GRAMMAR.finditer(shape):
            kind = next(kind for kind in kinds if match[kind])
            yield Chunk(kind, owners[match.start()], owners[match.end() - 1])

    def quotes(self) -> Iterator[Chunk]:
        """Whatever stands in quotation marks, except the whole text."""
        for match in _QUOTED.finditer(self.text):
            inside = range(*(bisect_left(self.words, at, key=lambda word: word.start) for at in match.span()))
            if 0 < len(inside) < len(self.words):
                yield Chunk("quote", inside[0], inside[-1])

    def _letter(self, index: int) -> str:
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
        is_plain = key in STOP_WORDS and self.opens_sentence[index] and not is_initial
        if not text.islower() and not is_plain and key != "'s" and (text[0].isupper() or not text.isascii()):
            return "N"
        if key in NAME_PARTICLES:
            return "p"
        return {"of": "o", "the": "t", "'s": "s"}.get(key, "-" if key in STOP_WORDS else "w")
