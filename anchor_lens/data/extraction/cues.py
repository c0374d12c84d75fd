"""Score the pieces of a reply that could be its exact answer.

1. Split the reply into chunks: quotations, dates, numbers, names and phrases. Trim off words that are no part of an
   answer (`_chunks`).
2. Give each chunk four lists of weighted cues:
   - whether it is new, of the sort asked for, and early in the reply (`_standing_cues`);
   - whether its sentence repeats the question's words (`_echo_cues`);
   - which word introduces it (`_placement_cues`);
   - how it ends, and what follows it (`_form_cues`).
3. A chunk's score is the sum of each cue's weight times its strength.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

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
"""Each cue's weight and its strength. A cue that simply holds or fails has True or False as its strength."""


def candidates(question: str, answer: Passage) -> dict[CharRange, float]:
    """Return the range and score of each chunk of `answer`. The highest score marks the likeliest exact answer."""
    reply = _Reply(Sought(question), answer)
    return {span: sum(weight * strength for weight, strength in cues) for span, cues in reply.cues()}


class _Reply:
    """A reply, with what scoring needs to know about each word. Every index here counts the reply's words."""

    def __init__(self, sought: Sought, passage: Passage) -> None:
        self.sought = sought
        self.passage = passage
        self.words = passage.words
        self.gaps = passage.gaps
        self.in_question = [sought.knows(word.key) for word in self.words]
        self.roots = [root(word.key) for word in self.words]
        self.body_start = self._after_heading()
        self.sentence_of = self._sentence_numbers()

    def _after_heading(self) -> int:
        """Return the first index after a heading that repeats the question ("Capital of Peru: Lima"), or else 0."""
        for index in range(1, min(len(self.words), _NEAR)):
            if self.passage.opens_sentence[index]:
                break
            if ": " in self.gaps[index] and 2 * sum(self.in_question[:index]) >= len(self._content(0, index)):
                return index
        return 0

    def _sentence_numbers(self) -> list[int]:
        """Return the number of each word's sentence. A heading counts as a sentence."""
        numbers = []
        sentence = 0
        for index, word in enumerate(self.words):
            # The "?" or "!" of a title ends no sentence, which shows in the lower case of the next word.
            opens_sentence = self.passage.opens_sentence[index] and not word.text.islower()
            if opens_sentence or index == self.body_start:
                sentence += 1
            numbers.append(sentence)
        return numbers

    def _content(self, start: int, end: int) -> list[int]:
        """Return the indices from `start` up to `end` whose words are no stop words."""
        indices = range(max(start, 0), min(end, len(self.words)))
        return [index for index in indices if self.words[index].key not in STOP_WORDS]

    def cues(self) -> Iterator[tuple[CharRange, _Cues]]:
        """Yield each chunk's range and cues, in the order of the reply."""
        aside_offsets = {offset for match in _ASIDE.finditer(self.passage.text) for offset in range(*match.span())}
        earlier_candidates: Counter[Kind] = Counter()
        for chunk in sorted(self._chunks(), key=lambda chunk: chunk.first):
            chunk_words = self.passage.words_of(chunk)
            span = cover(chunk_words)
            novelty = self._novelty(chunk)
            is_new = novelty > 0
            is_aside = chunk.first < self.body_start or span[0] in aside_offsets
            is_vague = chunk.kind != "quote" and all(
                word.key in _VAGUE or word.key in STOP_WORDS for word in chunk_words
            )
            cues = [
                *self._standing_cues(chunk, novelty, is_aside, is_vague, earlier_candidates),
                *self._echo_cues(chunk, is_new),
                *self._placement_cues(chunk),
                *self._form_cues(chunk),
            ]
            yield span, cues
            if is_new and not is_aside and not is_vague:
                earlier_candidates[chunk.kind] += 1

    def _chunks(self) -> Iterator[Chunk]:
        """Yield short quotations whole, then the chunks outside them, joined and trimmed."""
        quotes = [quote for quote in self.passage.quotes() if quote.last - quote.first < _LONGEST_QUOTE]
        quoted = {index for quote in quotes for index in range(quote.first, quote.last + 1)}
        chunks: list[Chunk] = []
        for chunk in self.passage.chunks:
            if chunk.first in quoted:
                continue
            if chunks and self._is_one_name(chunks[-1], chunk):
                chunks[-1] = replace(chunks[-1], last=chunk.last)
            else:
                chunks.append(chunk)
        yield from quotes
        yield from map(self._trimmed, chunks)

    def _is_one_name(self, left: Chunk, right: Chunk) -> bool:
        """Whether two names make one answer, as in "Fiddler on the Roof" and "Rodgers and Hammerstein"."""
        wants_single_name = self.sought.usual_answers or self.sought.is_relative
        if wants_single_name or not (left.kind == right.kind == "name" and left.first == left.last):
            return False
        link = self.passage.text[self.words[left.last].end : self.words[right.first].start]
        is_pair = link == " and " and right.first == right.last and self.sought.sort != "place"
        is_title = link in (" on the ", " and the ", "' ", "’ ") and self.sought.sort == "thing"
        return (is_pair or is_title) and not self.in_question[left.last] and not self.in_question[right.first]

    def _trimmed(self, chunk: Chunk) -> Chunk:
        """Narrow a chunk to the words that answer the question."""
        keys = [word.key for word in self.passage.words_of(chunk)]
        if chunk.kind == "phrase":
            chunk = self._trimmed_phrase(chunk)
        elif chunk.kind == "date" and self.sought.focus == {"year"} and len(keys[-1]) == 4 and keys[-1].isdigit():
            chunk = replace(chunk, first=chunk.last)
        elif chunk.kind == "name" and "of" in keys and self.sought.sort != "person":
            chunk = self._trimmed_name(chunk, of_index=chunk.first + keys.index("of"))
        # The possessive of "St. George's" belongs to the name when nothing is possessed.
        if self.passage.text.startswith(("'s.", "’s."), self.words[chunk.last].end):
            chunk = replace(chunk, last=chunk.last + 1)
        return chunk

    def _trimmed_phrase(self, chunk: Chunk) -> Chunk:
        """Drop vague words and the question's words from both ends of a phrase, unless it has no other words."""
        inside = range(chunk.first, chunk.last + 1)
        new = [index for index in inside if not self.in_question[index] and self.words[index].key not in _VAGUE]
        if not new:
            return chunk
        usual = [index for index in new if self.words[index].key in self.sought.usual_answers]
        last = new[-1]
        ends_in_participle = self.gaps[last] != "-" and self.words[last].key.endswith(("ed", "ly", "written"))
        # What follows a usual answer is no part of it ("tennis player"), nor is a participle ("drama directed").
        if usual:
            last = usual[0]
        elif len(new) > 1 and ends_in_participle:
            last = new[-2]
        return replace(chunk, first=new[0], last=last)

    def _trimmed_name(self, chunk: Chunk, of_index: int) -> Chunk:
        """Drop an opening that repeats the question: "Prime Minister of Singapore" becomes "Singapore"."""
        opening_repeats_question = all(
            self.in_question[index] and self.roots[index] not in self.sought.focus
            for index in range(chunk.first, of_index)
        )
        if not opening_repeats_question or self.in_question[chunk.last]:
            return chunk
        first = of_index + 1
        if first <= chunk.last and self.words[first].key == "the":
            first += 1
        return replace(chunk, first=first) if first <= chunk.last else chunk

    def _novelty(self, chunk: Chunk) -> float:
        """Return the share of a chunk's content words that the question lacks."""
        indices = self._content(chunk.first, chunk.last + 1) or range(chunk.first, chunk.last + 1)
        new_count = sum(not self.in_question[index] for index in indices)
        if self.sought.is_relative:  # A relative may well share a surname, so one new word is enough.
            return 1.0 if new_count else 0.0
        return new_count / len(indices)

    def _standing_cues(
        self, chunk: Chunk, novelty: float, is_aside: bool, is_vague: bool, earlier_candidates: Counter[Kind]
    ) -> _Cues:
        """An answer is of the sort asked for, is new, and comes before other candidates."""
        return [
            (1.0, _SUITS[self.sought.sort].get(chunk.kind, 0)),
            (3.0, novelty),
            (-1.5, novelty == 0),
            (-2.0, is_aside),
            (-3.0, is_vague),
            (-0.15, min(earlier_candidates.total(), 8)),
            (-0.5, earlier_candidates[chunk.kind] > 0),
        ]

    def _echo_cues(self, chunk: Chunk, is_new: bool) -> _Cues:
        """An answer's sentence restates the question, and the question's focus word is in or beside the answer."""
        sought = self.sought

        def content_in_sentence(start: int, end: int) -> list[int]:
            sentence = self.sentence_of[chunk.first]
            return [index for index in self._content(start, end) if self.sentence_of[index] == sentence]

        def share_of_question(indices: list[int]) -> float:
            repeated = {self.roots[index] for index in indices} & sought.content
            return len(repeated) / max(len(sought.content), 1)

        def has_focus(indices: list[int]) -> bool:
            return any(self.roots[index] in sought.focus for index in indices)

        before = content_in_sentence(chunk.first - _NEAR, chunk.first)
        inside = list(range(chunk.first, chunk.last + 1))
        after = content_in_sentence(chunk.last + 1, chunk.last + _NEAR)
        return [
            (1.0, share_of_question(before)),
            (1.0, share_of_question(before + inside + after)),
            (1.0, has_focus(before[-1:])),
            (1.25, has_focus(after[:1])),
            (1.5, is_new and has_focus(inside)),
            (1.0, has_focus(before + after)),
            (4.0, is_new and any(self.words[index].key in sought.usual_answers for index in inside)),
        ]

    def _placement_cues(self, chunk: Chunk) -> _Cues:
        """An answer opens a sentence or follows "is", "called" or "written by". Other names and asides do not."""
        sought = self.sought
        lead = ""
        previous = ""  # The word before the lead.
        second_previous = ""
        lead_index = self._lead_index(chunk)
        if lead_index is not None:
            lead = self.words[lead_index].key
            if lead_index >= 1:
                previous = self.words[lead_index - 1].text
            if lead_index >= 2:
                second_previous = self.words[lead_index - 2].text
        words_before = self.words[max(chunk.first - _NEAR, 0) : chunk.first]
        follows_child = any(word.key in ("son", "daughter") for word in words_before)
        follows_asked_verb = previous.islower() and previous not in STOP_WORDS and sought.knows(previous)
        return [
            (1.0, not lead),
            (1.25, lead in _BE),
            (1.0, lead in _NAMING),
            # "Also known as" and "such as" bring a second name or an example.
            (-1.5, lead in _NAMING and (second_previous == "also" or previous in ("also", "such"))),
            (1.75, lead in ("by", "to") and follows_asked_verb),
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

    def _lead_index(self, chunk: Chunk) -> int | None:
        """Find the word that introduces a chunk, skipping descriptions: "by" in "by the English novelist Austen"."""
        for index in range(chunk.first - 1, max(chunk.first - 10, -1), -1):
            if self.sentence_of[index] != self.sentence_of[chunk.first]:
                break
            word = self.words[index]
            next_word = self.words[index + 1]
            is_verb = self.in_question[index] and word.text.islower() and word.key.endswith(("ed", "s"))
            is_name = not word.text.islower() and word.key not in NATIONALITIES and not word.key.isdigit()
            # The "Hollywood" of "the Hollywood studio" and the "and" of "actor and director, ..." only describe.
            precedes_noun = index + 1 < chunk.first and next_word.text.islower() and next_word.key not in STOP_WORDS
            may_describe = word.key in ("and", "'s") or (is_name and not self.in_question[index])
            if word.key in ARTICLES or (precedes_noun and may_describe):
                continue
            if word.key in FUNCTION_WORDS or word.key in _NAMING or is_verb or is_name:
                return index
        return None

    def _form_cues(self, chunk: Chunk) -> _Cues:
        """An answer closes a clause or is a full name. A verb, or a word that describes the next word, is no answer."""
        last_key = self.words[chunk.last].key
        next_key = ""  # Stays empty if punctuation or the end of the reply follows the chunk.
        precedes_name = False
        if chunk.last + 1 < len(self.words):
            next_word = self.words[chunk.last + 1]
            gap = self.gaps[chunk.last + 1].strip()
            if gap in ("", "-"):
                next_key = next_word.key
            precedes_name = gap in ("", ",", '"', "“") and not next_word.text.islower()
        precedes_noun = bool(next_key) and next_key not in STOP_WORDS and not next_key.endswith(("ed", "s"))
        is_name = chunk.kind == "name"
        is_phrase = chunk.kind == "phrase"
        return [
            (0.5, not next_key),
            (0.5, is_name and chunk.last > chunk.first),
            (-1.5, next_key == "'s"),
            (-3.0, is_name and last_key in NATIONALITIES and last_key not in self.sought.usual_answers),
            (-1.0, is_name and precedes_noun),
            (-3.0, is_phrase and last_key.endswith(("ed", "ly", "ous", "ful"))),
            (-1.75, is_phrase and precedes_name),
            (-1.25, is_phrase and next_key == "of"),
            # The "horror" of "horror film".
            (1.5, is_phrase and next_key in _VAGUE and self.sought.sort == "class"),
        ]
