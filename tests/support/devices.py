"""Pretend GPUs on a processor. Each storage carries the device that it is said to be on, and mixing two raises.

This finds mistakes of placement, and counts the moments at which a real GPU would have to wait. It says nothing of
kernels or speed.
"""

from contextlib import contextmanager
from unittest.mock import patch

import accelerate
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU, META = torch.device("cpu"), torch.device("meta")
_BOOKKEEPING = (
    "__set__",
    "_has_compatible_shallow_copy_type",
    "_parse_to",
    "device",
    "_make_subclass",
    "untyped_storage",
)
_INDEXING = ("__getitem__", "__setitem__", "index_put", "index_put_")
_FIRST_DECIDES = ("copy_", "view_as", "expand_as", "reshape_as", "__deepcopy__")
_READING = ("item", "tolist", "nonzero", "__bool__", "__int__", "__float__", "__index__")


def place_of(tensor):
    return getattr(tensor.untyped_storage(), "pretended", tensor.device)


def _put(tensor, device):
    if device not in (CPU, META) and not tensor.is_meta:
        if device.type == "mps" and tensor.dtype == torch.float64:
            raise TypeError("MPS has no float64.")
        tensor.untyped_storage().pretended = device
    return tensor


def _spelled_out(device):
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    return device if device in (CPU, META) else torch.device(device.type, device.index or 0)


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def _moved(name, tensor, arguments, options):
    device = {"cpu": CPU, "cuda": "cuda"}.get(name, options.get("device"))
    dtype = options.get("dtype") or tensor.dtype
    for argument in arguments:
        if isinstance(argument, torch.Tensor):
            device, dtype = place_of(argument), argument.dtype
        elif isinstance(argument, torch.dtype):
            dtype = argument
        elif argument is not None and not isinstance(argument, bool):
            device = argument
    device = place_of(tensor) if device is None else _spelled_out(device)
    if device == META:
        return tensor.to(META)
    return _put(tensor.to(dtype, copy=options.get("copy", False) or device != place_of(tensor)), device)


def _operands(name, arguments, options):
    """The tensors that must be on one device. An index may stay on the processor, and so may a lone number."""
    if name in _FIRST_DECIDES:
        return arguments[:1]
    if name not in _INDEXING:
        return [tensor for tensor in _tensors((arguments, options)) if tensor.ndim or place_of(tensor) != CPU]
    indices = [index for index in _tensors(arguments[1]) if index.ndim]
    values = _tensors(arguments[2:3]) if indices or isinstance(arguments[1], list) else []
    return [arguments[0], *(index for index in indices if place_of(index) != CPU), *values]


def _indexing_waits(tensor, index):
    """An index from the processor has to be sent first, and the size of a mask's result has to be awaited."""
    parts = index if isinstance(index, tuple) else (index,)
    return place_of(tensor) != CPU and (
        any(isinstance(part, list) for part in parts)
        or any(part.ndim and (place_of(part) == CPU or part.dtype == torch.bool) for part in _tensors(parts))
    )


class _Pretending(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits = 0
        self.largest_download = 0
        self.cudnn_was_allowed = []
        """For each call of fused attention."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = getattr(function, "__name__", ""), dict(options or {})
        if name == "__get__":
            attribute = getattr(function.__self__, "__name__", "")
            if attribute in ("is_cpu", "is_cuda"):
                return place_of(arguments[0]).type == attribute.removeprefix("is_")
            return place_of(arguments[0]) if attribute == "device" else function(*arguments)
        if name == "device" and len(arguments) == 1 and isinstance(arguments[0], int):
            return function("cuda", arguments[0])
        if name in _BOOKKEEPING:
            return function(*arguments, **options)
        if name in ("to", "cpu", "cuda", "type_as"):
            moved = _moved(name, arguments[0], arguments[1:], options)
            if (place_of(moved) == CPU) != (place_of(arguments[0]) == CPU):
                self.waits += 1
                if place_of(moved) == CPU:
                    self.largest_download = max(self.largest_download, moved.numel())
            return moved
        if name == "grad":
            gradients = zip(function(*arguments, **options), arguments[1], strict=True)
            return tuple(None if each is None else _put(each.clone(), place_of(of)) for each, of in gradients)
        if name in _READING and place_of(arguments[0]) != CPU:
            self.waits += 1
        if name in _INDEXING and _indexing_waits(*arguments[:2]):
            self.waits += 1
        if name in ("tensor", "as_tensor") and _spelled_out(options.get("device") or CPU) != CPU:
            self.waits += 1
        if name == "scaled_dot_product_attention":
            self.cudnn_was_allowed.append(torch.backends.cuda.cudnn_sdp_enabled())
        if name in ("numpy", "__array__") and place_of(arguments[0]) != CPU:
            raise TypeError("A tensor on a GPU cannot become an array.")
        places = {place_of(tensor) for tensor in _operands(name, arguments, options)} - {META}
        if len(places) > 1:
            raise RuntimeError(f"{name} was given tensors on {sorted(map(str, places))}.")
        device = next(iter(places), CPU)
        if options.get("device") is not None:
            device = _spelled_out(options["device"])
            options["device"] = META if device == META else CPU
        result = function(*arguments, **options)
        if any(result is given for given in _tensors(arguments)) and place_of(result) != device and "device" in options:
            result = result.clone()
        for tensor in _tensors(result):
            _put(tensor, device)
        return result


@contextmanager
def pretend_gpus(free_bytes=80 * 10**9):
    with (
        patch("torch.cuda.mem_get_info", lambda *_: (free_bytes, 80 * 10**9)),
        patch("torch.cuda.get_device_capability", lambda *_: (9, 0)),
        _Pretending() as pretending,
    ):
        yield pretending


def on_two_gpus(model):
    """The embedding, the first block and the head on one GPU, and the rest on another, under accelerate's hooks."""
    body = model.base_model_prefix
    places = {name: 0 for name, _ in model.named_children() if name != body}
    for name, child in model.base_model.named_children():
        if isinstance(child, torch.nn.ModuleList):
            places |= {f"{body}.{name}.{layer}": min(layer, 1) for layer in range(len(child))}
        else:
            places[f"{body}.{name}"] = 1 if name in ("norm", "ln_f") else 0
    return accelerate.dispatch_model(model, places)
