"""Putting a TransformerBridge around a model of ours, so that it still computes what it did.

TransformerLens casts all weights to one dtype, and splits a fused matrix, such as that of q, k and v, by copying its
weights. The first would round an adapter, and the second would drop it or misread quantised weights. So:

1. Each fused layer that is adapted or quantised is replaced by a plain stand-in, in which every weight is the number
   of its row. The numbers run on from one stand-in to the next, so a number also identifies its layer.
2. TransformerLens builds the bridge, and splits the stand-ins.
3. The weights that must keep their precision get it back.
4. The numbers in each split-off matrix show which rows it took. It is replaced by a `FusedPart`, which gives the real
   layer's output at those rows.
5. A trial pass must call every adapted or quantised layer that a pass called before.
"""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import Module
from transformer_lens.model_bridge import TransformerBridge
from transformers.pytorch_utils import Conv1D

from anchor_lens.errors import AnchorLensError
from anchor_lens.model.families import for_text, mend
from anchor_lens.model.quantisation import is_packed, keep_differentiable
from anchor_lens.model.tokenizer_files import WITH_OFFSETS
from anchor_lens.model.tuning import adapter_layers, adapter_weights
from anchor_lens.model.turns import in_turn

_FUSED_NAMES = ("c_attn", "query_key_value", "qkv_proj", "Wqkv", "gate_up_proj")


class FusedLayer:
    """A layer that several parts share. It runs once for all of them, if they are given the same input."""

    def __init__(self, layer: Module) -> None:
        self.layer = layer
        self.n_parts = 0
        self._last_call: tuple[Tensor, Tensor] | None = None  # its input and its output
        self._parts_served = 0

    def __call__(self, x: Float[Tensor, "*token d_in"]) -> Float[Tensor, "*token d_out"]:
        if self._last_call is None or self._last_call[0] is not x:
            self._last_call = x, self.layer(x)
            self._parts_served = 0
        _, output = self._last_call
        self._parts_served += 1
        if self._parts_served == self.n_parts:  # every part has its rows, so the memory can go
            self._last_call = None
        return output


class FusedPart(Module):
    """Some rows of a fused layer's output, such as its keys."""

    def __init__(self, fused: FusedLayer, rows: Int[Tensor, " row"]) -> None:
        super().__init__()
        self._fused = fused
        self._rows = rows
        fused.n_parts += 1

    def forward(self, x: Float[Tensor, "*token d_in"]) -> Float[Tensor, "*token row"]:
        output = self._fused(x)
        self._rows = self._rows.to(output.device)
        return output.index_select(-1, self._rows)


class Bridging:
    """One model on its way into a bridge: `prepare` it, and then `build` the bridge."""

    def __init__(self) -> None:
        self._layer_names: dict[Module, str] = {}  # of the adapted or quantised layers
        self._called_before: set[Module] = set()
        self._precise_weights: list[tuple[torch.nn.Parameter, Tensor]] = []
        self._stand_ins: dict[Module, tuple[FusedLayer, range]] = {}
        self._modules_before: set[Module] = set()

    def prepare(self, network: Any) -> Any:
        """Note what must survive the bridge, put the stand-ins into `network`, and return it."""
        keep_differentiable(network.eval())
        self._precise_weights = [(weight, weight.data) for weight in weights_kept_precise(network)]
        self._layer_names = _adapted_or_quantised_layers(network)
        self._called_before = self._layers_called_by(partial(network, use_cache=False), network)
        first_row = 0
        for layer, name in self._layer_names.items():
            is_fused = name.rpartition(".")[2] in _FUSED_NAMES
            if is_fused and hasattr(layer, "in_features"):
                _, d_out = _sizes(layer)
                rows = range(first_row, first_row + d_out)
                stand_in = _numbered_stand_in(layer, rows)
                self._stand_ins[stand_in] = FusedLayer(layer), rows
                network.set_submodule(name, stand_in)
                first_row = rows.stop
        self._modules_before = set(network.modules())
        return network

    @in_turn
    def build(self, name: str, tokenizer: Any, **options: Any) -> Any:
        """Build the bridge. `options` go to TransformerLens, with the prepared model or a loader that prepares one."""
        copy = deepcopy(tokenizer)
        if "name_or_path" in copy.init_kwargs:  # TransformerLens loads it again, with these arguments
            copy.init_kwargs |= WITH_OFFSETS
        else:  # built in memory, where TransformerLens 3 would load it again all the same
            copy.init_kwargs |= {"name_or_path": "", "add_bos_token": True}
        with for_text():
            bridge = mend(TransformerBridge.boot_transformers(name, tokenizer=copy, **options))
        for weight, data in self._precise_weights:
            weight.data = data
        self._put_fused_layers_back(bridge.original_model)
        skipped = self._called_before - self._layers_called_by(bridge, bridge.original_model)
        if skipped:
            first_skipped = min(self._layer_names[layer] for layer in skipped)
            raise AnchorLensError(
                f"TransformerLens does not run this model's {first_skipped}, which is "
                "adapted or quantised; load the model unquantised and in float32, where an adapter can be merged."
            )
        return bridge

    def _put_fused_layers_back(self, network: Module) -> None:
        """Replace each stand-in by its real layer, and each matrix that was split off a stand-in by a `FusedPart`."""
        if not self._stand_ins:
            return
        for parent in list(network.modules()):
            for name, child in parent._modules.items():
                if child in self._stand_ins:
                    fused, _ = self._stand_ins[child]
                    parent._modules[name] = fused.layer
                elif type(child) is torch.nn.Linear and child not in self._modules_before:
                    parent._modules[name] = self._as_part(child) or child

    def _as_part(self, split: torch.nn.Linear) -> FusedPart | None:
        """Return the part that a matrix from TransformerLens stands for, or None if it came from no stand-in."""
        numbers = split.weight.detach()[:, 0]
        are_row_numbers = (
            numbers.dtype == torch.float32 and torch.equal(numbers, numbers.round()) and numbers.max() >= 1
        )
        if not are_row_numbers:
            return None
        first_number = int(numbers[0])
        fused, rows = next((fused, rows) for fused, rows in self._stand_ins.values() if first_number in rows)
        return FusedPart(fused, numbers.long() - rows.start)

    def _layers_called_by(self, model: Callable[[Tensor], object], network: Module) -> set[Module]:
        """Return the adapted or quantised layers that `model` calls in a trial pass. `network` holds the weights."""
        called: set[Module] = set()
        if not self._layer_names:
            return called
        device = next(network.parameters()).device
        with ExitStack() as stack, torch.no_grad():
            for layer in self._layer_names:
                stack.enter_context(layer.register_forward_pre_hook(lambda module, _: called.add(module)))
            model(torch.arange(4, device="cpu" if device.type == "meta" else device)[None])
        # Which experts run depends on rounding.
        return {layer for layer in called if ".experts." not in self._layer_names[layer]}


def weights_kept_precise(network: Any) -> list[torch.nn.Parameter]:
    """Return the weights that stay in float32 in a half-precision model: an adapter's, and any its family names."""
    names: Iterable[str] = getattr(network, "_keep_in_fp32_modules_strict", None) or ()
    of_family = [weight for name, weight in network.named_parameters() if any(part in name for part in names)]
    return [*adapter_weights(network), *of_family]


def _adapted_or_quantised_layers(network: Module) -> dict[Module, str]:
    """Return the layers whose `weight` does not say what they compute, each with its name.

    A quantised layer inside an adapter's layer is not listed, since the adapter's layer stands for it.
    """
    adapted = adapter_layers(network)
    inside_adapters = {part for layer in adapted.values() for part in layer.modules() if part is not layer}
    quantised = {name: module for name, module in network.named_modules() if _has_packed_weights(module)}
    return {module: name for name, module in (adapted | quantised).items() if module not in inside_adapters}


def _has_packed_weights(module: Module) -> bool:
    return hasattr(module, "qweight") or any(map(is_packed, module.parameters(recurse=False)))


def _sizes(layer: Any) -> tuple[int, int]:
    return layer.in_features, layer.out_features


def _numbered_stand_in(layer: Any, rows: range) -> Module:
    """Return a plain layer of the same shape, in which each weight is the number of its row.

    The weights are an expanded view of one column, so they take next to no memory.
    """
    d_in, d_out = _sizes(layer)
    numbers = torch.arange(rows.start, rows.stop, dtype=torch.float32)[:, None].expand(d_out, d_in)
    # GPT-2's Conv1D holds its weights transposed. Quantising one leaves its class in `source_cls`.
    base = layer.get_base_layer() if hasattr(layer, "get_base_layer") else layer
    is_transposed = isinstance(base, Conv1D) or getattr(base, "source_cls", None) is Conv1D
    with torch.device("meta"):
        stand_in: Any = Conv1D(d_out, d_in) if is_transposed else torch.nn.Linear(d_in, d_out)
    # The parameters become plain attributes, which are neither cast nor moved.
    del stand_in.weight, stand_in.bias
    stand_in.weight = numbers.T if is_transposed else numbers
    stand_in.bias = torch.zeros(d_out)
    return stand_in  # type: ignore[no-any-return]
