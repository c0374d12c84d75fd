"""Hooks that change who attends to whom."""

from collections.abc import Callable, Iterable, Mapping
from typing import Literal

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from anchor_lens.data.spans import Span, knockout_mode, span
from anchor_lens.errors import AnchorLensError
from anchor_lens.hooks.context import HookContext
from anchor_lens.hooks.hook import Hook, depending_only_on, hook, settling
from anchor_lens.hooks.sites import check_indices

KnockoutMode = Literal["auto", "zero", "mask", "hide"]


def knockout_site(mode: str) -> str:
    if mode not in ("zero", "mask", "hide"):
        raise AnchorLensError(f"Unknown knockout mode {mode!r}; choose auto, zero, mask or hide.")
    return "pattern" if mode == "zero" else "attn_scores"


def _later_queries(keys: Span | str, queries: Span | str | None) -> Span:
    later = span(keys).first().after()
    return later if queries is None else later & queries


def _knocked_out(keys: Span | str, queries: Span | str | None, mode: str) -> Span:
    return _later_queries(keys, queries) | keys if mode == "hide" else _later_queries(keys, queries)


def _edges(
    ctx: HookContext,
    keys: Span | str,
    queries: Span | str | None,
    heads: Iterable[int] | int | None,
    n_heads: int,
    relation: Callable[[Tensor, Tensor], Tensor] = torch.lt,
) -> Bool[Tensor, "batch #head pos key"]:
    """Return the edges from each of the queries to each strictly earlier key, so that a key still sees itself."""
    edges = ctx.key_mask(keys)[:, None, :] & relation(ctx.key_positions, ctx.positions[..., None])
    if queries is not None:
        edges &= ctx.mask(queries)[..., None]
    if heads is None:
        return edges[:, None]
    indices = check_indices(heads, n_heads, "query head")
    is_chosen = ctx._sent(("heads", indices), lambda: torch.tensor([head in indices for head in range(n_heads)]))
    return edges[:, None] & is_chosen[:, None, None]


@settling(mode=knockout_mode)
@depending_only_on("keys", "queries")
@hook(site=knockout_site, touches=_knocked_out)
def knockout(
    x: Float[Tensor, "batch head pos key"],
    ctx: HookContext,
    keys: Span | str = "exact_question",
    queries: Span | str | None = None,
    heads: Iterable[int] | int | None = None,
    mode: KnockoutMode = "auto",
) -> Float[Tensor, "batch head pos key"]:
    """Cut attention to a span, so that later tokens cannot read it.

    Args:
        keys: The span that is attended to.
        queries: The span that attends; by default every later token.
        heads: The query heads; by default all.
        mode: `zero` sets the weights to 0 after the softmax. `mask` sets the scores to −∞ before it, so that rows
            renormalise, and is airtight. In both, a cut token still sees itself. `hide` treats the span as padding,
            also in recurrent and convolutional layers. On a model with those, the other two become `hide`. `auto` is
            `mask` for a passage or an earlier answer, where `zero` would be mostly disturbance, and otherwise `zero`.
            Name the mode where you pair such a cut with one of your own span, so that both have the same.
    """
    if ctx.site != knockout_site(mode):
        raise AnchorLensError(f"A {mode} knockout acts at {knockout_site(mode)}, not at {ctx.site}.")
    if mode == "hide":  # not −∞, so that a token with nothing else in sight falls back on itself
        x.masked_fill_(_edges(ctx, keys, queries, heads, x.shape[1], torch.eq), -3e4)
    cut = _edges(ctx, keys, queries, heads, x.shape[1])
    return x.masked_fill_(cut, 0.0 if mode == "zero" else -torch.inf)


@depending_only_on("keys", "queries")
@hook(site="pattern", touches=_later_queries)
def reweight_attention(
    x: Float[Tensor, "batch head pos key"],
    ctx: HookContext,
    factor: float,
    keys: Span | str = "exact_question",
    queries: Span | str | None = None,
    heads: Iterable[int] | int | None = None,
    renormalise: bool = False,
) -> Float[Tensor, "batch head pos key"]:
    """Strengthen or weaken attention to a span.

    Args:
        factor: What its weights are multiplied by.
        keys: The span that is attended to.
        queries: The span that attends; by default every later token.
        heads: The query heads; by default all.
        renormalise: Whether each query's weights are then scaled back to their former sum.
    """
    if ctx.site != "pattern" or factor < 0:
        raise AnchorLensError("reweight_attention acts at pattern, with a factor of 0 or more.")
    scaled = torch.where(_edges(ctx, keys, queries, heads, x.shape[1]), x * factor, x)
    if not renormalise:
        return scaled
    before = x.sum(dim=-1, keepdim=True)
    after = scaled.sum(dim=-1, keepdim=True)
    return scaled * torch.where(after > 0, before / after, 1)


def knockout_everywhere(keys: Span | str, mode: str, read_at: Span | str, is_hybrid: bool) -> Hook:
    """Make the knockout of a span in every layer and head, for a pass that reads only the span `read_at`.

    Under `mask` no other token can see the cut ones, so what those compute does not matter unless they are read.
    They are left out of the queries, and the engine then need not compute a passage again.
    """
    if mode != "mask" or is_hybrid:
        return knockout(span(keys), mode=mode)
    return knockout(span(keys), (span(keys).first().after() - keys) | (span(read_at) & keys), mode=mode)


def is_knockout(candidate: object) -> bool:
    return _is_built_in(candidate, "knockout")


def is_fixed_mask(candidate: Hook) -> bool:
    """Whether a hook only adds to the scores or scales the weights, alike in every layer."""
    if _is_built_in(candidate, "reweight_attention"):
        return not candidate.arguments["renormalise"]
    return is_knockout(candidate)


def _is_built_in(candidate: object, name: str) -> bool:
    """The function is known by its name, since a Ray worker gets a copy of it."""
    return isinstance(candidate, Hook) and (candidate.function.__module__, candidate.name) == (__name__, name)


@hook(site="pattern", touches="answer")
def scale_answer_attention(
    x: Float[Tensor, "batch head pos key"], ctx: HookContext, factors: Mapping[str, Tensor], keys: Span | str
) -> Float[Tensor, "batch head pos key"]:
    """Multiply the attention from the answer to `keys` by a factor for each example's id, keeping its gradient."""
    by_row = ctx._sent(id(factors), lambda: torch.stack([factors[example.id] for example in ctx.examples]).to(x.dtype))
    return torch.where(_edges(ctx, keys, "answer", None, x.shape[1]), x * by_row[:, None, None, None], x)
