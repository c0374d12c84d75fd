"""The same job without anchor-lens's engine. None of these shares a prefix or a branch between passes."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from job import CUTS, Activations, finish, masked_batch, read_position
from torch import Tensor
from transformers import AutoModelForCausalLM, DynamicCache

import anchor_lens as al
from anchor_lens.data.encoder import Encoder


def sorted_batches(examples: Sequence[Any], size: int) -> Iterator[list[Any]]:
    ordered = sorted(examples, key=lambda example: len(example.ids))
    return (ordered[start : start + size] for start in range(0, len(ordered), size))


class Batched:
    """Sorted batches, fused attention, capture while generating, finished rows dropped, no needless unembedding."""

    def __init__(self, model: Any, device: str, size: int, dtype: torch.dtype = torch.float32) -> None:
        is_name = isinstance(model, str)
        self.model = (
            AutoModelForCausalLM.from_pretrained(model, dtype=dtype, attn_implementation="sdpa") if is_name else model
        )
        self.said: dict[str, tuple[int, ...]] = {}
        self.device = self.model.to(device).device
        self.size = size

    def forward(self, at: Tensor, **inputs: Any) -> tuple[Tensor, Tensor]:
        """The last hidden states, and every layer's MLP output at each row's position `at`."""
        taken = []
        rows = torch.arange(len(at), device=self.device)
        with ExitStack() as stack:
            for layer in self.model.model.layers:
                stack.enter_context(layer.mlp.register_forward_hook(lambda _m, _a, out: taken.append(out[rows, at])))
            hidden = self.model.model(**inputs).last_hidden_state
        return hidden, torch.stack(taken, dim=1)

    @torch.no_grad()
    def __call__(self, encoder: Encoder, questions: Sequence[al.Question]) -> Activations:
        activations: Activations = {}
        answers = []
        for batch in sorted_batches([encoder.encode(question) for question in questions], self.size):
            for example, ids, ended, steps in self.generate(encoder, batch):
                answer = finish(encoder, example, ids, ended)
                if answer:
                    activations[answer.question.id, "clean"] = steps[read_position(answer) - len(example.ids) + 1]
                    answers.append(answer)
                    self.said[answer.question.id] = answer.ids
        for name, span in CUTS.items():
            for batch in sorted_batches([answer for answer in answers if answer.spans[span]], self.size):
                ids, mask = masked_batch(batch, span, self.device)
                at = torch.tensor([read_position(answer) for answer in batch], device=self.device)
                _, taken = self.forward(at, input_ids=ids, attention_mask=mask, use_cache=False)
                activations |= {(answer.question.id, name): row for answer, row in zip(batch, taken, strict=True)}
        return activations

    def generate(self, encoder: Encoder, batch: Sequence[Any]) -> Iterator[tuple[Any, list[int], bool, list[Tensor]]]:
        padded = encoder.tokenizer.pad(
            {"input_ids": [list(e.ids) for e in batch]}, padding_side="left", return_tensors="pt"
        ).to(self.device)
        ids = padded["input_ids"]
        mask = padded["attention_mask"]
        cache = DynamicCache()
        active = [(example, [], []) for example in batch]
        while active:
            positions = (mask.cumsum(dim=1) - 1).clamp(min=0)[:, -ids.shape[1] :]
            inputs = {"input_ids": ids, "attention_mask": mask, "position_ids": positions, "past_key_values": cache}
            hidden, taken = self.forward(ids.new_full((len(ids),), -1), **inputs, use_cache=True)
            tokens = self.model.lm_head(hidden[:, -1]).argmax(dim=1)
            going = []
            for row, ((example, said, steps), token) in enumerate(zip(active, tokens.tolist(), strict=True)):
                steps.append(taken[row])
                ended = token == encoder.tokenizer.eos_token_id
                said += [] if ended else [token]
                if ended or encoder.reply(said).stopped or len(said) > encoder.prompt.max_new_tokens:
                    yield example, said, ended, steps
                else:
                    going.append(row)
            if len(going) < len(active):
                cache.batch_select_indices(ids.new_tensor(going))
            active = [active[row] for row in going]
            ids = tokens[going, None]
            mask = torch.nn.functional.pad(mask[going], (0, 1), value=1)


class NNsight(Batched):
    """The same script, with nnsight taking the activations."""

    def __init__(self, name: str, device: str, size: int) -> None:
        import nnsight

        super().__init__(name, device, size)
        self.traced = nnsight.NNsight(self.model.model)

    def forward(self, at: Tensor, **inputs: Any) -> tuple[Tensor, Tensor]:
        rows = torch.arange(len(at), device=self.device)
        with self.traced.trace(**inputs):
            taken = torch.stack([layer.mlp.output[rows, at] for layer in self.traced.layers], dim=1).save()
            hidden = self.traced.norm.output.save()
        return hidden, taken


@torch.no_grad()
def loop(bridge: Any, encoder: Encoder, questions: Sequence[al.Question]) -> Activations:
    """TransformerLens as in a tutorial: a question at a time, and an early-stopped pass for each layer and cut."""
    activations: Activations = {}
    names = [f"blocks.{layer}.hook_mlp_out" for layer in range(bridge.cfg.n_layers)]
    device = next(bridge.parameters()).device
    for question in questions:
        example = encoder.encode(question)
        said = []
        cache = DynamicCache()
        new = list(example.ids)
        while not encoder.reply(said).stopped and len(said) <= encoder.prompt.max_new_tokens:
            new = [int(bridge(torch.tensor([new], device=device), past_key_values=cache)[0, -1].argmax())]
            if new[0] == encoder.tokenizer.eos_token_id:
                break
            said += new
        answer = finish(encoder, example, said, new[0] == encoder.tokenizer.eos_token_id)
        if not answer:
            continue
        ids, _ = masked_batch([answer], "exact_question", device)
        _, clean = bridge.run_with_cache(ids, names_filter=names, stop_at_layer=len(names))
        activations[question.id, "clean"] = torch.stack([clean[name][0, -1] for name in names])
        for cut, span in CUTS.items():
            if not answer.spans[span]:
                continue
            hidden = ~masked_batch([answer], span, device)[1]
            curve = []
            for layer, name in enumerate(names):
                hooks = [
                    (f"blocks.{earlier}.attn.hook_attn_scores", lambda x, hook, h=hidden: x.masked_fill(h, -torch.inf))
                    for earlier in range(layer + 1)
                ]
                hooks.append((name, lambda x, hook, into=curve: into.append(x[0, -1])))
                bridge.run_with_hooks(ids, fwd_hooks=hooks, stop_at_layer=layer + 1)
            activations[question.id, cut] = torch.stack(curve)
    return activations
