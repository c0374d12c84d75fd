"""What the engine is asked for, and what it gives back."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from anchor_lens.data.spans import Example
from anchor_lens.hooks.hook import Hook, PlainHook


class Draw(NamedTuple):
    """All the randomness of one sampled token."""

    temperature: float
    uniform: float
    """A number in [0, 1)."""


@dataclass(frozen=True)
class Request:
    """One sequence, and the positions at which something is wanted from it."""

    example: Example
    read_at: Sequence[int] = ()
    """The positions whose activations are read."""
    predict_at: Sequence[int] = ()
    """The positions whose next token is scored. At the sequence's last position, the next token is chosen."""
    reply: Hashable = None
    """While generating, what stands for the reply that this request continues."""
    draw: Draw | None = None
    """Samples the chosen token. Without a draw, the likeliest token is chosen."""

    @property
    def wanted(self) -> list[int]:
        return [*self.read_at, *self.predict_at]

    @property
    def n_tokens(self) -> int:
        return len(self.example.ids)


@dataclass(frozen=True)
class Plan:
    """The sites and layers to read and the hooks to apply, whichever requests a pass holds."""

    sites: Sequence[str] = ()
    layers: Sequence[int] = ()
    hooks: Sequence[Hook | PlainHook] = ()
    needs_whole_tensors: bool = False
    """Whether some hook has not declared which tokens it `touches`, and so must see each example whole and alone."""
    has_foreign_hooks: bool = False
    """Whether some hook is TransformerLens's or torch's kind. Then the whole model runs, with all its hook points."""
    keeps_graph: bool = False
    """Whether the activations stay differentiable with respect to the hooks' arguments."""
    is_trial: bool = False
    """Whether the pass only tries a hook's promise of `touches`."""

    @property
    def typed_hooks(self) -> list[Hook]:
        """The hooks that were made with our decorator."""
        return [hook for hook in self.hooks if isinstance(hook, Hook)]


@dataclass(frozen=True)
class Reading:
    """The result of one request, on the processor and in float32."""

    activations: dict[str, Float[Tensor, "read layer ..."]]
    """By site."""
    tokens: Int[Tensor, " predicted"]
    logprobs: Float[Tensor, " predicted"]
    logits: Float[Tensor, " predicted"]

    @classmethod
    def joined(cls, pieces: Sequence["Reading"]) -> "Reading":
        """Join the readings of a long request's consecutive pieces."""
        activations = {}
        for site in {site for piece in pieces for site in piece.activations}:
            parts = [piece.activations[site] for piece in pieces if site in piece.activations]
            # A later piece attends to more keys, so its attention rows are wider.
            width = max(part.shape[-1] for part in parts)
            activations[site] = torch.cat([padded_to(width, part) for part in parts])
        return cls(
            activations,
            tokens=torch.cat([piece.tokens for piece in pieces]),
            logprobs=torch.cat([piece.logprobs for piece in pieces]),
            logits=torch.cat([piece.logits for piece in pieces]),
        )


def padded_to(width: int, rows: Float[Tensor, "*row key"]) -> Float[Tensor, "*row width"]:
    """Lengthen the last axis with zeros."""
    return torch.nn.functional.pad(rows, (0, width - rows.shape[-1]))
