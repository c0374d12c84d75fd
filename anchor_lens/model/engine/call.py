"""One call of a model, with edits at some of its sites. Whatever is attached for the call is removed when it ends."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor
from transformer_lens.hook_points import HookPoint

from anchor_lens.errors import AnchorLensError
from anchor_lens.hooks.sites import ATTENTION_SITES
from anchor_lens.model.engine.arithmetic import replaced_forwards
from anchor_lens.model.engine.attention import Edit
from anchor_lens.model.engine.checked_model import CheckedModel


class Finished(Exception):
    """Raised by an edit to leave the model, once all that is wanted from the model has been computed."""


class ModelCall:
    """Collects the edits of one call, and then runs the model. Edits at one site act in the order of their adding."""

    def __init__(self, model: CheckedModel, stack: ExitStack, with_foreign_hooks: bool) -> None:
        self._model = model
        self._adapter = model.adapter
        self._stack = stack
        self._route = model.foreign_route if with_foreign_hooks else model.route
        self._points: list[tuple[HookPoint, int]] = []
        self.attention = self._adapter.new_attention(self._route)
        """The state of our attention, or None if the route does not use our attention."""

    def edit(self, site: str, layer: int, edit: Edit) -> None:
        """Give a site's tensor to `edit`. The tensor has its positions before its heads, however the model keeps it."""
        point = self._adapter.point(site, layer)
        if site in ATTENTION_SITES and self.attention is not None:
            self.attention.add_edit(site, layer, edit)
            return
        token_axis = self._model.token_axes.get((site, layer), 1)
        if token_axis is None:
            raise AnchorLensError(f"In layer {layer} this model does not keep {site!r} as one vector for each token.")
        if self._adapter.needs_edit_in_place(site):
            edit = partial(_in_place, edit)
        self._points.append((point, layer))
        self.add_plain_hook(point, partial(_positions_first, token_axis, edit))

    def add_plain_hook(self, point: HookPoint, function: Callable[..., Any]) -> None:
        """Add a hook of TransformerLens's kind. Afterwards this hook is removed, and the user's hooks stay."""
        point.add_hook(function)
        self._stack.callback(_remove_hook, point, point.fwd_hooks[-1])

    def hold(self, context: AbstractContextManager[Any]) -> None:
        """Keep a context open, or one of torch's hooks attached, until the call ends."""
        self._stack.enter_context(context)

    def start_at(self, layer: int, stream: Float[Tensor, "batch pos d_model"]) -> None:
        """Skip the blocks before this layer, and give the layer this stream. The bridge's own option runs them all."""
        skipped = [block.original_component for block in self._adapter.model.blocks[:layer]]
        self.hold(replaced_forwards(dict.fromkeys(skipped, _unchanged)))
        self.edit("resid_pre", layer, stream.to)

    def stop_after(self, layer: int) -> None:
        self.edit("resid_post", layer, _finish)

    def run(self, ids: Int[Tensor, "batch pos"], **inputs: Any) -> Float[Tensor, "_batch _pos vocab"] | None:
        """Return the logits, or None if an edit ended the call before them."""
        ids = ids.to(self._adapter.device)
        try:
            return self._adapter.forward(
                ids, route=self._route, attention=self.attention, points=self._points, **inputs
            )
        except Finished:
            return None


@contextmanager
def calling(model: CheckedModel, *, with_foreign_hooks: bool = False, keeps_graph: bool = False) -> Iterator[ModelCall]:
    with ExitStack() as stack, model.adapter.evaluating(), torch.set_grad_enabled(keeps_graph):
        yield ModelCall(model, stack, with_foreign_hooks)


def _remove_hook(point: HookPoint, handle: Any) -> None:
    handle.hook.remove()
    point.fwd_hooks = [other for other in point.fwd_hooks if other is not handle]


def _positions_first(token_axis: int, edit: Edit, x: Tensor, hook: Any) -> Tensor | None:
    if token_axis == 1:
        return edit(x)
    edited = edit(x.transpose(1, 2))
    return None if edited is None else edited.transpose(1, 2)


def _in_place(edit: Edit, x: Tensor) -> None:
    edited = edit(x)
    if edited is not None and edited is not x:
        x.copy_(edited)


def _finish(x: Tensor) -> None:
    raise Finished


def _unchanged(hidden_states: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return hidden_states
