"""Asking again with leave to say "I don't know", and choosing the prompt under which that tells most."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from anchor_lens import progress
from anchor_lens.data.encoder import Encoder
from anchor_lens.data.grading import is_refusal
from anchor_lens.data.prompts import REFUSAL, REFUSAL_PROMPTS, Prompt
from anchor_lens.data.questions import Question
from anchor_lens.data.spans import Example
from anchor_lens.model.generation import encode_each, generate, score_replies
from anchor_lens.model.lens import Lens
from anchor_lens.results.settings import RefusalChoice
from anchor_lens.stats.bootstrap import random_stream

_SET_ASIDE = 32
_SHARE_OF_GENERATING = 0.8
"""Of the time that asking again takes, for the progress bar."""


def as_asked(answer: Example) -> Question:
    """Return the answer's question, set to show its passage again only if it did the first time."""
    return replace(answer.question, closed_book=not answer.spans.get("context"))


def ask_again(
    lens: Lens, questions: Sequence[Question], prompt: Prompt
) -> tuple[Float[ndarray, " row"], Float[ndarray, " row"]]:
    """Return whether the model refuses each question (1 or 0), and the probability of the whole refusal phrase.

    A question's passage is shown unless it is `closed_book`. Both numbers are NaN for a question that this prompt
    cannot ask, and the first is NaN for an empty reply.
    """
    encoder = Encoder(lens.tokenizer, replace(prompt, open_book=True))
    outcomes = []
    with progress.bar("Asking again", len(questions)):
        # Any supplied answer plays no part here.
        for batch in lens.runner.question_batches([replace(q, prediction=None) for q in questions], encoder.prompt):
            with progress.share(len(batch) / len(questions)):
                outcomes.append(_ask_batch(lens, encoder, batch))
    refused, probability = np.hstack(outcomes) if outcomes else np.empty((2, 0))
    return refused, probability


def _ask_batch(lens: Lens, encoder: Encoder, questions: Sequence[Question]) -> Float[ndarray, "2 row"]:
    encoded = encode_each(encoder, questions, lens.context_length, reply=REFUSAL)
    prompts = {row: prompt for row, prompt in enumerate(encoded) if isinstance(prompt, Example)}
    workspace = lens.runner.workspace()
    with progress.share(_SHARE_OF_GENERATING):
        replies = dict(zip(prompts, generate(workspace, encoder, list(prompts.values())), strict=True))
    phrases = {row: list(encoder.continuation_ids(prompt, REFUSAL)) for row, prompt in prompts.items()}
    # Where the model began with the phrase, the phrase's probability is already known.
    unsaid = [row for row, phrase in phrases.items() if replies[row].ids[: len(phrase)] != phrase]
    with progress.share(1 - _SHARE_OF_GENERATING):
        scored = score_replies(workspace, encoder, [(prompts[row], REFUSAL) for row in unsaid])
    with_phrase = replies | dict(zip(unsaid, scored, strict=True))

    outcomes = np.full((2, len(questions)), np.nan)
    for row, reply in replies.items():
        characters = encoder.reply(reply.ids).answer
        if characters and characters[0] < characters[1]:
            outcomes[0, row] = is_refusal(encoder.decode(reply.ids)[slice(*characters)])
        outcomes[1, row] = np.exp(sum(with_phrase[row].logprobs[: len(phrases[row])]))
    return outcomes


def choose_refusal(lens: Lens, questions: Sequence[Question], seed: int) -> RefusalChoice:
    """Choose the prompt whose refusal rate on a few questions is nearest to a half. No grade plays a part."""
    ordered = sorted(questions, key=lambda question: question.id)
    rows = random_stream(seed, "set aside").permutation(len(ordered))[: min(_SET_ASIDE, len(ordered) // 5 + 1)]
    aside = [ordered[row] for row in rows.tolist()]
    refused = {name: ask_again(lens, aside, prompt)[0] for name, prompt in REFUSAL_PROMPTS.items()}

    def balance(name: str) -> int:
        """The size of the smaller side, refusals or answers. Empty replies count for neither."""
        return min(int((refused[name] == 1).sum()), int((refused[name] == 0).sum()))

    rates = {
        name: 100 * float(np.nanmean(outcomes)) for name, outcomes in refused.items() if not np.isnan(outcomes).all()
    }
    best = max(refused, key=lambda name: (balance(name), name == "alternating"))
    return RefusalChoice(best, rates, tuple(question.id for question in aside))


def describe_choice(choice: RefusalChoice) -> str:
    rates = ", ".join(f"{name} {rate:.0f}%" for name, rate in choice.rates.items()) or "no reply under any"
    return f'The refusal prompt "{choice.name}" was chosen on {len(choice.set_aside)} questions set aside ({rates}).'
