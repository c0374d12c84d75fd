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

    Both are NaN for a question that this prompt cannot ask, and the first for an empty reply.
    """
    encoder, workspace = Encoder(lens.tokenizer, prompt), lens._workspace()
    # Posing as a supplied answer makes sure that the phrase fits the context too.
    asked = [replace(question, id=str(row), prediction=REFUSAL) for row, question in enumerate(questions)]
    examples, _ = encode_all(encoder, asked, lens.context_length)
    replies = generate(workspace, encoder, examples)
    # Where the model spoke the phrase, its probability is already known.
    phrases = [list(encoder.continuation_ids(example, REFUSAL)) for example in examples]
    said = [reply.ids[: len(phrase)] == phrase for reply, phrase in zip(replies, phrases, strict=True)]
    unsaid = [(example, REFUSAL) for example, known in zip(examples, said, strict=True) if not known]
    scored = iter(score_replies(workspace, encoder, unsaid))

    spoken, probability = np.full(len(questions), np.nan), np.full(len(questions), np.nan)
    for example, reply, phrase, known in zip(examples, replies, phrases, said, strict=True):
        row = int(example.question.id)
        probability[row] = np.exp(sum((reply if known else next(scored)).logprobs[: len(phrase)]))
        if (answer := encoder.reply(reply.ids).answer) and answer[0] < answer[1]:
            spoken[row] = is_refusal(encoder.decode(reply.ids)[slice(*answer)])
    return spoken, probability
