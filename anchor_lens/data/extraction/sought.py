"""What a question tells of its answer: which words are no news, and what sort of thing is wanted."""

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
_MEMBERS = {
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
    """Enough to see "directed" in "director"."""
    return re.sub(r"(?<=....)[eo]r$|(?<=...)(?:ing|ed|es|e|s)$", "", key)


class Sought:
    """A question, read for what its answer will look like."""

    def __init__(self, question: str) -> None:
        asked = Passage(question)
        keys = [word.key for word in asked.words]
        # Of several sentences, the last that opens with a question word does the asking.
        start = max(
            (at for at, key in enumerate(keys) if key in QUESTION_WORDS and asked.opens_sentence[at]), default=0
        )
        self.text = text = " ".join(keys[start:])
        match = _FOCUS.search(text)
        focus = set((match[1] or match[2]).split() if match else ()) - {"different"}
        self.sort = next(sort for sort, pattern in _SORTS.items() if re.search(pattern, text))
        self.content = {root(key) for key in keys if key not in STOP_WORDS}
        self.focus = _with_synonyms(focus)
        """The words for what is wanted: "river" in "Which river ...", "wrote" in "Who wrote ..."."""
        self.members = frozenset().union(*(own for names, own in _MEMBERS.items() if focus & word_set(names)))
        """The usual answers, where those are few."""
        self.prepositions = set(re.findall(r"\b\w+(?= (?:which|what|whom?)\b|$)", text)) & PREPOSITIONS
        """The "in" of "In which ..." or of "... born in?"."""
        self.is_relative = not focus.isdisjoint(_RELATIVES)
        self._known = _with_synonyms(set(keys)) - _options(asked)

    def knows(self, key: str) -> bool:
        """Whether the question has this word already. A corrected spelling is not new."""
        ours = root(key)
        may_be_misspelt = len(ours) > 5 and ours.isalpha()
        return ours in self._known or (may_be_misspelt and any(OSA.distance(ours, own) <= 1 for own in self._known))


def _with_synonyms(keys: set[str]) -> set[str]:
    return {root(key) for key in keys.union(*(said for asked, said in _SYNONYMS if keys & asked))}


def _options(asked: Passage) -> set[str]:
    """The names on either side of an "or" are possible answers."""
    forks = {index for index, word in enumerate(asked.words) if word.key == "or"}
    options = [chunk for chunk in asked.chunks if chunk.last + 1 in forks or chunk.first - 1 in forks]
    return {root(word.key) for chunk in options for word in asked.words_of(chunk)}
