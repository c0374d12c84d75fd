"""What some families of models need before TransformerLens will wrap them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from transformer_lens.factories.architecture_adapter_factory import SUPPORTED_ARCHITECTURES, ArchitectureAdapterFactory
from transformers import AutoProcessor

# TransformerLens does not know the architectures on the left, but each has the modules of the one on the right. The
# self-check still compares such a model with its own output.
_BUILT_LIKE = {"MinistralForCausalLM": "MistralForCausalLM", "PhimoeForCausalLM": "PhiMoEForCausalLM"}
_IMAGE_LIBRARIES = {"torchvision", "timm"}


def _text_part(adapter: Any) -> type:
    """Derive from TransformerLens's adapter for a multimodal model an adapter for its text model alone."""

    def start(self: Any, config: Any) -> None:
        adapter.__init__(self, config)
        for component in self.component_mapping.values():
            component.name = component.name.replace("model.language_model.", "model.")

    return type(adapter.__name__, (adapter,), {"__init__": start, "required_libraries": []})


@contextmanager
def for_text() -> Iterator[None]:
    """Let TransformerLens wrap a few more families, and a multimodal model without the libraries for its images."""
    supported: dict[str, Any] = SUPPORTED_ARCHITECTURES
    added = {name: supported[other] for name, other in _BUILT_LIKE.items() if other in supported}
    multimodal_gemma = supported.get("Gemma3nForConditionalGeneration")
    if multimodal_gemma:
        added["Gemma3nForCausalLM"] = _text_part(multimodal_gemma)
    with ExitStack() as stack:
        # Where an image processor fails to load, TransformerLens runs pip, which can replace torch.
        stack.enter_context(patch.object(AutoProcessor, "from_pretrained", return_value=None))
        for adapter in set(supported.values()):
            if _IMAGE_LIBRARIES & set(getattr(adapter, "required_libraries", ())):
                stack.enter_context(patch.object(adapter, "required_libraries", []))
        # The factory may have a table of its own. In both tables, TransformerLens's entries win over ours.
        for table in (supported, getattr(ArchitectureAdapterFactory, "_adapters", supported)):
            stack.enter_context(patch.dict(table, added | table))
        yield


def mend(bridge: Any) -> Any:
    """Remove TransformerLens's wrapper around a rotary embedding that is not there, and return the bridge.

    A model without rotary positions, such as a Granite hybrid, would otherwise call the empty wrapper.
    """
    for module in bridge.original_model.modules():
        wrapper: Any = module._modules.get("rotary_emb")
        if hasattr(wrapper, "original_component") and wrapper.original_component is None:
            module._modules["rotary_emb"] = None
    return bridge
