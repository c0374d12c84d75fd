"""The speed benchmark on random weights in two real shapes, with no download: `make gpu-check` runs it.

Random weights never end an answer, so here a reply is whatever its first few tokens are.
"""

import argparse
from dataclasses import replace

import compare
import rivals
import torch
import transformers

import anchor_lens as al
from anchor_lens.data.encoder import Encoder
from anchor_lens.model.memory import release_memory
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

    def answer(self, example, generated, logprobs, logits, ended, grader):
        return super().answer(example, generated[: REPLY_TOKENS - 1], logprobs, logits, True, grader)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", action="append", choices=SHAPES)
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    tokenizer = train_tokenizer()
    questions = al.load_questions("geography", limit=192)
    encoder = FixedLength(tokenizer, replace(al.Prompt.few_shot(), stop=("\0\0",)))
    for name in options.shape or ["SmolLM2-135M", "Llama-3-8B"]:
        sizes, dtype = SHAPES[name]
        torch.manual_seed(0)
        config = transformers.LlamaConfig(**dict(zip(_SIZES, sizes, strict=True)), bos_token_id=1, eos_token_id=0)
        with torch.device(options.device):
            model = transformers.AutoModelForCausalLM.from_config(
                config, dtype=dtype, attn_implementation="sdpa"
            ).eval()
        lens = al.Lens(model, tokenizer=tokenizer, name=name)
        rival = rivals.Batched(model, options.device, len(questions))
        print(f"{name} in {dtype}: {lens.check()}", flush=True)
        (found, answers), ours = compare.median_time(lambda lens=lens: compare.ours(lens, encoder, questions), 3)
        expected, theirs = compare.median_time(lambda rival=rival: rival(encoder, questions), 3)
        same = {answer.question.id for answer in answers if rival.said.get(answer.question.id) == answer.ids}
        errors = [
            compare.relative_errors(found[key], own.float().cpu()).median()
            for key, own in expected.items()
            if key[0] in same
        ]
        print(
            f"  {1000 * ours / len(questions):.1f} ms a question, and the batched script takes {theirs / ours:.2f} "
            f"times as long; {len(same)} answers are the same, with a median error of at most {max(errors):.0e}",
            flush=True,
        )
        del model, lens, rival
        release_memory()


if __name__ == "__main__":
    main()
