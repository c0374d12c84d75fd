"""From questions to replies: encode each prompt, follow the engine's steps until its reply ends, and grade that."""

import random
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, islice
from statistics import mean

from anchor_lens import progress
from anchor_lens.data.answer import Answer
from anchor_lens.data.batch_grading import with_batch_verdicts
from anchor_lens.data.cut_off import finished_part
from anchor_lens.data.encoder import Encoder, Unaskable
from anchor_lens.data.grading import Grader
from anchor_lens.data.prompts import Prompt
from anchor_lens.data.questions import Question
from anchor_lens.data.spans import Example
from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.fingerprints import content_hash
from anchor_lens.hooks.hook import AnyHook
from anchor_lens.hooks.sites import Layers
from anchor_lens.model.engine.bounded import DoesNotFit
from anchor_lens.model.engine.requests import Draw
from anchor_lens.model.engine.workspace import Workspace
from anchor_lens.model.runner import Runner

_LONG_TEXT = 1024

DrawsFor = Callable[[Example], Iterator[Draw]]
"""Gives a prompt's random numbers from their beginning, however often it is called."""


@dataclass
class Continuation:
    """The tokens that follow a prompt, with the log-probability and the logit of each."""

    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    logits: list[float] = field(default_factory=list)
    ended: bool = False
    """Whether the model chose an end token, which `ids` leaves out."""


# Prompts


def encode_each(
    encoder: Encoder, questions: Iterable[Question], context_length: int, reply: str | None = None
) -> Iterator[Example | str]:
    """Yield each question's prompt, or the reason why the question cannot be asked.

    The context must have room for `reply` too, or else for the question's supplied answer, or else for one token.
    """
    for question in questions:
        try:
            prompt = encoder.encode(question)
        except Unaskable as reason:
            yield str(reason)
            continue
        text = question.prediction if reply is None else reply
        n_reply_tokens = 1 if text is None else len(encoder.continuation_ids(prompt, text))
        yield prompt if len(prompt.ids) + n_reply_tokens <= context_length else "longer than the model's context"


def encode_all(
    encoder: Encoder, questions: Sequence[Question], context_length: int, reply: str | None = None
) -> tuple[list[Example], dict[str, str]]:
    """Return the prompts that can be asked, and by question id the reason why each other one cannot."""
    prompts = []
    skipped = {}
    for question, encoded in zip(questions, encode_each(encoder, questions, context_length, reply), strict=True):
        if isinstance(encoded, str):
            skipped[question.id] = encoded
        else:
            prompts.append(encoded)
    return prompts, skipped


def refuse_another_prompt(encoder: Encoder, answers: Iterable[Example]) -> None:
    for answer in answers:
        if encoder.encode(answer.question).ids != answer.ids[: len(answer.spans["prompt"])]:
            raise AnchorLensError(
                f"The answer to {answer.label} came from another prompt, chat template or tokenizer than this one. "
                "To have its text read under this one, give that text as a question's `prediction`."
            )


# Generating and scoring


def generate(
    workspace: Workspace,
    encoder: Encoder,
    prompts: Sequence[Example],
    hooks: Iterable[AnyHook] = (),
    *,
    draws: Sequence[Iterator[Draw]] | None = None,
    recorded_sites: Sequence[str] = (),
    recorded_layers: Layers = None,
) -> list[Continuation]:
    """Continue each prompt until an end token, one of the prompt's stop strings, its limit, or the context's end."""
    limit = encoder.prompt.max_new_tokens
    continuations = [Continuation() for _ in prompts]
    steps = workspace.generate(prompts, hooks, draws, recorded_sites, recorded_layers)
    if not prompts:
        return []
    prompts_share = _share_of_prompts(prompts, limit)
    written = [0.0] * len(prompts)  # how much of each reply is done, for the bar
    with progress.share(prompts_share):
        step = next(steps, None)
    while step is not None:
        for row, token, logprob, logit in zip(step.rows, step.tokens, step.logprobs, step.logits, strict=True):
            if add_token(workspace, encoder, prompts[row], continuations[row], token, logprob, logit):
                written[row] = len(continuations[row].ids) / (limit + 1)
            else:
                step.stop(row)
                written[row] = 1.0
        progress.reach(prompts_share + (1 - prompts_share) * sum(written) / len(written))
        with progress.share(0.0):
            step = next(steps, None)
    return continuations


def add_token(
    workspace: Workspace,
    encoder: Encoder,
    prompt: Example,
    continuation: Continuation,
    token: int,
    logprob: float,
    logit: float,
) -> bool:
    """Add a token to a reply if it belongs there. Returns whether the reply goes on."""
    if token in workspace.end_tokens:
        continuation.ended = True
        return False
    if len(prompt.ids) + len(continuation.ids) >= workspace.context_length:
        return False
    is_stop = encoder.has_just_stopped([*continuation.ids, token])
    # The token that completes a stop string is no part of the answer, so it does not count against the limit.
    if len(continuation.ids) == encoder.prompt.max_new_tokens and not is_stop:
        return False
    continuation.ids.append(token)
    continuation.logprobs.append(logprob)
    continuation.logits.append(logit)
    return not is_stop


def _share_of_prompts(prompts: Sequence[Example], limit: int) -> float:
    """Guess what share of a generation's time its first step takes. A reply is taken to use a third of its limit."""
    n_unshared = mean(
        len(prompt.spans.get("context", ())) + len(prompt.spans.get("question", ())) for prompt in prompts
    )
    return float(n_unshared / (n_unshared + (limit + 1) / 3))


def sampling(temperature: float, *identity: object) -> Iterator[Draw]:
    """The draws for one sampled reply. They depend on `identity` alone."""
    stream = random.Random(content_hash(*identity))
    return (Draw(temperature, stream.random()) for _ in count())


def score_replies(
    workspace: Workspace,
    encoder: Encoder,
    replies: Sequence[tuple[Example, str]],
    hooks: Iterable[AnyHook] = (),
) -> list[Continuation]:
    """Score each text as if the model had continued its prompt with that text."""
    as_ids = [(prompt, encoder.continuation_ids(prompt, text) if text else ()) for prompt, text in replies]
    return score_continuations(workspace, as_ids, hooks)


def score_continuations(
    workspace: Workspace, replies: Sequence[tuple[Example, Sequence[int]]], hooks: Iterable[AnyHook] = ()
) -> list[Continuation]:
    """Score each reply's ids as if the model had continued its prompt with them."""
    continuations = []
    to_score = []
    whole_texts = []
    for prompt, ids in replies:
        continuations.append(Continuation(list(ids), ended=True))
        if ids:
            whole = replace(prompt, ids=(*prompt.ids, *ids))
            whole_texts.append(whole.with_spans(reply=range(len(prompt.ids), len(whole.ids))))
            to_score.append(continuations[-1])
    for continuation, reading in zip(to_score, workspace.score(whole_texts, "reply", hooks), strict=True):
        continuation.logprobs = reading.logprobs.tolist()
        continuation.logits = reading.logits.tolist()
    return continuations


# Answers


def answer_all(
    workspace: Workspace,
    encoder: Encoder,
    prompts: Sequence[Example],
    grader: Grader,
    hooks: Iterable[AnyHook] = (),
    recorded_sites: Sequence[str] = (),
    recorded_layers: Layers = None,
    draws_for: DrawsFor | None = None,
) -> list[Answer]:
    """Generate each prompt's answer, or score the answer that came with its question."""
    hooks = list(hooks)
    unanswered = [prompt for prompt in prompts if prompt.question.prediction is None]
    supplied = [(prompt, prompt.question.prediction) for prompt in prompts if prompt.question.prediction is not None]
    unanswered_share = len(unanswered) / max(1, len(prompts))
    with progress.share(unanswered_share):
        draws = list(map(draws_for, unanswered)) if draws_for else None
        generated = iter(
            generate(
                workspace,
                encoder,
                unanswered,
                hooks,
                draws=draws,
                recorded_sites=recorded_sites,
                recorded_layers=recorded_layers,
            )
        )
    with progress.share(1 - unanswered_share):
        scored = iter(score_replies(workspace, encoder, supplied, hooks))
    answers = []
    for prompt in prompts:
        reply = next(generated if prompt.question.prediction is None else scored)
        answers.append(encoder.answer(prompt, reply.ids, reply.logprobs, reply.logits, reply.ended, grader))
    return with_batch_verdicts(answers, grader)


def answer_what_fits(
    runner: Runner,
    encoder: Encoder,
    prompts: Sequence[Example],
    grader: Grader,
    hooks: Sequence[AnyHook] = (),
    recorded_sites: Sequence[str] = (),
    recorded_layers: Layers = None,
    draws_for: DrawsFor | None = None,
) -> tuple[Workspace, list[Answer], dict[str, str]]:
    """Do `answer_all` in a new workspace, without any question that is too long for the memory.

    Returns that workspace, the answers, and by question id the reason for each question that was left out.
    """
    skipped: dict[str, str] = {}
    while True:
        workspace = runner.workspace()
        asked = [prompt for prompt in prompts if prompt.question.id not in skipped]
        try:
            answers = answer_all(workspace, encoder, asked, grader, hooks, recorded_sites, recorded_layers, draws_for)
        except DoesNotFit as error:
            # If an ordinary text does not fit, none will, and leaving them all out would only hide that.
            shortest = min(len(prompt.ids) for prompt in asked)
            if len(error.example.ids) < min(_LONG_TEXT, 2 * shortest):
                raise
            warnings.warn(f"{error} It is left out.", AnchorLensWarning, stacklevel=2)
            skipped[error.example.question.id] = "too long for the memory"
        else:
            return workspace, answers, skipped


def replies(
    runner: Runner,
    prompt: Prompt,
    questions: Sequence[Question],
    samples: int = 1,
    temperature: float = 0.0,
    seed: object = 0,
    keep_unfinished: bool = False,
) -> list[list[str | None]]:
    """Return the texts of some replies to each question. A question that cannot be asked has none.

    Of a reply that was cut off, the finished part is given, or None if that part holds no answer. A sample's random
    numbers depend on the seed, the question's id and the sample's number alone.
    """
    encoder = Encoder(runner.tokenizer, prompt)

    def text_of(asked: Example, continuation: Continuation) -> str | None:
        reply = encoder.reply(continuation.ids)
        if reply.answer is None:
            return None
        text = encoder.decode(continuation.ids)[slice(*reply.answer)]
        if continuation.ended or reply.stopped or keep_unfinished:
            return text
        return finished_part(asked.question, text) or None

    texts: list[list[str | None]] = []
    unanswered = [question._unanswered() for question in questions]
    with progress.bar("Replying", len(questions)):
        for batch in runner.question_batches(unanswered, prompt):
            encoded = list(encode_each(encoder, batch, runner.adapter.context_length))
            askable = [each for each in encoded if isinstance(each, Example)]
            tries = [asked for asked in askable for _ in range(samples)]
            draws = None
            if temperature:
                draws = [sampling(temperature, seed, asked.question.id, n) for asked in askable for n in range(samples)]
            with progress.share(len(batch) / len(questions)):
                written = map(text_of, tries, generate(runner.workspace(), encoder, tries, draws=draws))
            texts += [list(islice(written, samples)) if isinstance(each, Example) else [] for each in encoded]
    return texts
