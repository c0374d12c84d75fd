"""From one shard of questions to its graded answers."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from anchor_lens.data.answers import Answer
from anchor_lens.data.encoding import Encoder, Unaskable
from anchor_lens.data.grades import Grader
from anchor_lens.data.prompts import Prompt
from anchor_lens.data.questions import Question
from anchor_lens.data.spans import Example
from anchor_lens.errors import AnchorLensError
from anchor_lens.hooks.binding import AnyHook
from anchor_lens.model.workspace import Continuation, Workspace


def encode_all(
    encoder: Encoder, questions: Iterable[Question], context_length: int
) -> tuple[list[Example], dict[str, str]]:
    """The prompts that can be asked, and by question id why the others cannot."""
    examples, skipped = [], {}
    for question in questions:
        try:
            example = encoder.encode(question)
        except Unaskable as reason:
            skipped[question.id] = str(reason)
            continue
        reply = 1 if question.prediction is None else len(encoder.continuation_ids(example, question.prediction))
        if len(example.ids) + reply > context_length:
            skipped[question.id] = "longer than the model's context"
        else:
            examples.append(example)
    return examples, skipped


def refuse_another_prompt(encoder: Encoder, answers: Iterable[Example]) -> None:
    for answer in answers:
        if encoder.encode(answer.question).ids != answer.ids[: len(answer.spans["prompt"])]:
            raise AnchorLensError(
                f"The answer to {answer.label} came from another prompt, chat template or tokenizer than this one."
            )


def answer_all(
    workspace: Workspace,
    encoder: Encoder,
    examples: Sequence[Example],
    grader: Grader,
    hooks: Iterable[AnyHook] = (),
    record: Sequence[str] = (),
) -> list[Answer]:
    """Generate each answer, or score the one that came with the question."""
    hooks = list(hooks)
    unanswered = [example for example in examples if example.question.prediction is None]
    generated = iter(generate(workspace, encoder, unanswered, hooks, record))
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
) -> list[Continuation]:
    prompt: Prompt = encoder.prompt
    return workspace.generate(
        examples,
        lambda ids: bool(prompt.stop) and encoder.reply(ids).stopped,
        prompt.max_new_tokens,
        hooks,
        record,
        draws,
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
        continuation.logprobs, continuation.logits = reading.logprobs.tolist(), reading.logits.tolist()
    return continuations
