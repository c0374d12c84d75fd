"""Asking questions again, with leave to say "I don't know".

1. Deal each question one of the refusal prompts, by its id. So a pool of prompts costs no more passes than one prompt.
2. Generate the replies, all prompts together, and see which are refusals.
3. Score the phrase "I don't know" where the model did not begin with it, to get its probability for every question.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from anchor_lens import progress
from anchor_lens.data.encoder import Encoder
from anchor_lens.data.grading import is_refusal
from anchor_lens.data.prompt_examples import REFUSAL
from anchor_lens.data.prompts import Prompt, prompt_number
from anchor_lens.data.questions import Question
from anchor_lens.data.spans import Example
from anchor_lens.model.generation import Continuation, encode_each, generate, score_continuations
from anchor_lens.model.lens import Lens

_SHARE_OF_GENERATING = 0.8
"""Of the time that asking again takes, for the progress bar."""


def as_asked(answer: Example) -> Question:
    """Return the answer's question, set to show its passage again only if it did the first time."""
    return replace(answer.question, closed_book=not answer.spans.get("context"))


def refusals_of(lens: Lens, answers: Sequence[Example], pool: Sequence[Prompt]) -> Float[ndarray, "2 row"]:
    """Return what `ask_again` gives for each answer's question. A question is asked once, however many rows it has."""
    questions = [as_asked(answer) for answer in answers]
    places = {question: place for place, question in enumerate(dict.fromkeys(questions))}
    return np.array(ask_again(lens, list(places), pool))[:, [places[question] for question in questions]]


def ask_again(
    lens: Lens, questions: Sequence[Question], pool: Sequence[Prompt]
) -> tuple[Float[ndarray, " row"], Float[ndarray, " row"]]:
    """Return whether the model refuses each question (1 or 0), and the probability of the whole refusal phrase.

    A question's passage is shown unless it is `closed_book`. Both numbers are NaN for a question that its prompt
    cannot ask, and the first is NaN for an empty reply.
    """
    encoders = [Encoder(lens.tokenizer, replace(prompt, open_book=True)) for prompt in pool]
    longest = max(pool, key=lambda prompt: prompt.max_new_tokens)
    outcomes = []
    with progress.bar("Asking again", len(questions)):
        # Any supplied answer plays no part here.
        unanswered = [question._unanswered() for question in questions]
        for batch in lens.runner.question_batches(unanswered, replace(longest, open_book=True)):
            with progress.share(len(batch) / len(questions)):
                dealt = [encoders[prompt_number(question, len(pool))] for question in batch]
                outcomes.append(_ask_batch(lens, dealt, batch))
    refused, probability = np.hstack(outcomes) if outcomes else np.empty((2, 0))
    return refused, probability


def _ask_batch(lens: Lens, encoders: Sequence[Encoder], questions: Sequence[Question]) -> Float[ndarray, "2 row"]:
    """Ask each question through its own encoder."""
    prompts = {}
    phrases = {}
    # Prompts that differ only in their text end their replies alike, and so are generated in the same passes.
    rows_by_ending = defaultdict(list)
    for row, (encoder, question) in enumerate(zip(encoders, questions, strict=True)):
        (prompt,) = encode_each(encoder, [question], lens.context_length, reply=REFUSAL)
        if isinstance(prompt, Example):
            prompts[row] = prompt
            phrases[row] = list(encoder.continuation_ids(prompt, REFUSAL))
            rows_by_ending[replace(encoder.prompt, template="{question}")].append(row)

    workspace = lens.runner.workspace()
    replies: dict[int, Continuation] = {}
    for rows in rows_by_ending.values():
        with progress.share(_SHARE_OF_GENERATING * len(rows) / len(prompts)):
            generated = generate(workspace, encoders[rows[0]], [prompts[row] for row in rows])
        replies |= dict(zip(rows, generated, strict=True))

    unsaid = [row for row, phrase in phrases.items() if replies[row].ids[: len(phrase)] != phrase]
    with progress.share(1 - _SHARE_OF_GENERATING):
        scored = score_continuations(workspace, [(prompts[row], phrases[row]) for row in unsaid])
    with_phrase = replies | dict(zip(unsaid, scored, strict=True))

    outcomes = np.full((2, len(questions)), np.nan)
    for row, reply in replies.items():
        characters = encoders[row].reply(reply.ids).answer
        if characters and characters[0] < characters[1]:
            outcomes[0, row] = is_refusal(encoders[row].decode(reply.ids)[slice(*characters)])
        outcomes[1, row] = np.exp(sum(with_phrase[row].logprobs[: len(phrases[row])]))
    return outcomes
