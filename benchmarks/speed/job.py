"""The job that every side of the speed benchmark does, and the parts of it that need no model.

Answer each question, then take `mlp_out` of every layer at the exact answer's last token: clean, with the
exact question cut, and with random tokens cut. The cut is `mask`, which the rivals can do with a plain 4-D mask.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

import anchor_lens as al
from anchor_lens.core.random_control import random_span
from anchor_lens.core.shards import unmeasurable
from anchor_lens.data.encoder import Encoder
from anchor_lens.results.settings import MeasureSettings

SETTINGS = MeasureSettings(mode="mask", refusal_prompt=None)
CUTS = {"knockout": "exact_question", "random_0": "random_0"}

Activations = dict[tuple[str, str], Tensor]
"""[layer, d_model], by question id and by `clean` or the cut's name."""


def finish(encoder: Encoder, example: al.Answer, ids: Sequence[int], ended: bool) -> al.Answer | None:
    """The graded answer with its spans, or None if it cannot be measured."""
    answer = encoder.answer(example, ids, [0.0] * len(ids), [0.0] * len(ids), ended, al.grade)
    if unmeasurable(answer, SETTINGS):
        return None
    return answer.with_spans(random_0=random_span(answer, SETTINGS.keys, encoder.tokenizer, SETTINGS.seed))


def read_position(answer: al.Answer) -> int:
    return answer.spans["exact_answer"][-1]


def masked_batch(answers: Sequence[al.Answer], span: str, device: torch.device) -> tuple[Tensor, Tensor]:
    """Ids up to the token read, padded on the right, and a causal mask that hides the span from later tokens."""
    rows = [torch.tensor(answer.ids[: read_position(answer) + 1]) for answer in answers]
    ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    allowed = torch.ones(len(answers), 1, ids.shape[1], ids.shape[1], dtype=torch.bool).tril()
    for row, answer in enumerate(answers):
        for key in answer.spans[span]:
            allowed[row, 0, key + 1 :, key] = False
    return ids.to(device), allowed.to(device)
