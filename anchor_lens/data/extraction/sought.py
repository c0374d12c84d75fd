"""Read a question for clues to its answer: the sort of thing that is wanted, and which words would be nothing new."""

import re
from typing import Literal

from rapidfuzz.distance import OSA

from anchor_lens.data.extraction.words import (
    AUXILIARIES,
    NATIONALITIES,
    PREPOSITIONS,
    QUESTION_WORDS,
    STOP_WORDS,
    Passage,
    word_set,
)

Sort = Literal["date", "number", "person", "place", "class", "thing"]

# The first pattern that a question matches tells the sort of its answer.
_SORTS: dict[Sort, str] = {
    "date": r"^when\b|\b(?:what|which) (?:\w+ )?(?:year|date|decade|century)\b|\bdate$",
    "number": r"\bhow (?:many|much|old|long|far|tall|high|big|fast)\b"
    r"|\b(?:what|which) (?:(?:is|was) the )?(?:\w+ )?(?:number|age|percent\w*|population|season|episode)\b",
    "class": r"\b(?:what|which) (?:type|kind|sort) of\b|^(?:what|which)\b.{0,30}\b(?:genre|occupation|profession|job)\b"
    r"|'s (?:occupation|profession|job)$|\b(?:what|which) (?:sport|colou?r|animal|creature)\b",
    "person": r"^(?:who|whose)\b|\bwhom?$",
    "place": r"^where\b|\b(?:what|which) (?:\w+ )?(?:city|town|country|state|county|island)\b",
    "thing": "",
}
# Words of a question, and how a reply may say the same.
_SYNONYMS = [
    (word_set(asked), word_set(said))
    for asked, said in {
        "wrote written writer author screenwriter composer composed": "wrote written writer author composed",
        "sing sings sang sung singer": "sang sung singer performed recorded",
        "play plays played voice voices": "played portrayed starred voiced",
        "win wins won winner": "won winner awarded",
        "father mother": "son daughter",
        "us usa": "u united states",
        "uk": "united kingdom",
    }.items()
]
# For focus words that have few possible answers, the usual ones.
_USUAL_ANSWERS = {
    "color colour": word_set(
        "black blue brown gold green grey gray orange pink purple red silver violet white yellow crimson maroon"
    ),
    "sport": word_set(
        "athletics badminton baseball basketball boxing chess cricket cycling football golf gymnastics handball "
        "hockey lacrosse polo racing rowing rugby skating skiing snooker soccer swimming tennis volleyball wrestling"
    ),
    "religion": word_set(
        "anglican anglicanism atheism atheist baptist buddhism buddhist catholic catholicism christian christianity "
        "hindu hinduism islam islamic jewish judaism lutheran methodist mormon muslim orthodox presbyterian protestant "
        "protestantism shinto sikh sikhism"
    ),
    "nationality language": NATIONALITIES,
    # One telling word for each.
    "country nation": word_set(
        "afghanistan africa albania algeria angola arabia argentina armenia australia austria azerbaijan bangladesh "
        "belarus belgium bolivia bosnia botswana brazil britain bulgaria cambodia cameroon canada chad chile china "
        "colombia congo croatia cuba cyprus czech denmark ecuador egypt emirates england estonia ethiopia fiji finland "
        "france germany ghana greece guatemala guinea haiti honduras hungary iceland india indonesia iran iraq ireland "
        "israel italy jamaica japan jordan kazakhstan kenya korea kuwait lanka laos latvia lebanon libya lithuania "
        "luxembourg macedonia madagascar malaysia mali malta mexico moldova mongolia montenegro morocco mozambique "
        "myanmar namibia nepal netherlands nicaragua niger nigeria norway oman pakistan panama paraguay peru "
        "philippines poland portugal qatar rica romania russia rwanda scotland senegal serbia singapore slovakia "
        "slovenia somalia spain sudan sweden switzerland syria taiwan tanzania thailand tunisia turkey uganda uk "
        "ukraine united uruguay usa uzbekistan venezuela vietnam wales yemen zambia zealand zimbabwe"
    ),
}
_RELATIVES = word_set("father mother son daughter brother sister wife husband")
_CONTENT = rf"(?:(?!(?:{'|'.join(sorted(AUXILIARIES | PREPOSITIONS))}|the|that|who)\b)\w+ ?)"
# "What is X's job?", "Which English river ...", "Who wrote ...", "What is the name of the ship ..."
_FOCUS = re.compile(
    r"^(?:what|who) (?:is|was) (?!the ).*'s (\w+)$"
    r"|\b(?:what|which|who|how many) (?:(?:is|was|are|were|'s) the )?(?:(?:type|kind|sort|name) of (?:the )?)?"
    rf"({_CONTENT}{{1,3}})"
)


def root(key: str) -> str:
    """Return a word without its inflection or its "-er" or "-or": "directed" and "director" both give "direct"."""
    return re.sub(r"(?<=....)[eo]r$|(?<=...)(?:ing|ed|es|e|s)$", "", key)


class Sought:
    """What a question says about the answer that it seeks."""

    def __init__(self, question: str) -> None:
        passage = Passage(question)
        keys = [word.key for word in passage.words]
        # Of several sentences, the last that opens with a question word does the asking.
        openings = [index for index, key in enumerate(keys) if key in QUESTION_WORDS and passage.opens_sentence[index]]
        self.text = " ".join(keys[max(openings, default=0) :])
        """The folded words from the asking sentence onwards."""
        self.sort = next(sort for sort, pattern in _SORTS.items() if re.search(pattern, self.text))
        self.content = {root(key) for key in keys if key not in STOP_WORDS}
        """The roots of the question's content words."""
        focus_keys = _focus_keys(self.text)
        self.focus = _roots_with_synonyms(focus_keys)
        """The roots of the words for what is wanted: "river" in "Which river ...", "wrote" in "Who wrote ..."."""
        self.usual_answers = _usual_answers(focus_keys)
        """The usual answers where there are few, as for a colour or a sport. Otherwise empty."""
        self.prepositions = set(re.findall(r"\b\w+(?= (?:which|what|whom?)\b|$)", self.text)) & PREPOSITIONS
        """The prepositions that would introduce the answer: the "in" of "In which ..." or of "... born in?"."""
        self.is_relative = not focus_keys.isdisjoint(_RELATIVES)
        """Whether the question asks for a member of someone's family."""
        self._known_roots = _roots_with_synonyms(set(keys)) - _option_roots(passage)

    def knows(self, key: str) -> bool:
        """Whether the question has this word, a synonym of it or, for a long word, a misspelling of it."""
        word_root = root(key)
        if word_root in self._known_roots:
            return True
        may_be_misspelt = len(word_root) > 5 and word_root.isalpha()
        return may_be_misspelt and any(OSA.distance(word_root, known) <= 1 for known in self._known_roots)


def _focus_keys(text: str) -> set[str]:
    """Return the words that name what is wanted: "english" and "river" in "which english river is longest"."""
    match = _FOCUS.search(text)
    if not match:
        return set()
    return set((match[1] or match[2]).split()) - {"different"}


def _usual_answers(focus_keys: set[str]) -> set[str]:
    usual: set[str] = set()
    for categories, answers in _USUAL_ANSWERS.items():
        if focus_keys & word_set(categories):
            usual.update(answers)
    return usual


def _roots_with_synonyms(keys: set[str]) -> set[str]:
    synonyms = {synonym for asked, said in _SYNONYMS if keys & asked for synonym in said}
    return {root(key) for key in keys | synonyms}


def _option_roots(question: Passage) -> set[str]:
    """Return the roots in the chunks on either side of an "or". These are possible answers, so they count as new."""
    or_indices = {index for index, word in enumerate(question.words) if word.key == "or"}
    options = [chunk for chunk in question.chunks if chunk.last + 1 in or_indices or chunk.first - 1 in or_indices]
    return {root(word.key) for chunk in options for word in question.words_of(chunk)}
