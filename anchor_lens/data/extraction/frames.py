"""Find the subject of a question in which no capitals mark it, as in "who wrote gone with the wind".

A frame is a regular expression for one common way of asking, such as "who wrote X". The subject is what fills the gap.
"""

import re
from collections.abc import Iterable, Sequence

from anchor_lens.data.extraction.words import AUXILIARIES, PREPOSITIONS, QUESTION_WORDS, Chunk, Word


def _one_of(choices: str | Iterable[str]) -> str:
    """Return a pattern for any one of the words in `choices`, followed by a space."""
    alternatives = choices.split() if isinstance(choices, str) else sorted(choices)
    return f"(?:(?:{'|'.join(alternatives)}) )"


# The patterns read a question's words, each followed by one space.
_BE = _one_of("is are was were 's")
_AUXILIARY = _one_of(AUXILIARIES | {"'s"})
_DO = rf"(?:(?!{_BE}){_AUXILIARY}(?!you |they |we |the voice ))"
_PREPOSITION = _one_of(PREPOSITIONS)
_WORD = rf"(?:(?!{_AUXILIARY}|{_PREPOSITION})\S+ )"
_WHICH = rf"{_PREPOSITION}?(?:what|which|how) (?:(?:type|kind|sort|part) of )?{_WORD}+"
_QUESTION_WORD = _one_of(QUESTION_WORDS)
_WHEN = _one_of("when where why how")
_ASKS = rf"(?:{_WHICH}|{_WHEN}|what (?!{_BE})|who (?=d))"
_ADVERBS = _one_of("first last originally being be going to get") + "*"
_PARTICIPLE = _one_of(r"\w{2,}[^e\W]ed born built found given held known made set shot sung used won written")
_VERB = _one_of(
    "air appear be beat bec[ao]me begin change come develop die do end fall fight get go happen have host join land "
    "last leave live lose make marry mean move occur open originate play premiere receive release run sell stand "
    "start stay stop take use win work"
)
_MAKES = _one_of(r"wr[io]t\w+ s[iau]ngs? compos\w+ direct\w* produc\w+ paint\w* record\w* made said")
_ACTS = _one_of(r"play\w* voic\w+ star(?:s|red)? portray\w* cast")
_PART = _one_of("seasons? episodes? music lyrics song voice role part soundtrack")
_GENUS = _one_of("song movie film show series book novel play album poem term phrase word name")

# "The music for", "season 2 of", "the film": these lead up to a name.
_PART_OF = rf"(?:(?:the )?(?:\S+ )??{_PART}(?:\d+ )?(?:of|for|in|on|to) )?"
_THE_GENUS = rf"(?:the (?:tv |last |\d+ )?{_GENUS}(?!of |is ))?"
_INSTALMENT = r"(?:(?:season|episode) \S+ )*"
# A subject that may be a title keeps its "the" and has any length. Any other subject is a noun phrase: it drops its
# "the" and is short, since many words would be a clause. In the examples, X is a title and N a noun phrase.
_TITLE = rf"{_PART_OF}{_THE_GENUS}(?P<subject>(?:\S+ )+?)(?<!\bthe ){_INSTALMENT}"
_NOUN = rf"{_PART_OF}{_THE_GENUS}(?:the )?(?:most |last )?(?P<subject>(?:\S+ ){{1,7}}?)(?<!\bthe ){_PREPOSITION}?"
_IN = _one_of("in on at during")
_AFTERTHOUGHT = rf"{_INSTALMENT}(?:(?:this|last) year |in \d{{4}} |in the (?:usa?|uk) )?(?:and (?:what |{_WHEN}).+)?"

# The first frame that fits a whole question tells its subject.
_FRAMES = (
    # When was X built? When did X come out? When did N join the union?
    rf"{_WHEN}{_BE}the (?:first|last) time {_NOUN}(?:{_PARTICIPLE}|{_VERB}|{_AUXILIARY}).*",
    rf"{_ASKS}{_BE}{_TITLE}{_ADVERBS}{_PARTICIPLE}{_PREPOSITION}?",
    rf"{_ASKS}{_DO}{_TITLE}{_ADVERBS}{_VERB}(?:place |{_PREPOSITION})?",
    rf"{_ASKS}{_DO}{_NOUN}{_ADVERBS}(?:{_VERB}|{_PARTICIPLE}).*",
    rf"{_WHEN}{_BE}{_NOUN}{_ADVERBS}(?:{_PARTICIPLE}{_PREPOSITION}|going to ).*",
    # Who played the king in X? What is X made of? Who is the author of X? What is X's job?
    rf"who (?:{_AUXILIARY}(?:\S+ )?)?{_ACTS}(?:\S+ ){{0,5}}?(?:in|on) (?!{_THE_GENUS}$){_TITLE}",
    rf"(?:who|what) {_BE}{_TITLE}(?:(?:the|an?) \S+ |{_PARTICIPLE})(?:of|for) ",
    rf"(?:who|what|which) {_BE}the {_WORD}{{1,5}}{_IN}{_NOUN}",
    rf"(?:who|what|which) {_BE}the {_WORD}{{1,5}}(?:of|for|in|by) {_TITLE}",
    rf"(?:who|what) {_BE}{_TITLE}'s {_WORD}{{1,2}}",
    # Who wrote X? Who scored the first goal in N? Who won N?
    rf"who {_AUXILIARY}?{_MAKES}{_TITLE}",
    rf"who (?!d[oi]\S+ )(?:\S+ ){{1,7}}?{_IN}(?!\d+ $|a |{_THE_GENUS}$){_NOUN}",
    rf"(?:(?:who|what) {_BE}(?:{_PARTICIPLE}{_PREPOSITION})?|who {_AUXILIARY}?\S+ {_PREPOSITION}*){_NOUN}",
    # How many seasons of N are there? What genre is X? Which saint spoke at N?
    rf"how many {_WORD}{{1,2}}(?:{_AUXILIARY}(?:there |{_PARTICIPLE})?)?{_PREPOSITION}{_NOUN}(?:are there )?",
    rf"{_PREPOSITION}?(?:what|which) {_WORD}{_BE}{_TITLE}",
    rf"{_ASKS}(?:{_BE}|{_DO}|did they \S+ ){_NOUN}",
    rf"{_WHICH}{_PREPOSITION}{_NOUN}",
    # As typed into a search box: "cast of X", "X release date".
    rf"(?!.*\b(?:{_AUXILIARY}|{_QUESTION_WORD}))"
    rf"(?:(?:cast|list|types?|genre|winners?) of )?{_TITLE}(?:(?:cast|release|episode) .*)?",
)
# No frame is tried on a question of more words, which bounds the time.
_LONGEST_QUESTION = 20


def framed_subject(question_words: Sequence[Word]) -> Chunk | None:
    """Return the subject by the first frame that fits the question, or None if no frame fits.

    The subject of "when did gone with the wind come out" is "gone with the wind".
    """
    if len(question_words) > _LONGEST_QUESTION:
        return None
    text = "".join(f"{word.key} " for word in question_words)
    for frame in _FRAMES:
        match = re.fullmatch(frame + _AFTERTHOUGHT, text)
        if match:
            # Each word ends in a space, so the spaces before an offset count the words before it.
            first = text.count(" ", 0, match.start("subject"))
            after = text.count(" ", 0, match.end("subject"))
            return Chunk("name", first, after - 1)
    return None
