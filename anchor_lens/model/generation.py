"""From questions to replies, a shard at a time. A shard's keys and values are held in memory together."""

import random
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count, islice
from typing import Any

from anchor_lens.data.answers import Answer
from anchor_lens.data.cut_off import finished_part
from anchor_lens.data.encoder import Encoder, Unaskable
from anchor_lens.data.grading import Grader
from anchor_lens.data.options import lettered
from anchor_lens.data.prompts import Prompt
from anchor_lens.data.questions import Question
from anchor_lens.data.spans import AnyExample, Example
from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.fingerprints import content_hash
from anchor_lens.hooks.hook import AnyHook
from anchor_lens.hooks.sites import Layers
from anchor_lens.model.engine.bounded import DoesNotFit
from anchor_lens.model.engine.engines import under_budget
from anchor_lens.model.engine.workspace import Continuation, Workspace

SHARD_QUESTIONS = 160
SHARD_TOKENS = 16_000
_FLOOR = SHARD_TOKENS // SHARD_QUESTIONS
_LONG_TEXT = 1024


def shard_questions(questions: Sequence[Question], prompt: Prompt, together: int = 1) -> list[list[Question]]:
    """Shards that depend on the questions and the prompt alone, so that any model or worker agrees."""

    def tokens(question: Question) -> int:
        shown = question.instruction + question.text + lettered(question.choices)
        if prompt._shows_passage(question):
            shown += question.context or ""
        reply = prompt.max_new_tokens if question.prediction is None else len(question.prediction) // 3
        return max(_FLOOR, len(shown) // 3 + reply)

    return list(under_budget(questions, tokens, together * SHARD_TOKENS))


def shard_examples(examples: Sequence[AnyExample], together: int = 1) -> list[list[AnyExample]]:
    return list(under_budget(examples, lambda example: max(_FLOOR, len(example.ids)), together * SHARD_TOKENS))


def encode_each(
    encoder: Encoder, questions: Iterable[Question], context_length: int, reply: str | None = None
) -> Iterator[Example | str]:
    """For each question its prompt, or why it cannot be asked. There must be room for `reply`, or for its own."""
    for question in questions:
        try:
            example = encoder.encode(question)
            text = question.prediction if reply is None else reply
        except Unaskable as reason:
            yield str(reason)
            continue
        room = 1 if text is None else len(encoder.continuation_ids(example, text))
        yield example if len(example.ids) + room <= context_length else "longer than the model's context"


def encode_all(
    encoder: Encoder, questions: Sequence[Question], context_length: int, reply: str | None = None
) -> tuple[list[Example], dict[str, str]]:
    """The prompts that can be asked, and by question id why the others cannot."""
    encoded = list(encode_each(encoder, questions, context_length, reply))
    skipped = {q.id: reason for q, reason in zip(questions, encoded, strict=True) if isinstance(reason, str)}
    return [example for example in encoded if isinstance(example, Example)], skipped


def refuse_another_prompt(encoder: Encoder, answers: Iterable[Example]) -> None:
    for answer in answers:
        if encoder.encode(answer.question).ids != answer.ids[: len(answer.spans["prompt"])]:
            raise AnchorLensError(
                f"The answer to {answer.label} came from another prompt, chat template or tokenizer than this one."
            )


def answer_what_fits(
    new_workspace: Callable[[], Workspace], encoder: Encoder, examples: Sequence[Example], *how: Any
) -> tuple[Workspace, list[Answer], dict[str, str]]:
    """`answer_all`, without any question that is too long for the memory. Those are given by id, with the reason."""
    skipped: dict[str, str] = {}
    while True:
        workspace = new_workspace()
        asked = [example for example in examples if example.question.id not in skipped]
        try:
            return workspace, answer_all(workspace, encoder, asked, *how), skipped
        except DoesNotFit as error:
            length = len(error.example.ids)
            # If an ordinary text does not fit, none will, and leaving them all out would only hide that.
            if length < min(_LONG_TEXT, 2 * min(len(example.ids) for example in asked)):
                raise
            warnings.warn(f"{error} It is left out.", AnchorLensWarning, stacklevel=2)
            skipped[error.example.question.id] = "too long for the memory"


def answer_all(
    workspace: Workspace,
    encoder: Encoder,
    examples: Sequence[Example],
    grader: Grader,
    hooks: Iterable[AnyHook] = (),
    record: Sequence[str] = (),
    record_layers: Layers = None,
) -> list[Answer]:
    """Generate each answer, or score the one that came with the question."""
    hooks = list(hooks)
    unanswered = [example for example in examples if example.question.prediction is None]
    generated = iter(generate(workspace, encoder, unanswered, hooks, record, record_layers=record_layers))
    supplied = [(e, e.question.prediction) for e in examples if e.question.prediction is not None]
    scored = iter(score_replies(workspace, encoder, supplied, hooks))
    answers = []
    for example in examples:
        reply = next(generated if example.question.prediction is None else scored)
        answers.append(encoder.answer(example, reply.ids, reply.logprobs, reply.logits, reply.ended, grader))
    return answers


def generate(
    workspace: Workspace,
    encoder: Encoder,
    examples: Sequence[Example],
    hooks: Iterable[AnyHook] = (),
    record: Sequence[str] = (),
    draws: Sequence[Iterator[tuple[float, float]]] | None = None,
    record_layers: Layers = None,
) -> list[Continuation]:
    prompt: Prompt = encoder.prompt
    return workspace.generate(
        examples,
        lambda ids: bool(prompt.stop) and encoder.reply(ids).stopped,
        prompt.max_new_tokens,
        hooks,
        record,
        draws,
        record_layers,
    )


def score_replies(
    workspace: Workspace,
    encoder: Encoder,
    replies: Sequence[tuple[Example, str]],
    hooks: Iterable[AnyHook] = (),
) -> list[Continuation]:
    """Each given text as if the model had continued its prompt with it."""
    continuations = [
        Continuation(list(encoder.continuation_ids(example, text)) if text else [], ended=True)
        for example, text in replies
    ]
    whole = [
        replace(example, ids=example.ids + tuple(c.ids)).with_spans(
            reply=range(len(example.ids), len(example.ids) + len(c.ids))
        )
        for (example, _), c in zip(replies, continuations, strict=True)
        if c.ids
    ]
    for continuation, reading in zip(
        (c for c in continuations if c.ids), workspace.score(whole, "reply", hooks), strict=True
    ):
        continuation.logprobs = reading.logprobs.tolist()
        continuation.logits = reading.logits.tolist()
    return continuations


def replies(
    lens: Any,
    prompt: Prompt,
    questions: Sequence[Question],
    samples: int = 1,
    temperature: float = 0.0,
    seed: object = 0,
    keep_unfinished: bool = False,
) -> list[list[str | None]]:
    """A `Lens`'s replies to each question. One that cannot be asked has none.

    Of a reply that was cut off, the finished part is given, or None if that holds no answer.
    A sample's random numbers depend on the seed, the question's id and the sample's number alone.
    """
    encoder = Encoder(lens.tokenizer, prompt)

    def text_of(example: Example, continuation: Continuation) -> str | None:
        reply = encoder.reply(continuation.ids)
        if reply.answer is None:
            return None
        text = encoder.decode(continuation.ids)[slice(*reply.answer)]
        if continuation.ended or reply.stopped or keep_unfinished:
            return text
        return finished_part(example.question, text) or None

    texts: list[list[str | None]] = []
    for shard in shard_questions([replace(question, prediction=None) for question in questions], prompt):
        encoded = list(encode_each(encoder, shard, lens.context_length))
        tries = [(example, sample) for example in encoded if isinstance(example, Example) for sample in range(samples)]
        draws = [sampling(temperature, seed, example.question.id, sample) for example, sample in tries if temperature]
        asked = [example for example, _ in tries]
        written = map(text_of, asked, generate(lens._workspace(), encoder, asked, draws=draws))
        texts += [list(islice(written, samples)) if isinstance(example, Example) else [] for example in encoded]
    return texts


def sampling(temperature: float, *identity: object) -> Iterator[tuple[float, float]]:
    stream = random.Random(content_hash(*identity))
    return ((temperature, stream.random()) for _ in count())
