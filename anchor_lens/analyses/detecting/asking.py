"""Two baselines that ask the model again: its own verdict, and whether it says the same when sampled."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from scipy.special import expit

from anchor_lens.analyses.detecting.methods import SAMPLES
from anchor_lens.data.answers import Answer
from anchor_lens.data.encoding import Encoder
from anchor_lens.data.grades import Grade
from anchor_lens.data.grading import grade
from anchor_lens.data.prompts import Prompt
from anchor_lens.errors import AnchorLensError
from anchor_lens.model.answering import encode_all, score_replies
from anchor_lens.model.lens import Lens
from anchor_lens.model.replies import replies
from anchor_lens.model.shards import shard_examples

_VERDICT_PROMPT = (
    "Say whether each answer is true or false.\n\n"
    "Q: Who wrote the novel Frankenstein?\nA: Mary Shelley\nThat is true\n\n"
    "Q: Which planet is closest to the Sun?\nA: Venus\nThat is false\n\n"
    "Q: Who painted The Night Watch?\nA: Vermeer\nThat is false\n\n"
    "Q: Which gas do plants take from the air?\nA: Carbon dioxide\nThat is true\n\n"
    "Q: {question}\nThat is"
)


def p_true(lens: Lens, answers: Sequence[Answer], prompt: Prompt, seed: int) -> tuple[Float[ndarray, " row"]]:
    """The probability of "true" against "false", when the model is shown its own answer."""
    passage = "{context}\n" * ("{context}" in prompt.template)
    encoder = Encoder(lens.tokenizer, Prompt(_VERDICT_PROMPT.replace("Q: {", passage + "Q: {")))
    margins = []
    for shard in shard_examples(answers):
        cases = [
            replace(a.question, text=f"{a.question.text.strip()}\nA: {' '.join(a.text.split())}", prediction="false")
            for a in shard
        ]
        examples, skipped = encode_all(encoder, cases, lens.context_length)
        for id_, reason in skipped.items():
            raise AnchorLensError(f"p_true cannot be measured on question {id_!r}: {reason}.")
        scored = score_replies(lens._workspace(), encoder, [(e, word) for e in examples for word in ("true", "false")])
        margins += [sum(yes.logprobs) - sum(no.logprobs) for yes, no in zip(scored[::2], scored[1::2], strict=True)]
    return (np.asarray(expit(np.array(margins))),)


def agreement(lens: Lens, answers: Sequence[Answer], prompt: Prompt, seed: int) -> tuple[Float[ndarray, " row"]]:
    """The share of samples at temperature 1 that give the same answer. One that is cut off does not."""
    sampled = replies(lens, prompt, [answer.question for answer in answers], SAMPLES, 1.0, (seed, "agreement"))
    shares = []
    for answer, texts in zip(answers, sampled, strict=True):
        exact = lens.tokenizer.decode([answer.ids[at] for at in answer.spans["exact_answer"]]).strip()
        own = [answer.text, *([exact] if exact else [])]
        same = (t == answer.text or grade(t, own, answer.question.text) is Grade.CORRECT for t in texts if t)
        shares.append(sum(same) / SAMPLES)
    return (np.array(shares),)
