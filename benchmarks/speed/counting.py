"""What a job would cost on a GPU, counted on any device: passes, tensor operations, and transfers or waits."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_WAITS = {"cpu", "item", "tolist", "nonzero", "__bool__", "__int__", "__float__", "__index__"}


class _Operations(TorchDispatchMode):
    def __init__(self, counts: Counter) -> None:
        super().__init__()
        self._counts = counts

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self._counts["operations"] += not (func.is_view or func is torch.ops.aten._unsafe_view.default)
        return func(*args, **kwargs or {})


def _resides(thing: object) -> bool:
    return isinstance(thing, torch.nn.Parameter) or getattr(thing, "_resides", False)


class _Transfers(TorchFunctionMode):
    """Follows which tensors would be on the device: the weights, whatever is sent there, and all made from those."""

    def __init__(self, counts: Counter) -> None:
        super().__init__()
        self._counts = counts
        self.is_deep = False

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name = getattr(func, "__name__", "")
        given = tree_leaves((args, kwargs or {}))
        tensors = [own for own in given if isinstance(own, Tensor)]
        result = func(*args, **kwargs or {})
        placed = any(isinstance(own, torch.device) for own in given)
        resides = any(map(_resides, tensors))
        if name == "to":
            crosses = not _resides(args[0]) and (placed or resides)
        elif name in (
            "__getitem__",
            "__setitem__",
        ):  # by an index from the host, or by a mask, whose size must be awaited
            index = tree_leaves(args[1])
            crosses = _resides(args[0]) and any(
                isinstance(i, Tensor) and (not _resides(i) or i.dtype == torch.bool) for i in index
            )
            crosses |= _resides(args[0]) and any(
                isinstance(i, list) for i in (args[1] if isinstance(args[1], tuple) else [args[1]])
            )
        else:
            crosses = resides if name in _WAITS else placed and name in ("tensor", "as_tensor")
        self._counts["transfers"] += crosses
        self._counts["deep transfers"] += crosses and self.is_deep
        if name in ("to", "cpu") and crosses and result is args[0]:
            result = result[...]
        for own in tree_leaves(result) if (placed or resides) and name != "cpu" and name != "__get__" else ():
            if isinstance(own, Tensor):
                own._resides = True
        return result


@contextmanager
def counting(network: torch.nn.Module) -> Iterator[Counter]:
    """Deep transfers are those from the second layer to the last, which would grow with the model's depth."""
    counts: Counter = Counter()
    transfers = _Transfers(counts)
    layers = [getattr(layer, "original_component", layer) for layer in network.model.layers]

    def note(deep: bool, new_pass: bool = False):
        def hook(*_):
            transfers.is_deep = deep
            counts["passes"] += new_pass

        return hook

    for buffer in network.buffers():
        buffer._resides = True
    with ExitStack() as stack:
        # Wrapping `forward` is not a hook, which anchor-lens would take for a user's and slow down for.
        for layer, before, after in ((layers[0], note(False, True), note(True)), (layers[-1], note(True), note(False))):
            stack.callback(vars(layer).pop, "forward")
            layer.forward = lambda *a, f=layer.forward, b=before, e=after, **k: (b(), f(*a, **k), e())[1]
        with _Operations(counts), transfers:
            yield counts


def describe(counts: Counter) -> str:
    return (
        f"{counts['passes']} passes, {counts['operations']:,} operations, {counts['transfers']:,} transfers or waits "
        f"({counts['deep transfers']} of them after the first layer)"
    )
