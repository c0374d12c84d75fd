"""Asking again with leave to say "I don't know", and choosing the prompt under which that tells most."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float
from numpy import ndarray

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


def as_asked(answer: Example) -> Question:
    """The answer's question, which will show its passage again only if it did the first time."""
    return replace(answer.question, closed_book=not answer.spans.get("context"))


def ask_again(
    lens: Lens, questions: Sequence[Question], prompt: Prompt
) -> tuple[Float[ndarray, " row"], Float[ndarray, " row"]]:
    """Whether the model refuses (1 or 0), and the probability of the whole refusal phrase.

    A question's passage is shown unless it is `closed_book`. Both are NaN for a question that this prompt cannot ask,
    and the first for an empty reply.
    """
    encoder = Encoder(lens.tokenizer, replace(prompt, open_book=True))
    workspace = lens._workspace()
    encoded = list(encode_each(encoder, questions, lens.context_length, reply=REFUSAL))
    rows = [row for row, example in enumerate(encoded) if isinstance(example, Example)]
    examples = [example for example in encoded if isinstance(example, Example)]
    replies = generate(workspace, encoder, examples)
    # Where the model spoke the phrase, its probability is already known.
    phrases = [list(encoder.continuation_ids(example, REFUSAL)) for example in examples]
    said = [reply.ids[: len(phrase)] == phrase for reply, phrase in zip(replies, phrases, strict=True)]
    unsaid = [(example, REFUSAL) for example, known in zip(examples, said, strict=True) if not known]
    scored = iter(score_replies(workspace, encoder, unsaid))

    spoken = np.full(len(questions), np.nan)
    probability = np.full(len(questions), np.nan)
    for row, reply, phrase, known in zip(rows, replies, phrases, said, strict=True):
        probability[row] = np.exp(sum((reply if known else next(scored)).logprobs[: len(phrase)]))
        answer = encoder.reply(reply.ids).answer
        if answer and answer[0] < answer[1]:
            spoken[row] = is_refusal(encoder.decode(reply.ids)[slice(*answer)])
    return spoken, probability


def choose_refusal(lens: Lens, questions: Sequence[Question], seed: int) -> RefusalChoice:
    """The prompt whose rate on a few questions is nearest to a half. No grade plays a part."""
    ordered = sorted(questions, key=lambda question: question.id)
    rows = random_stream(seed, "set aside").permutation(len(ordered))[: min(_SET_ASIDE, len(ordered) // 5 + 1)]
    aside = [ordered[row] for row in rows.tolist()]
    spoken = {name: ask_again(lens, aside, prompt)[0] for name, prompt in REFUSAL_PROMPTS.items()}

    def balance(name: str) -> int:
        """Empty replies count for neither side."""
        return min(int((spoken[name] == 1).sum()), int((spoken[name] == 0).sum()))

    rates = {name: 100 * float(np.nanmean(own)) for name, own in spoken.items() if not np.isnan(own).all()}
    best = max(spoken, key=lambda name: (balance(name), name == "alternating"))
    return RefusalChoice(best, rates, tuple(question.id for question in aside))


def describe_choice(choice: RefusalChoice) -> str:
    rates = ", ".join(f"{name} {rate:.0f}%" for name, rate in choice.rates.items()) or "no reply under any"
    return f'The refusal prompt "{choice.name}" was chosen on {len(choice.set_aside)} questions set aside ({rates}).'
