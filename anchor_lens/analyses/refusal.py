"""The second generation, in which the model may say "I don't know"."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from anchor_lens.data.encoding import Encoder
from anchor_lens.data.grading import is_refusal
from anchor_lens.data.prompts import REFUSAL, Prompt
from anchor_lens.data.questions import Question
from anchor_lens.model.answering import encode_all, generate, score_replies
from anchor_lens.model.lens import Lens


def ask_again(
    lens: Lens, questions: Sequence[Question], prompt: Prompt
) -> tuple[Float[ndarray, " row"], Float[ndarray, " row"]]:
    """Whether the model refuses (1 or 0), and the probability of the whole refusal phrase.

    Both are NaN for a question that this prompt cannot ask.
    """
    encoder, workspace = Encoder(lens.tokenizer, prompt), lens._workspace()
    # Posing as a supplied answer makes sure that the phrase fits the context too.
    asked = [replace(question, id=str(row), prediction=REFUSAL) for row, question in enumerate(questions)]
    examples, _ = encode_all(encoder, asked, lens.context_length)
    replies = generate(workspace, encoder, examples)
    phrases = score_replies(workspace, encoder, [(example, REFUSAL) for example in examples])

    spoken, probability = np.full(len(questions), np.nan), np.full(len(questions), np.nan)
    for example, reply, phrase in zip(examples, replies, phrases, strict=True):
        row = int(example.question.id)
        probability[row] = np.exp(sum(phrase.logprobs))
        if answer := encoder.reply(reply.ids).answer:
            spoken[row] = is_refusal(encoder.decode(reply.ids)[slice(*answer)])
    return spoken, probability
