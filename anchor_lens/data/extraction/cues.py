"""The pieces of a reply that could be its answer, scored by the cues that speak for and against each."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate

from anchor_lens.data.extraction.sought import Sort, Sought, root
from anchor_lens.data.extraction.words import (
    ARTICLES,
    FUNCTION_WORDS,
    NATIONALITIES,
    PREPOSITIONS,
    STOP_WORDS,
    CharRange,
    Chunk,
    Kind,
    Passage,
    cover,
    word_set,
)

# How well each kind of chunk suits each sort of question.
_SUITS: dict[Sort, dict[Kind, float]] = {
    "date": {"date": 3.5, "number": 2.0},
    "number": {"number": 3.5, "quote": 2.0},
    "class": {"phrase": 3.0},
    "person": {"name": 3.5, "quote": 1.0},
    "place": {"name": 2.5},
    "thing": {"name": 1.25, "quote": 1.5},
}
_BE = word_set("is was are were be 's")
_NAMING = word_set("called named as")
# Words that describe an answer, or stand in for it, without giving it.
_VAGUE = word_set(
    "film movie song album book novel series show game band person character species form act term word genre genres "
    "famous renowned popular prominent talented former professional fictional classic all none tv television video "
    "referring"
)
_ASIDE = re.compile(r"\b(?:as an? [\w -]{0,30}(?:AI|assistant)\b|according to |as of )[^.,]{0,80}", re.I)
# How many words are read on either side of a chunk. The bound keeps the time linear.
_NEAR = 30
_LONGEST_QUOTE = 10

_Cues = list[tuple[float, int | float]]
"""Each cue's weight, and how far it holds."""


def candidates(question: str, answer: Passage) -> dict[CharRange, float]:
    """A chunk scores for being new, of the sort asked for, early, and placed as answers are."""
    reply = _Reply(Sought(question), answer)
    return {span: sum(weight * holds for weight, holds in cues) for span, cues in reply.cues()}


class _Reply:
    """A reply, read beside its question."""

    def __init__(self, sought: Sought, passage: Passage) -> None:
        self.sought = sought
        self.passage = passage
        self.words = passage.words
        self.gaps = passage.gaps
        self.known = [sought.knows(word.key) for word in self.words]
        self.roots = [root(word.key) for word in self.words]
        self.body = self._after_heading()
        # The "?" or "!" of a title ends no sentence.
        starts = (
            opens and not word.text.islower() for word, opens in zip(self.words, passage.opens_sentence, strict=True)
        )
        self.sentence = list(accumulate(opens or at == self.body for at, opens in enumerate(starts)))

    def _after_heading(self) -> int:
        """The first word after a heading that echoes the question: "Capital of Peru: ..."."""
        for at in range(1, min(len(self.words), _NEAR)):
            if self.passage.opens_sentence[at]:
                break
            if ": " in self.gaps[at] and 2 * sum(self.known[:at]) >= len(self._content(0, at)):
                return at
        return 0

    def _content(self, start: int, end: int) -> list[int]:
        return [at for at in range(max(start, 0), min(end, len(self.words))) if self.words[at].key not in STOP_WORDS]

    def cues(self) -> Iterator[tuple[CharRange, _Cues]]:
        asides = {offset for match in _ASIDE.finditer(self.passage.text) for offset in range(*match.span())}
        earlier: Counter[Kind] = Counter()
        for chunk in sorted(self._chunks(), key=lambda chunk: chunk.first):
            span = cover(self.passage.words_of(chunk))
            new = self._novelty(chunk)
            is_aside = chunk.first < self.body or span[0] in asides
            is_vague = chunk.kind != "quote" and all(
                word.key in _VAGUE or word.key in STOP_WORDS for word in self.passage.words_of(chunk)
            )
            standing: _Cues = [
                (1.0, _SUITS[self.sought.sort].get(chunk.kind, 0)),
                (3.0, new),
                (-1.5, not new),
                (-2.0, is_aside),
                (-3.0, is_vague),
                (-0.15, min(earlier.total(), 8)),
                (-0.5, earlier[chunk.kind] > 0),
            ]
            yield span, [*standing, *self._echoes(chunk, new > 0), *self._placement(chunk), *self._form(chunk)]
            earlier[chunk.kind] += new > 0 and not is_aside and not is_vague

    def _novelty(self, chunk: Chunk) -> float:
        """The share of content words that the question lacks. A relative may well share a surname."""
        telling = self._content(chunk.first, chunk.last + 1) or range(chunk.first, chunk.last + 1)
        new = sum(not self.known[at] for at in telling)
        return float(new > 0) if self.sought.is_relative else new / len(telling)

    def _echoes(self, chunk: Chunk, is_new: bool) -> _Cues:
        """An answer's sentence restates the question, and the word for what is wanted stands in or beside it."""
        sought = self.sought
        own = self.sentence[chunk.first]
        before = [at for at in self._content(chunk.first - _NEAR, chunk.first) if self.sentence[at] == own]
        after = [at for at in self._content(chunk.last + 1, chunk.last + _NEAR) if self.sentence[at] == own]
        inside = range(chunk.first, chunk.last + 1)

        def share(run: list[int]) -> float:
            return len({self.roots[at] for at in run} & sought.content) / max(len(sought.content), 1)

        def has_focus(run: range | list[int]) -> bool:
            return any(self.roots[at] in sought.focus for at in run)

        return [
            (1.0, share(before)),
            (1.0, share([*before, *inside, *after])),
            (1.0, has_focus(before[-1:])),
            (1.25, has_focus(after[:1])),
            (1.5, is_new and has_focus(inside)),
            (1.0, has_focus(before + after)),
            (4.0, is_new and any(self.words[at].key in sought.members for at in inside)),
        ]

    def _lead(self, chunk: Chunk) -> int | None:
        """The word that introduces a chunk, past any description: the "by" of "by the English novelist"."""
        for at in range(chunk.first - 1, max(chunk.first - 10, -1), -1):
            word = self.words[at]
            if self.sentence[at] != self.sentence[chunk.first]:
                break
            is_verb = self.known[at] and word.text.islower() and word.key.endswith(("ed", "s"))
            is_name = not word.text.islower() and word.key not in NATIONALITIES and not word.key.isdigit()
            # The "Hollywood" of "the Hollywood studio" and the "and" of "actor and director, ..." only describe.
            describes = (
                at + 1 < chunk.first and self.words[at + 1].text.islower() and self.words[at + 1].key not in STOP_WORDS
            )
            if word.key in ARTICLES or (describes and (word.key in ("and", "'s") or (is_name and not self.known[at]))):
                continue
            if word.key in FUNCTION_WORDS or word.key in _NAMING or is_verb or is_name:
                return at
        return None

    def _placement(self, chunk: Chunk) -> _Cues:
        """Answers open a sentence or follow "is", "called" or "written by". Other names and asides do not."""
        sought = self.sought
        at = self._lead(chunk)
        lead = "" if at is None else self.words[at].key
        second, previous = (self.words[at - back].text if at and at >= back else "" for back in (2, 1))
        follows_child = any(
            word.key in ("son", "daughter") for word in self.words[max(chunk.first - _NEAR, 0) : chunk.first]
        )
        is_asked_verb = previous.islower() and previous not in STOP_WORDS and sought.knows(previous)
        return [
            (1.0, not lead),
            (1.25, lead in _BE),
            (1.0, lead in _NAMING),
            (-1.5, lead in _NAMING and (second == "also" or previous in ("also", "such"))),
            (1.75, lead in ("by", "to") and is_asked_verb),
            # "The genre of thriller" gives an answer. "The capital of Peru" repeats the question.
            (1.75, lead == "of" and root(previous) in sought.focus and f"{previous} of " not in sought.text),
            (0.75, lead == "by" and sought.sort == "person"),
            (-1.5, lead == "by" and sought.sort != "person"),
            (1.5, lead in ("in", "at", "on") and sought.sort == "place"),
            (1.25, lead in PREPOSITIONS and lead in sought.prepositions),
            (-1.5, chunk.kind == "phrase" and lead in ("that", "who", "which")),
            (-0.75, lead in ("and", "or", "than")),
            # "The son of John and Mary" names the mother last.
            (5.0, lead in ("and", "his") and root("mother") in sought.focus and follows_child),
            (-1.25, "(" in self.gaps[chunk.first]),
        ]

    def _form(self, chunk: Chunk) -> _Cues:
        """Answers close a clause or are full names. Verbs, and words that describe the next, are not."""
        head = self.words[chunk.last].key
        after = self.words[chunk.last + 1 : chunk.last + 2]
        gap = self.gaps[chunk.last + 1].strip() if after else "."
        following = after[0].key if gap in ("", "-") else ""
        is_name = chunk.kind == "name"
        is_phrase = chunk.kind == "phrase"
        return [
            (0.5, not following),
            (0.5, is_name and chunk.last > chunk.first),
            (-1.5, following == "'s"),
            (-3.0, is_name and head in NATIONALITIES and head not in self.sought.members),
            (-1.0, is_name and bool(following) and following not in STOP_WORDS and not following.endswith(("ed", "s"))),
            (-3.0, is_phrase and head.endswith(("ed", "ly", "ous", "ful"))),
            (-1.75, is_phrase and gap in ("", ",", '"', "“") and not after[0].text.islower()),
            (-1.25, is_phrase and following == "of"),
            (1.5, is_phrase and following in _VAGUE and self.sought.sort == "class"),
        ]

    def _chunks(self) -> Iterator[Chunk]:
        """Quotations whole, and the other chunks without the question's words at their ends."""
        quotes = [quote for quote in self.passage.quotes() if quote.last - quote.first < _LONGEST_QUOTE]
        quoted = {at for quote in quotes for at in range(quote.first, quote.last + 1)}
        chunks: list[Chunk] = []
        for chunk in (chunk for chunk in self.passage.chunks if chunk.first not in quoted):
            is_joined = chunks and self._is_one_name(chunks[-1], chunk)
            chunks.append(replace(chunks.pop(), last=chunk.last) if is_joined else chunk)
        yield from quotes
        yield from map(self._trimmed, chunks)

    def _is_one_name(self, left: Chunk, right: Chunk) -> bool:
        """As "Fiddler on the Roof" and "Rodgers and Hammerstein" are."""
        wants_one = self.sought.members or self.sought.is_relative
        if wants_one or not (left.kind == right.kind == "name" and left.first == left.last):
            return False
        link = self.passage.text[self.words[left.last].end : self.words[right.first].start]
        is_pair = link == " and " and right.first == right.last and self.sought.sort != "place"
        is_title = link in (" on the ", " and the ", "' ", "’ ") and self.sought.sort == "thing"
        return (is_pair or is_title) and not self.known[left.last] and not self.known[right.first]

    def _trimmed(self, chunk: Chunk) -> Chunk:
        first = chunk.first
        last = chunk.last
        keys = [word.key for word in self.words[first : last + 1]]
        if chunk.kind == "phrase":
            new = [at for at in range(first, last + 1) if not self.known[at] and self.words[at].key not in _VAGUE]
            # What follows a usual answer is no part of it ("tennis player"), nor is a participle ("drama directed").
            members = [at for at in new if self.words[at].key in self.sought.members]
            if members:
                new = [at for at in new if at <= members[0]]
            elif new[1:] and self.gaps[new[-1]] != "-" and self.words[new[-1]].key.endswith(("ed", "ly", "written")):
                new.pop()
            first, last = (new[0], new[-1]) if new else (first, last)
        elif chunk.kind == "date" and self.sought.focus == {"year"} and len(keys[-1]) == 4 and keys[-1].isdigit():
            first = last
        elif chunk.kind == "name" and "of" in keys and self.sought.sort != "person":
            # Asked for a country, "Prime Minister of Singapore" gives it after the question's own words.
            of = first + keys.index("of")
            if all(self.known[at] and self.roots[at] not in self.sought.focus for at in range(first, of)):
                first = first if self.known[last] else of + 1 + (self.words[of + 1].key == "the")
        # The possessive of "St. George's" belongs to the name when nothing is possessed.
        if self.passage.text.startswith(("'s.", "’s."), self.words[last].end):
            last += 1
        return replace(chunk, first=first, last=last)
