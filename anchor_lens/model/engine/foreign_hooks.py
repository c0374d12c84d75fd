"""The hooks that a user has left on a model, through TransformerLens or plain PyTorch."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch.nn import Module
from transformer_lens.hook_points import HookPoint

from anchor_lens.model.engine.adapters import Adapter

_LIBRARIES = ("transformer_lens.", "transformers.", "accelerate.", "peft.")
_BRIDGE_SETUP = "transformer_lens.model_bridge.component_setup"


def carries_foreign_hooks(adapter: Adapter) -> bool:
    return bool(_foreign_hooks(adapter))


@contextmanager
def without_foreign_hooks(adapter: Adapter) -> Iterator[None]:
    """Set the user's hooks aside, so that they neither see nor sway the self-check."""
    saved = [(table, dict(table), keys) for table, keys in _foreign_hooks(adapter)]
    try:
        for table, _, keys in saved:
            for key in keys:
                del table[key]
        yield
    finally:
        for table, contents, _ in saved:
            table.clear()  # so that the hooks come back in their order
            table.update(contents)


def _foreign_hooks(adapter: Adapter) -> list[tuple[dict[int, Any], list[int]]]:
    """Each of torch's tables of hooks that holds some of the user's, with the keys of those hooks."""
    tables = []
    for module in {*adapter.network.modules(), *adapter.hook_points.values()}:
        for table in (module._forward_hooks, module._forward_pre_hooks):
            keys = [key for key, function in table.items() if _is_foreign(module, key, function)]
            if keys:
                tables.append((table, keys))
    return tables


def _is_foreign(module: Module, key: int, function: object) -> bool:
    if not isinstance(module, HookPoint):
        return not _home_of(function).startswith(_LIBRARIES)
    # A hook point wraps every function in one of TransformerLens's, so the function inside decides.
    inside = (getattr(handle, "user_hook", None) for handle in module.fwd_hooks if handle.hook.id == key)
    return not _home_of(next(inside, None)).startswith(_BRIDGE_SETUP)


def _home_of(function: object) -> str:
    """The name of the module that defines a function, or the function inside a `partial`."""
    return getattr(getattr(function, "func", function), "__module__", None) or ""
