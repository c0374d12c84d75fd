"""What the self-check found that a model can do. The engine reads this record, and nothing changes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum

from anchor_lens.model.engine.adapters import AS_GIVEN, Adapter, Route


class EngineKind(Enum):
    """The three engines, the fastest first, each with the words in which users are told of it."""

    PACKED = "packed tokens with shared keys and values"
    PADDED = "padded batches without a cache"
    SINGLE = "one example at a time"


@dataclass(frozen=True, eq=False)
class CheckedModel:
    """A model with the shortcuts that it can take. Each default is the plain way, which needs no check."""

    adapter: Adapter
    route: Route = AS_GIVEN
    """How the model is called."""
    foreign_route: Route = AS_GIVEN
    """How the model is called when hooks of TransformerLens's or torch's kind must fire."""
    token_axes: Mapping[tuple[str, int], int | None] = field(default_factory=dict)
    """For each site and layer, the axis of its tensor that holds the positions, or None if no axis does."""
    logit_scale: float | None = None
    """The factor that turns the unembedding's output into the model's logits, or None if no factor does."""
    cut_problem: str | None = None
    """Why attention cannot be cut or read in this model, or None if it can."""
    engine: EngineKind = EngineKind.SINGLE
    error: float = 0.0
    """The largest relative difference that was seen between that engine and a plain pass."""
    skips_blocks: bool = False
    """Whether a pass can start at a later block, from a residual stream that was kept."""
    notes: tuple[str, ...] = ()
    """Each fallback and its cause, as a sentence."""
