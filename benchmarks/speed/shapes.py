"""The speed benchmark on random weights in two real shapes, with no download. gpu_check.py runs it.

Random weights never end an answer, so here a reply is whatever its first few tokens are.
"""

from dataclasses import dataclass, replace

import compare
import rivals
import torch
import transformers

import anchor_lens as al
from anchor_lens.data.encoder import Encoder
from anchor_lens.model.engine.rounding import relative_errors
from tests.support.tiny import train_tokenizer

REPLY_TOKENS = 4
_SIZES = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
)
SHAPES = {
    "tiny": ((700, 32, 48, 3, 4, 2), torch.float32),
    "SmolLM2-135M": ((49152, 576, 1536, 30, 9, 3), torch.float32),
    "Llama-3-8B": ((128256, 4096, 14336, 32, 32, 8), torch.bfloat16),
}


class FixedLength(Encoder):
    def decode(self, ids):
        return super().decode([300 + token % 300 for token in ids])  # the real shapes have more rows than it has tokens

    def reply(self, generated):
        return replace(super().reply(generated), stopped=len(generated) >= REPLY_TOKENS)

    def has_just_stopped(self, generated):
        return len(generated) >= REPLY_TOKENS

    def answer(self, example, generated, logprobs, logits, ended, grader):
        return super().answer(example, generated[: REPLY_TOKENS - 1], logprobs, logits, True, grader)


@dataclass(frozen=True)
class Timing:
    milliseconds: float
    """Ours, for one question."""
    ratio: float
    """How many times as long the batched script takes."""
    same_share: float
    """Of the answers. Rounding can change a random model's choice of token."""
    error: float
    """The largest median error of the activations, among the answers that are the same."""


def time_shape(name: str, device: str, n_questions: int) -> Timing:
    sizes, dtype = SHAPES[name]
    tokenizer = train_tokenizer()
    questions = al.load_questions("geography", limit=n_questions)
    encoder = FixedLength(tokenizer, replace(al.Prompt.few_shot(), stop=("\0\0",)))
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**dict(zip(_SIZES, sizes, strict=True)), bos_token_id=1, eos_token_id=0)
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype, attn_implementation="sdpa").eval()
    lens = al.Lens(model, tokenizer=tokenizer, name=name)
    lens.check()
    rival = rivals.Batched(model, device, len(questions))

    (activations, answers), ours = compare.median_time(lambda: compare.ours(lens, encoder, questions), 3)
    expected, theirs = compare.median_time(lambda: rival(encoder, questions), 3)
    same = {answer.question.id for answer in answers if rival.said.get(answer.question.id) == answer.ids}
    errors = [
        float(relative_errors(activations[key], rivals_rows.float().cpu()).median())
        for key, rivals_rows in expected.items()
        if key[0] in same
    ]
    return Timing(1000 * ours / len(questions), theirs / ours, len(same) / len(answers), max(errors))
