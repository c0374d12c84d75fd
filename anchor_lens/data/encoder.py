"""From questions and texts to token ids with spans, and from generated ids to answers with spans."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date
from functools import cached_property
from itertools import accumulate, pairwise
from numbers import Integral
from typing import Any, SupportsIndex

from jinja2 import TemplateError
from numpy import ndarray
from rapidfuzz.distance import Prefix

from anchor_lens.data.answers import Answer, graded
from anchor_lens.data.cut_off import finished_part
from anchor_lens.data.extraction import CharRange, question_keywords
from anchor_lens.data.extraction.exact_question import occurrences
from anchor_lens.data.extraction.extractors import (
    Extractors,
    locate_in_answer,
    locate_in_question,
    restates_subject,
    sentences_beside,
)
from anchor_lens.data.grading import Grade, Grader
from anchor_lens.data.methods import Methods
from anchor_lens.data.prompts import Prompt
from anchor_lens.data.questions import Question
from anchor_lens.data.replies import (
    Reply,
    leaves_reasoning_open,
    mentions_reasoning,
    shuts_reasoning,
    split_reply,
    unfamiliar,
    without_end,
)
from anchor_lens.data.spans import Example, Positions
from anchor_lens.display import consecutive
from anchor_lens.errors import AnchorLensError
from anchor_lens.fingerprints import content_hash
from anchor_lens.rules import RULES


def covering_tokens(offsets: Sequence[CharRange], ranges: Iterable[CharRange]) -> list[int]:
    """For each range of characters, the smallest run of tokens that covers it."""
    positions: list[int] = []
    for start, end in ranges:
        inside = [at for at, (left, right) in enumerate(offsets) if max(left, start) < min(right, end)]
        if inside:
            positions += range(inside[0], inside[-1] + 1)
    return positions


def derived_span(positions: Iterable[int], reason: str | None = None) -> Positions:
    """A span without position 0. Attention collects there whatever the token is, so a cut of it disturbs everything."""
    kept = set(positions)
    return Positions(kept - {0}, "it is only the first token, which no span holds" if kept else reason)


def decoded_offsets(ids: Sequence[int], decode: Callable[[Sequence[int]], str], first: int = 0) -> list[CharRange]:
    """The characters of `decode(ids)` that each token from the `first` on helps to spell.

    Generated ids need not be their text's tokenisation, so the text is never encoded again.
    A character split over several byte tokens belongs to each of them.
    """
    whole = decode(ids)
    offsets = []
    finished = 0
    # Only a window is decoded, so that the time grows with the length. It opens with tokens whose text is settled,
    # since a decoder treats its first token differently.
    window_start = 0
    settled_tokens = 0
    settled_characters = 0
    lead = 0
    for count in range(1, len(ids) + 1):
        fresh = decode(ids[window_start:count])[lead:]
        matching = Prefix.similarity(fresh, whole[settled_characters : settled_characters + len(fresh)])
        start = finished
        finished = max(finished, settled_characters + matching)
        ends_mid_character = matching < len(fresh)
        offsets.append((start, min(len(whole), finished + 1) if ends_mid_character else finished))
        if fresh and not ends_mid_character and not fresh.endswith("\N{REPLACEMENT CHARACTER}"):
            window_start = settled_tokens
            settled_tokens = count
            settled_characters = finished
            lead = len(decode(ids[window_start:count]))
    return offsets[first:]


def token_texts(text: str, offsets: Sequence[CharRange]) -> list[str]:
    """`text` cut at the end of each token, so that the pieces join up to it."""
    ends = [0, *accumulate((end for _, end in offsets), max)][:-1]
    return [text[start:end] for start, end in pairwise([*ends, len(text)])]


_Edges = Sequence[SupportsIndex] | ndarray
Pieces = str | _Edges | Sequence[str | _Edges]
"""Part of a text: its words, a (start, end) range of characters, or several of those."""

_UNSHOWN = {"context": "the prompt shows no passage", "choices": "the question has no options"}
_MARKER = "\N{OBJECT REPLACEMENT CHARACTER}"
_DATE_CALL = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")


class Unaskable(Exception):
    """This one question cannot be put to the model. The message is the reason that gets counted."""


class Encoder:
    """One prompt bound to one Hugging Face tokenizer, which it never changes."""

    def __init__(self, tokenizer: Any, prompt: Prompt, extractors: Extractors | None = None) -> None:
        self.tokenizer = tokenizer
        self.prompt = prompt
        self.extractors = extractors or Extractors()
        self._methods = Methods.under(RULES, prompt, self.extractors._names())
        self._chat_template = _dated_chat_template(tokenizer, prompt) if prompt.chat else None
        self._special = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        self._ends = unfamiliar(self._special)
        probe = tokenizer("a", return_special_tokens_mask=True)
        self._opening: list[int] = probe["input_ids"][: probe["special_tokens_mask"].index(0)]
        self._inside_think_block = leaves_reasoning_open(self._render(Question("?", context="."))[0])
        self.notes = self._check_thinking() if prompt.chat else []

    def _check_thinking(self) -> list[str]:
        """Not every template obeys the switch, so what it renders decides. Returns what a user should know."""
        if not self.prompt.thinking:
            note = (
                "This model's chat template starts reasoning even with thinking off. Replies that do not reach their "
                f"answer in {self.prompt.max_new_tokens} tokens are truncated; the thinking prompt allows more."
            )
            return [note] * self._inside_think_block
        on = self._chat("?", thinking=True)
        off = self._chat("?", thinking=False)
        if shuts_reasoning(on) or (on == off and not mentions_reasoning(f"{self._chat_template} {on}")):
            raise AnchorLensError("This model's chat template has no think block to switch on; use the chat prompt.")
        note = "This model's chat template ignores the thinking switch, so the model decides whether to reason."
        return [note] * (on == off and not self._inside_think_block)

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))

    def encode(self, question: Question) -> Example:
        """The prompt's ids and spans. Only the real question is searched, never the examples."""
        if "{context}" in self.prompt.template and not question.context:
            raise Unaskable("no context passage for the prompt")
        if "{choices}" in self.prompt.template and not question.choices:
            raise Unaskable("no choices for the prompt")
        passage = question.context if self.prompt._shows_passage(question) else None
        shown = (question.instruction, question.text, passage or "", *question.choices)
        if any(token in text for token in self._special for text in shown):
            raise Unaskable("the text spells a special token")
        text, fields = self._render(question)
        ids, offsets = self._tokenise(text)
        spans = {"prompt": Positions(range(len(ids)))}
        for name in ("context", "question", "choices"):
            ranges = [fields[name]] if name in fields else []
            spans[name] = derived_span(covering_tokens(offsets, ranges), _UNSHOWN.get(name))
        shift = fields["question"][0]
        for name, (ranges, reason) in locate_in_question(question, self.extractors).items():
            shifted = [(start + shift, end + shift) for start, end in ranges]
            spans[name] = derived_span(covering_tokens(offsets, shifted), reason)
        return Example(question, tuple(ids), spans)

    def continuation_ids(self, example: Example, text: str) -> tuple[int, ...]:
        """The ids of `text` as a reply that was written elsewhere."""
        # Left in, the "</s>" of another model could share a token with the answer's last character.
        prompt_text = self._render(example.question)[0]
        text = without_end(text)
        if not self.prompt.chat:
            return self._following(prompt_text, text if prompt_text[-1].isspace() else f" {text}")
        # A reply that has marks of reasoning brings its own channels and blocks.
        if self._reply_opening and (self._reply_opening.isspace() or not mentions_reasoning(text)):
            text = self._reply_opening + text.lstrip()
        return self._following(prompt_text, text)

    @cached_property
    def _reply_opening(self) -> str:
        """What the chat template puts between its prompt and a reply, such as Mistral's space or gpt-oss's channel."""
        if self._inside_think_block:  # the template would close the reasoning, which only the reply may do
            return ""
        prompt_text = self._chat("?", self.prompt.thinking)
        try:
            conversation = self._chat("?", self.prompt.thinking, reply=_MARKER)
        except TemplateError:
            return ""
        if not conversation.startswith(prompt_text) or _MARKER not in conversation:
            return ""
        return conversation[len(prompt_text) : conversation.index(_MARKER)]

    def _following(self, prompt_text: str, reply: str) -> tuple[int, ...]:
        # Encoded alone, a reply would gain a start-of-text space under SentencePiece.
        alone = self._ids(prompt_text)
        joined = self._ids(prompt_text + reply)
        return tuple(joined[len(alone) :] if joined[: len(alone)] == alone else self._ids(reply))

    def encode_text(self, text: str, answer: str, pieces: Mapping[str, Pieces]) -> Answer:
        """A text and its continuation exactly as they are typed, with a span for each of the named pieces."""
        ids, offsets = self._tokenise(text)
        prompt = range(len(ids))
        following = self._following(text, answer) if answer else ()
        ids += following
        whole = text + self.decode(ids)[len(self.decode(ids[: len(prompt)])) :]
        shift = len(self.decode(ids)) - len(whole)
        offsets += [(a - shift, b - shift) for a, b in decoded_offsets(ids, self.decode, len(prompt))]
        named = {name: _character_ranges(name, piece, text, whole) for name, piece in pieces.items()}
        ranges = {"question": [(0, len(text))], "answer": [(len(text), len(whole))]} | named
        key_words = named.get("subject", []) + named.get("property", []) or _keywords_within(whole, ranges["question"])
        ranges = {"exact_question": key_words, "exact_answer": ranges["answer"]} | ranges
        spans = {"prompt": Positions(prompt)}
        for name, places in ranges.items():
            as_span = Positions if name in named else derived_span
            spans[name] = as_span(covering_tokens(offsets, places), "the text has none")
        spans["before_answer"] = derived_span((at - 1 for at in spans["exact_answer"][:1]), "the text has none")
        question = Question(text, id=content_hash(text, answer, ranges))
        return Answer(
            question, tuple(ids), spans, answer.strip(), Grade.UNGRADED, tokens=(*token_texts(whole, offsets),)
        )

    def reply(self, generated: Sequence[int]) -> Reply:
        return self.prompt._split_reply(self.decode(generated), self._inside_think_block, self._ends)

    def answer(
        self,
        example: Example,
        generated: Sequence[int],
        logprobs: Sequence[float],
        logits: Sequence[float],
        ended: bool,
        grader: Grader,
    ) -> Answer:
        """Grade a continuation and locate its spans. The gold answers reach the grader alone."""
        question = example.question
        start = len(example.ids)
        whole = self.decode(generated)
        offsets = decoded_offsets(generated, self.decode)
        if question.prediction is None:
            reply = self.reply(generated)
        else:
            reply = split_reply(whole, thinking=self._inside_think_block, special=self._ends)

        def tokens(ranges: Iterable[CharRange | None], reason: str) -> Positions:
            return Positions((start + at for at in covering_tokens(offsets, filter(None, ranges))), reason)

        left, right = reply.answer or (0, 0)
        text = whole[left:right]
        finished = reply.answer is not None and (ended or reply.stopped)
        given = text if finished else finished_part(question, text)
        exact, reason = locate_in_answer(question, given, self.extractors)
        if not finished and not given:
            reason = "the reply was cut off before its answer"
        spans = {
            "thinking": tokens([reply.thinking], "no think block"),
            "answer": tokens([reply.answer], "the answer is empty"),
            "exact_answer": tokens([exact and (left + exact[0], left + exact[1])], reason),
        }
        spans["before_answer"] = derived_span((at - 1 for at in spans["exact_answer"][:1]), reason)
        kept = max((at[-1] + 1 - start for at in spans.values() if at), default=0)

        asked, fields = self._render(question)
        asked_offsets = self._tokenise(asked)[1]
        said = text[slice(*exact)] if exact else None
        lead = whole[: left + exact[0]] if exact else ""
        copies = (place for piece in _subjects(example, asked, asked_offsets) for place in occurrences(lead, piece))
        spans["restated_subject"] = Positions(
            set(tokens(copies, "")) - set(spans["exact_answer"]), "the reply does not restate the subject"
        )
        key_words = example.spans["exact_question"]
        spans["with_restated_subject"] = Positions(
            key_words and key_words + spans["restated_subject"], key_words.reason
        )
        spans |= _sentence_spans(question, said, fields.get("context"), asked_offsets)
        answer = Answer(
            question,
            ids=example.ids + tuple(generated[:kept]),
            spans={**example.spans, **spans},
            text=text,
            grade=Grade.TRUNCATED,
            logprobs=tuple(logprobs[:kept]),
            logits=tuple(logits[:kept]),
            tokens=(*token_texts(asked, asked_offsets), *token_texts(whole, offsets)[:kept]),
            restates_subject=exact is not None and restates_subject(question, whole[: left + exact[1]]),
            graded_text=said if self.prompt.by_span else None,
            cut_off=not finished,
            _methods=self._methods,
        )
        return graded(answer, grader)

    def _tokenise(self, text: str) -> tuple[list[int], list[CharRange]]:
        encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        ids = list(encoded["input_ids"])
        offsets = [(start, end) for start, end in encoded["offset_mapping"]]
        if not self.prompt.chat and ids[: len(self._opening)] != self._opening:
            return self._opening + ids, [(0, 0)] * len(self._opening) + offsets
        return ids, offsets

    def _ids(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def _render(self, question: Question) -> tuple[str, dict[str, CharRange]]:
        message, fields = self.prompt._fill(question)
        if not self.prompt.chat:
            return message, fields
        # A marker shows where the message goes, even if the system prompt holds the same words.
        shift = self._chat(_MARKER, self.prompt.thinking).find(_MARKER)
        text = self._chat(message, self.prompt.thinking)
        if shift < 0 or not text.startswith(message, shift):
            raise AnchorLensError("The model's chat template rewrites the message, so spans cannot be found.")
        return text, {name: (start + shift, end + shift) for name, (start, end) in fields.items()}

    def _chat(self, message: str, thinking: bool, reply: str | None = None) -> str:
        turns = [{"role": "user", "content": message}]
        if reply is not None:
            turns.append({"role": "assistant", "content": reply})
        return str(
            self.tokenizer.apply_chat_template(
                turns,
                chat_template=self._chat_template,
                tokenize=False,
                add_generation_prompt=reply is None,
                enable_thinking=thinking,
                **({"thinking": True} if thinking else {}),  # what Granite and DeepSeek call the switch
            )
        )


def _keywords_within(text: str, question: Sequence[CharRange]) -> list[CharRange]:
    return [
        (left + start, left + end) for left, right in question for start, end in question_keywords(text[left:right])
    ]


def _subjects(example: Example, asked: str, offsets: Sequence[CharRange]) -> list[str]:
    """What a reply may restate: the dataset's subject, or else each piece of the exact question."""
    if example.question.subject:
        return [example.question.subject]
    return [asked[offsets[run[0]][0] : offsets[run[-1]][1]] for run in consecutive(example.spans["exact_question"])]


def _sentence_spans(
    question: Question, said: str | None, context: CharRange | None, offsets: Sequence[CharRange]
) -> dict[str, Positions]:
    own, other = sentences_beside(question, said) if said and context else (None, None)
    reason = "the answer is not in the context" if context else _UNSHOWN["context"]

    def tokens(place: CharRange | None) -> list[int]:
        return covering_tokens(offsets, [(context[0] + place[0], context[0] + place[1])] if context and place else [])

    return {
        "answer_sentence": derived_span(tokens(own), reason),
        "other_sentence": derived_span(tokens(other), "the context has no other sentence" if own else reason),
    }


def _character_ranges(name: str, pieces: Pieces, text: str, whole: str) -> list[CharRange]:
    """Words are looked for in the text and then in its answer, and whole words before parts of words."""
    if isinstance(pieces, str):
        word = re.escape(pieces.strip())
        tries = (list(re.finditer(p, where)) for p in (rf"(?<!\w){word}(?!\w)", word) for where in (text, whole))
        places = [match.span() for match in next(filter(None, tries), [])] if word else []
        if len(places) != 1:
            advice = f"; give the one that is meant as a range of characters, such as {places[0]}" if places else ""
            raise AnchorLensError(f"Span {name!r}: {pieces!r} occurs {len(places)} times in {whole!r}{advice}.")
        return places
    if not isinstance(pieces, Iterable):
        raise AnchorLensError(
            f"Span {name!r} must be its words, a (start, end) range of characters, or a list of those."
        )
    parts: list[Any] = list(pieces)
    if not (len(parts) == 2 and all(isinstance(edge, Integral) for edge in parts)):
        return [found for part in parts for found in _character_ranges(name, part, text, whole)]
    if not 0 <= parts[0] < parts[1] <= len(whole):
        raise AnchorLensError(f"Span {name!r}: {pieces} is no range within the {len(whole)} characters of {whole!r}.")
    return [(int(parts[0]), int(parts[1]))]


def _dated_chat_template(tokenizer: Any, prompt: Prompt) -> str:
    """The model's template with the prompt's date written in, since `transformers` would give it today's."""
    if not tokenizer.chat_template:
        raise AnchorLensError("This model has no chat template; use the few-shot prompt.")
    template = tokenizer.get_chat_template()
    day = date.fromisoformat(prompt.date)
    dated = _DATE_CALL.sub(lambda call: repr(day.strftime(call[2])), template)
    if "strftime_now(" in dated:
        raise AnchorLensError("This model's chat template reads the clock in a way that cannot be pinned.")
    return dated
