"""Questions to token ids with spans, and generated ids to answers with spans."""

import re
from collections.abc import Iterable, Sequence
from datetime import date
from typing import Any

from anchor_lens.data.alignment import covering_tokens, decoded_offsets, token_texts
from anchor_lens.data.answers import Answer, apply_grader
from anchor_lens.data.extraction import CharRange
from anchor_lens.data.grades import Grade, Grader
from anchor_lens.data.locating import Extractors, locate_in_answer, locate_in_question, restates_subject
from anchor_lens.data.prompts import THINK_OPEN, Prompt, Reply
from anchor_lens.data.questions import Question
from anchor_lens.data.spans import Example, Positions
from anchor_lens.errors import AnchorLensError

_DATE_CALL = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")


class Unaskable(Exception):
    """This one question cannot be put to the model. The message is the reason that gets counted."""


class Encoder:
    """One prompt bound to one Hugging Face tokenizer, which it never changes."""

    def __init__(self, tokenizer: Any, prompt: Prompt, extractors: Extractors | None = None) -> None:
        self.tokenizer = tokenizer
        self.prompt = prompt
        self.extractors = extractors or Extractors()
        self._chat_template = _dated_chat_template(tokenizer, prompt) if prompt.chat else None
        self._special = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        probe = tokenizer("a", return_special_tokens_mask=True)
        self._opening: list[int] = probe["input_ids"][: probe["special_tokens_mask"].index(0)]
        self._inside_think_block = self._render(Question("?", context="."))[0].rstrip().endswith(THINK_OPEN)

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))

    def encode(self, question: Question) -> Example:
        """The prompt's ids and spans. Only the real question is searched, never the examples."""
        if "{context}" in self.prompt.template and not question.context:
            raise Unaskable("no context passage for the prompt")
        if any(token in text for token in self._special for text in (question.text, question.context or "")):
            raise Unaskable("the text spells a special token")
        text, fields = self._render(question)
        ids, offsets = self._tokenise(text)
        spans = {"prompt": Positions(range(len(ids)))}
        for name in ("context", "question"):
            spans[name] = Positions(covering_tokens(offsets, [fields[name]] if name in fields else []))
        shift = fields["question"][0]
        for name, (ranges, reason) in locate_in_question(question, self.extractors).items():
            shifted = [(start + shift, end + shift) for start, end in ranges]
            spans[name] = Positions(covering_tokens(offsets, shifted), reason)
        return Example(question, tuple(ids), spans)

    def continuation_ids(self, example: Example, text: str) -> tuple[int, ...]:
        """The ids of `text` as a reply that was written elsewhere."""
        prompt_text = self._render(example.question)[0]
        reply = text if prompt_text[-1].isspace() or self.prompt.chat else f" {text}"
        # Encoded alone, a reply would gain a start-of-text space under SentencePiece.
        alone, joined = self._ids(prompt_text), self._ids(prompt_text + reply)
        return tuple(joined[len(alone) :] if joined[: len(alone)] == alone else self._ids(reply))

    def reply(self, generated: Sequence[int]) -> Reply:
        return self.prompt._split_reply(self.decode(generated), self._inside_think_block)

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
        question, start = example.question, len(example.ids)
        whole, offsets = self.decode(generated), decoded_offsets(generated, self.decode)
        supplied = question.prediction is not None
        splitter = Prompt("{question}", stop=()) if supplied else self.prompt
        reply = splitter._split_reply(whole, self._inside_think_block and not supplied)

        def tokens(ranges: Iterable[CharRange | None], reason: str) -> Positions:
            return Positions((start + at for at in covering_tokens(offsets, filter(None, ranges))), reason)

        left, right = reply.answer or (0, 0)
        text = whole[left:right]
        exact, reason = locate_in_answer(question, text, self.extractors)
        spans = {
            "thinking": tokens([reply.thinking], "no think block"),
            "answer": tokens([reply.answer], "the answer is empty"),
            "exact_answer": tokens([exact and (left + exact[0], left + exact[1])], reason),
        }
        spans["before_answer"] = Positions((at - 1 for at in spans["exact_answer"][:1]), reason)
        kept = max((at[-1] + 1 - start for at in spans.values() if at), default=0)
        asked = self._render(question)[0]
        finished = reply.answer is not None and (ended or reply.stopped)
        return Answer(
            question,
            ids=example.ids + tuple(generated[:kept]),
            spans={**example.spans, **spans},
            text=text,
            grade=apply_grader(grader, text, question) if finished else Grade.TRUNCATED,
            logprobs=tuple(logprobs[:kept]),
            logits=tuple(logits[:kept]),
            tokens=(*token_texts(asked, self._tokenise(asked)[1]), *token_texts(whole, offsets)[:kept]),
            restates_subject=exact is not None and restates_subject(question, whole[: left + exact[1]]),
        )

    def _tokenise(self, text: str) -> tuple[list[int], list[CharRange]]:
        encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        ids, offsets = list(encoded["input_ids"]), [(start, end) for start, end in encoded["offset_mapping"]]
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
        marker = "\N{OBJECT REPLACEMENT CHARACTER}"
        shift, text = self._chat(marker).find(marker), self._chat(message)
        if shift < 0 or not text.startswith(message, shift):
            raise AnchorLensError("The model's chat template rewrites the message, so spans cannot be found.")
        return text, {name: (start + shift, end + shift) for name, (start, end) in fields.items()}

    def _chat(self, message: str) -> str:
        return str(
            self.tokenizer.apply_chat_template(
                [{"role": "user", "content": message}],
                chat_template=self._chat_template,
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=self.prompt.thinking,
            )
        )


def _dated_chat_template(tokenizer: Any, prompt: Prompt) -> str:
    """The model's template with the prompt's date written in, since `transformers` would give it today's."""
    if not tokenizer.chat_template:
        raise AnchorLensError("This model has no chat template; use the few-shot prompt.")
    template, day = tokenizer.get_chat_template(), date.fromisoformat(prompt.date)
    if prompt.thinking and "think" not in template:
        raise AnchorLensError("This model's chat template has no think block; use the chat prompt.")
    dated = _DATE_CALL.sub(lambda call: repr(day.strftime(call[2])), template)
    if "strftime_now(" in dated:
        raise AnchorLensError("This model's chat template reads the clock in a way that cannot be pinned.")
    return dated
