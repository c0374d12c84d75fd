"""Plain replies to prompts, greedy or sampled, for work that needs no spans."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

from anchor_lens.data.encoding import Encoder
from anchor_lens.data.prompts import Prompt
from anchor_lens.data.questions import Question
from anchor_lens.fingerprints import content_hash
from anchor_lens.model.answering import encode_all, generate
from anchor_lens.model.lens import Lens
from anchor_lens.model.shards import shard_questions


def replies(
    lens: Lens,
    prompt: Prompt,
    questions: Sequence[Question],
    samples: int = 1,
    temperature: float = 0.0,
    seed: object = 0,
    keep_unfinished: bool = False,
) -> list[list[str | None]]:
    """For each question its samples' texts, with None for one that was cut off. One that cannot be asked has none.

    A sample's random numbers depend on the seed, the question's id and the sample's number alone.
    """
    encoder = Encoder(lens.tokenizer, prompt)
    asked = [replace(question, id=str(row), prediction=None) for row, question in enumerate(questions)]
    texts: list[list[str | None]] = [[] for _ in questions]
    for shard in shard_questions(asked, prompt):
        examples, _ = encode_all(encoder, shard, lens.context_length)
        tries = [(example, int(example.question.id), sample) for example in examples for sample in range(samples)]
        draws = [_draws(temperature, seed, questions[row].id, sample) for _, row, sample in tries if temperature]
        continuations = generate(lens._workspace(), encoder, [example for example, *_ in tries], draws=draws)
        for (_, row, _), continuation in zip(tries, continuations, strict=True):
            reply, text = encoder.reply(continuation.ids), None
            if reply.answer is not None and (continuation.ended or reply.stopped or keep_unfinished):
                text = encoder.decode(continuation.ids)[slice(*reply.answer)]
            texts[row].append(text)
    return texts


def _draws(temperature: float, *identity: object) -> Iterator[tuple[float, float]]:
    stream = random.Random(content_hash(*identity))
    return ((temperature, stream.random()) for _ in count())
