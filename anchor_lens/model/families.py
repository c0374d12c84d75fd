"""What some families of models need before TransformerLens will wrap them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from transformer_lens.factories.architecture_adapter_factory import SUPPORTED_ARCHITECTURES, ArchitectureAdapterFactory
from transformers import AutoProcessor

# Each has the modules of a family that TransformerLens knows, and the self-check holds it to its own output.
_BUILT_LIKE = {"MinistralForCausalLM": "MistralForCausalLM", "PhimoeForCausalLM": "PhiMoEForCausalLM"}
_IMAGE_LIBRARIES = {"torchvision", "timm"}


def _text_part(adapter: Any) -> type:
    """The same adapter, for the text model on its own."""

    def start(self: Any, config: Any) -> None:
        adapter.__init__(self, config)
        for component in self.component_mapping.values():
            component.name = component.name.replace("model.language_model.", "model.")

    return type(adapter.__name__, (adapter,), {"__init__": start, "required_libraries": []})


@contextmanager
def for_text() -> Iterator[None]:
    """Let TransformerLens wrap a few more families, and a multimodal model without the libraries for its images."""
    known: dict[str, Any] = SUPPORTED_ARCHITECTURES
    more = {name: known[other] for name, other in _BUILT_LIKE.items() if other in known}
    whole = known.get("Gemma3nForConditionalGeneration")
    if whole:
        more["Gemma3nForCausalLM"] = _text_part(whole)
    with ExitStack() as stack:
        # Where an image processor fails to load, TransformerLens runs pip, which can replace torch.
        stack.enter_context(patch.object(AutoProcessor, "from_pretrained", return_value=None))
        for adapter in set(known.values()):
            if _IMAGE_LIBRARIES & set(getattr(adapter, "required_libraries", ())):
                stack.enter_context(patch.object(adapter, "required_libraries", []))
        for table in (known, getattr(ArchitectureAdapterFactory, "_adapters", known)):
            stack.enter_context(patch.dict(table, more | table))
        yield


def mend(bridge: Any) -> Any:
    """A model without rotary positions, such as a Granite hybrid, is left with an empty wrapper that it would call."""
    for module in bridge.original_model.modules():
        if getattr(module._modules.get("rotary_emb"), "original_component", True) is None:
            module._modules["rotary_emb"] = None
    return bridge
