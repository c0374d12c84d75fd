"""Turns questions into token ids with spans, and generated ids into graded answers with spans.

A span is always found as ranges of characters first, and then mapped to the tokens that cover those ranges.

`Encoder.encode` prepares a question:

1. Refuse a question that this prompt cannot ask.
2. Fill in the prompt, wrap it in the chat template if there is one, and tokenise it.
3. Find the spans of the prompt's fields, and of the question's key words.

`Encoder.answer` reads what the model wrote:

1. Decode the generated ids, and split the text into reasoning and answer.
2. Find the exact answer, in the finished part if the reply was cut off.
3. Map those ranges to tokens, and drop the tokens that follow the last span.
4. Find the spans that relate the reply to the prompt: a restated subject, and the passage's sentences.
5. Grade the answer.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from functools import cached_property
from numbers import Integral
from typing import Any, SupportsIndex

from jinja2 import TemplateError
from numpy import ndarray

from anchor_lens.data.answer import Answer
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
    may_stop,
    mentions_reasoning,
    shuts_reasoning,
    split_reply,
    unfamiliar_tokens,
    without_end,
)
from anchor_lens.data.spans import Example, Positions
from anchor_lens.data.token_offsets import covering_tokens, decoded_offsets, token_texts
from anchor_lens.data.verdicts import graded
from anchor_lens.data.wrong_spans import find_words
from anchor_lens.display import consecutive
from anchor_lens.errors import AnchorLensError
from anchor_lens.fingerprints import content_hash
from anchor_lens.rules import RULES

_Edges = Sequence[SupportsIndex] | ndarray
Pieces = str | _Edges | Sequence[str | _Edges]
"""Part of a text: its words, a (start, end) range of characters, or several of those."""

_WHY_MISSING = {"context": "the prompt shows no passage", "choices": "the question has no options"}
# Stands in for a message, to show where a chat template puts it.
_MARKER = "\N{OBJECT REPLACEMENT CHARACTER}"
_TOKENS_OF_A_MARK = 48
"""More than any tag or end token takes, even when it is spelled out letter by letter."""
_DATE_CALL = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")


def derived_span(positions: Iterable[int], reason: str | None = None) -> Positions:
    """Make a span that leaves out position 0. `reason` says why, if there are no positions at all.

    Attention collects at position 0 whatever the token is, so cutting it would disturb everything.
    """
    kept = set(positions)
    return Positions(kept - {0}, "it is only the first token, which no span holds" if kept else reason)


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
        self._special_tokens = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        self._unfamiliar_tokens = unfamiliar_tokens(self._special_tokens)
        # The ids that the tokenizer puts before any text, such as a BOS token.
        sample = tokenizer("a", return_special_tokens_mask=True)
        self._opening_ids: list[int] = sample["input_ids"][: sample["special_tokens_mask"].index(0)]
        sample_prompt, _ = self._render(Question("?", context="."))
        self._inside_think_block = leaves_reasoning_open(sample_prompt)
        self.notes = self._check_thinking() if prompt.chat else []

    def _check_thinking(self) -> list[str]:
        """Return notes on a chat template that does not obey the thinking switch. Raise if it cannot think at all."""
        if not self.prompt.thinking:
            if not self._inside_think_block:
                return []
            return [
                "This model's chat template starts reasoning even with thinking off. Replies that do not reach their "
                f"answer in {self.prompt.max_new_tokens} tokens are truncated; the thinking prompt allows more."
            ]
        with_thinking = self._chat("?", thinking=True)
        ignores_switch = with_thinking == self._chat("?", thinking=False)
        knows_reasoning = mentions_reasoning(f"{self._chat_template} {with_thinking}")
        if shuts_reasoning(with_thinking) or (ignores_switch and not knows_reasoning):
            raise AnchorLensError("This model's chat template has no think block to switch on; use the chat prompt.")
        if ignores_switch and not self._inside_think_block:
            return ["This model's chat template ignores the thinking switch, so the model decides whether to reason."]
        return []

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))

    def encode(self, question: Question) -> Example:
        """Return the prompt's ids and spans. Only the real question is searched, never the prompt's examples."""
        self._refuse_unaskable(question)
        text, fields = self._render(question)
        ids, offsets = self._tokenise(text)
        spans = {"prompt": Positions(range(len(ids)))}
        for name in ("context", "question", "choices"):
            ranges = [fields[name]] if name in fields else []
            spans[name] = derived_span(covering_tokens(offsets, ranges), _WHY_MISSING.get(name))
        question_start, _ = fields["question"]
        for name, (ranges, reason) in locate_in_question(question, self.extractors).items():
            spans[name] = derived_span(covering_tokens(offsets, _shifted(ranges, question_start)), reason)
        return Example(question, tuple(ids), spans)

    def _refuse_unaskable(self, question: Question) -> None:
        if "{context}" in self.prompt.template and not question.context:
            raise Unaskable("no context passage for the prompt")
        if "{choices}" in self.prompt.template and not question.choices:
            raise Unaskable("no choices for the prompt")
        passage = question.context if self.prompt._shows_passage(question) else None
        shown_texts = (question.instruction, question.text, passage or "", *question.choices)
        if any(token in text for token in self._special_tokens for text in shown_texts):
            raise Unaskable("the text spells a special token")

    def continuation_ids(self, example: Example, text: str) -> tuple[int, ...]:
        """Return the ids of a reply that was written elsewhere, as this model would have written it."""
        prompt_text, _ = self._render(example.question)
        # Left in, the "</s>" of another model could share a token with the answer's last character.
        text = without_end(text)
        if not self.prompt.chat:
            is_set_off = prompt_text[-1].isspace() or text[:1].isspace()
            return self.ids_after(prompt_text, text if is_set_off else f" {text}")
        # A reply that has marks of reasoning brings its own channels and blocks.
        if self._reply_opening and (self._reply_opening.isspace() or not mentions_reasoning(text)):
            text = self._reply_opening + text.lstrip()
        return self.ids_after(prompt_text, text)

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

    def ids_after(self, prompt_text: str, reply: str) -> tuple[int, ...]:
        """Return the ids that a reply has when it follows the prompt."""
        # Encoded alone, a reply would gain a start-of-text space under SentencePiece.
        prompt_ids = self._ids(prompt_text)
        joined_ids = self._ids(prompt_text + reply)
        if joined_ids[: len(prompt_ids)] == prompt_ids:
            return tuple(joined_ids[len(prompt_ids) :])
        # A token straddles the join. The prompt's ids must not change, so the reply is encoded alone after all.
        return tuple(self._ids(reply))

    def encode_text(self, text: str, answer: str, pieces: Mapping[str, Pieces]) -> Answer:
        """Encode a text and its continuation exactly as they are typed, with a span for each of the named pieces."""
        ids, offsets = self._tokenise(text)
        prompt_length = len(ids)
        if answer:
            ids += self.ids_after(text, answer)
        decoded = self.decode(ids)
        decoded_prompt = self.decode(ids[:prompt_length])
        full_text = text + decoded[len(decoded_prompt) :]
        # The decoded prompt may differ in length from the typed one, as when it spells a BOS token.
        offsets += _shifted(decoded_offsets(ids, self.decode, prompt_length), len(full_text) - len(decoded))

        # The user's pieces take the place of the default ranges of the same name.
        user_ranges = {name: _character_ranges(name, piece, text, full_text) for name, piece in pieces.items()}
        ranges = {"question": [(0, len(text))], "answer": [(len(text), len(full_text))]} | user_ranges
        key_words = user_ranges.get("subject", []) + user_ranges.get("property", [])
        if not key_words:
            key_words = _keywords_within(full_text, ranges["question"])
        ranges = {"exact_question": key_words, "exact_answer": ranges["answer"]} | ranges

        reason = "the text has none"
        spans = {"prompt": Positions(range(prompt_length))}
        for name, span_ranges in ranges.items():
            positions = covering_tokens(offsets, span_ranges)
            # Only a span that the user named may hold position 0.
            spans[name] = Positions(positions, reason) if name in user_ranges else derived_span(positions, reason)
        spans["before_answer"] = _token_before(spans["exact_answer"], reason)
        question = Question(text, id=content_hash(text, answer, ranges))
        tokens = tuple(token_texts(full_text, offsets))
        return Answer(question, tuple(ids), spans, answer.strip(), Grade.UNGRADED, tokens=tokens)

    def reply(self, generated: Sequence[int]) -> Reply:
        """Split the generated ids' text into reasoning and answer, by the prompt's stop strings."""
        return self.prompt._split_reply(self.decode(generated), self._inside_think_block, self._unfamiliar_tokens)

    def has_just_stopped(self, generated: Sequence[int]) -> bool:
        """Whether the last id ends a reply that had not ended before, under a prompt with stop strings.

        This is asked after every token, so only the reply's end is decoded unless that has something to stop at.
        """
        stop = self.prompt.stop
        if not stop:
            return False
        ending = self.decode(generated[-max(_TOKENS_OF_A_MARK, *(len(string.encode()) + 1 for string in stop)) :])
        return may_stop(ending, stop, self._unfamiliar_tokens) and self.reply(generated).stopped

    def answer(
        self,
        example: Example,
        generated: Sequence[int],
        logprobs: Sequence[float],
        logits: Sequence[float],
        ended: bool,
        grader: Grader,
    ) -> Answer:
        """Locate a continuation's spans and grade it. Only the grader sees the gold answers.

        `ended` says whether the model ended the reply itself, before the token limit.
        """
        question = example.question
        prompt_length = len(example.ids)

        # 1. Split the reply. A reply that was written elsewhere is not cut at the prompt's stop strings.
        reply_text = self.decode(generated)
        reply_offsets = decoded_offsets(generated, self.decode)
        if question.prediction is None:
            reply = self.reply(generated)
        else:
            reply = split_reply(reply_text, thinking=self._inside_think_block, special=self._unfamiliar_tokens)
        answer_start, answer_end = reply.answer or (0, 0)
        answer_text = reply_text[answer_start:answer_end]

        # 2. Find the exact answer.
        is_finished = reply.answer is not None and (ended or reply.stopped)
        finished_text = answer_text if is_finished else finished_part(question, answer_text)
        range_in_answer, why_no_exact = locate_in_answer(question, finished_text, self.extractors)
        if not is_finished and not finished_text:
            why_no_exact = "the reply was cut off before its answer"
        exact_range = None
        exact_text = None
        text_before_exact = ""
        if range_in_answer:
            start, end = range_in_answer
            exact_range = (answer_start + start, answer_start + end)
            exact_text = answer_text[start:end]
            text_before_exact = reply_text[: answer_start + start]

        # 3. Map the ranges to tokens.
        def reply_span(ranges: Iterable[CharRange | None], reason: str) -> Positions:
            positions = covering_tokens(reply_offsets, filter(None, ranges))
            return Positions((prompt_length + position for position in positions), reason)

        spans = {
            "thinking": reply_span([reply.thinking], "no think block"),
            "answer": reply_span([reply.answer], "the answer is empty"),
            "exact_answer": reply_span([exact_range], why_no_exact),
        }
        spans["before_answer"] = _token_before(spans["exact_answer"], why_no_exact)
        span_ends = [positions[-1] + 1 for positions in spans.values() if positions]
        kept_tokens = max(span_ends, default=prompt_length) - prompt_length

        # 4. Relate the reply to the prompt.
        prompt_text, fields = self._render(question)
        _, prompt_offsets = self._tokenise(prompt_text)
        subjects = _subjects(example, prompt_text, prompt_offsets)
        restatements = [place for subject in subjects for place in occurrences(text_before_exact, subject)]
        restated = set(reply_span(restatements, "")) - set(spans["exact_answer"])
        spans["restated_subject"] = Positions(restated, "the reply does not restate the subject")
        key_words = example.spans["exact_question"]
        spans["with_restated_subject"] = Positions([*key_words, *restated] if key_words else [], key_words.reason)
        spans |= _sentence_spans(question, exact_text, fields.get("context"), prompt_offsets)

        # 5. Grade the answer.
        answer = Answer(
            question,
            ids=example.ids + tuple(generated[:kept_tokens]),
            spans={**example.spans, **spans},
            text=answer_text,
            grade=Grade.TRUNCATED,  # until `graded` replaces it
            logprobs=tuple(logprobs[:kept_tokens]),
            logits=tuple(logits[:kept_tokens]),
            tokens=(*token_texts(prompt_text, prompt_offsets), *token_texts(reply_text, reply_offsets)[:kept_tokens]),
            restates_subject=exact_range is not None and restates_subject(question, reply_text[: exact_range[1]]),
            graded_text=exact_text if self.prompt.by_span else None,
            cut_off=not is_finished,
            _methods=self._methods,
        )
        return graded(answer, grader)

    def _tokenise(self, text: str) -> tuple[list[int], list[CharRange]]:
        """Return a prompt's ids and their offsets, with the opening ids once. A chat template writes those itself."""
        encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        ids = list(encoded["input_ids"])
        offsets = [(start, end) for start, end in encoded["offset_mapping"]]
        if not self.prompt.chat and ids[: len(self._opening_ids)] != self._opening_ids:
            return self._opening_ids + ids, [(0, 0)] * len(self._opening_ids) + offsets
        return ids, offsets

    def _ids(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def _render(self, question: Question) -> tuple[str, dict[str, CharRange]]:
        """Return the full text that the model sees, and the range of characters that each field fills."""
        message, fields = self.prompt._fill(question)
        if not self.prompt.chat:
            return message, fields
        # A marker shows where the message goes, even if the system prompt holds the same words.
        message_start = self._chat(_MARKER, self.prompt.thinking).find(_MARKER)
        text = self._chat(message, self.prompt.thinking)
        if message_start < 0 or not text.startswith(message, message_start):
            raise AnchorLensError("The model's chat template rewrites the message, so spans cannot be found.")
        return text, {name: (start + message_start, end + message_start) for name, (start, end) in fields.items()}

    def _chat(self, message: str, thinking: bool, reply: str | None = None) -> str:
        """Apply the chat template to a user's message, and to the assistant's reply if one is given."""
        turns = [{"role": "user", "content": message}]
        if reply is not None:
            turns.append({"role": "assistant", "content": reply})
        switches = {"enable_thinking": thinking}
        if thinking:
            switches["thinking"] = True  # what Granite and DeepSeek call the switch
        return str(
            self.tokenizer.apply_chat_template(
                turns,
                chat_template=self._chat_template,
                tokenize=False,
                add_generation_prompt=reply is None,
                **switches,
            )
        )


def _shifted(ranges: Iterable[CharRange], shift: int) -> list[CharRange]:
    return [(start + shift, end + shift) for start, end in ranges]


def _token_before(positions: Positions, reason: str) -> Positions:
    """Return a span of the one token before the given span."""
    return derived_span([positions[0] - 1] if positions else [], reason)


def _keywords_within(text: str, question_ranges: Sequence[CharRange]) -> list[CharRange]:
    """Return the ranges in `text` of the key words that the default rule finds in each piece of the question."""
    keywords = []
    for start, end in question_ranges:
        keywords += _shifted(question_keywords(text[start:end]), start)
    return keywords


def _subjects(example: Example, prompt_text: str, offsets: Sequence[CharRange]) -> list[str]:
    """Return the texts that a reply may restate: the dataset's subject, or else each piece of the exact question."""
    if example.question.subject:
        return [example.question.subject]
    pieces = []
    for run in consecutive(example.spans["exact_question"]):
        start, _ = offsets[run[0]]
        _, end = offsets[run[-1]]
        pieces.append(prompt_text[start:end])
    return pieces


def _sentence_spans(
    question: Question, exact_answer: str | None, context: CharRange | None, offsets: Sequence[CharRange]
) -> dict[str, Positions]:
    """Return the spans of the passage's sentence that holds the exact answer, and of another to compare it with."""
    answer_sentence = None
    other_sentence = None
    if exact_answer and context:
        answer_sentence, other_sentence = sentences_beside(question, exact_answer)
    why_no_answer = "the answer is not in the context" if context else _WHY_MISSING["context"]
    why_no_other = "the context has no other sentence" if answer_sentence else why_no_answer

    def positions(sentence: CharRange | None) -> list[int]:
        if not context or not sentence:
            return []
        return covering_tokens(offsets, _shifted([sentence], context[0]))

    return {
        "answer_sentence": derived_span(positions(answer_sentence), why_no_answer),
        "other_sentence": derived_span(positions(other_sentence), why_no_other),
    }


def _character_ranges(name: str, pieces: Pieces, text: str, full_text: str) -> list[CharRange]:
    """Return the ranges that a user's pieces name in `full_text`, which is `text` followed by its answer."""
    if isinstance(pieces, str):
        places = find_words(pieces.strip(), text, full_text)
        if len(places) != 1:
            advice = f"; give the one that is meant as a range of characters, such as {places[0]}" if places else ""
            raise AnchorLensError(f"Span {name!r}: {pieces!r} occurs {len(places)} times in {full_text!r}{advice}.")
        return places
    if not isinstance(pieces, Iterable):
        raise AnchorLensError(
            f"Span {name!r} must be its words, a (start, end) range of characters, or a list of those."
        )
    parts: list[Any] = list(pieces)
    is_one_range = len(parts) == 2 and all(isinstance(edge, Integral) for edge in parts)
    if not is_one_range:
        return [place for part in parts for place in _character_ranges(name, part, text, full_text)]
    start, end = parts
    if not 0 <= start < end <= len(full_text):
        raise AnchorLensError(
            f"Span {name!r}: {pieces} is no range within the {len(full_text)} characters of {full_text!r}."
        )
    return [(int(start), int(end))]


def _dated_chat_template(tokenizer: Any, prompt: Prompt) -> str:
    """Return the model's chat template with the prompt's date written in. `transformers` would use today's."""
    if not tokenizer.chat_template:
        raise AnchorLensError("This model has no chat template; use the few-shot prompt.")
    template = tokenizer.get_chat_template()
    day = date.fromisoformat(prompt.date)
    dated = _DATE_CALL.sub(lambda call: repr(day.strftime(call[2])), template)
    if "strftime_now(" in dated:
        raise AnchorLensError("This model's chat template reads the clock in a way that cannot be pinned.")
    return dated
