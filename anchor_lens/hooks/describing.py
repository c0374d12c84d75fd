"""Words for a hook's arguments that differ whenever its effect might."""

import hashlib
from collections.abc import Mapping, Sequence, Set
from functools import partial

import numpy as np
from torch import Tensor
from torch.nn import Module

from anchor_lens.data.spans import Example
from anchor_lens.display import number_ranges
from anchor_lens.fingerprints import content_hash, fingerprint


def describe_value(value: object) -> str:
    """Like `repr`, but an array gives a digest of all its numbers and a function gives its name."""
    if isinstance(value, Tensor):
        value = value.detach().cpu().double().numpy()
    if isinstance(value, np.ndarray):
        return f"<array {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()[:8]}>"
    if isinstance(value, Example):
        return f"<example {content_hash(value.ids)[:8]}>"
    if isinstance(value, partial):
        given = [*map(describe_value, value.args), *(f"{k}={describe_value(v)}" for k, v in value.keywords.items())]
        return f"{describe_value(value.func)}({', '.join(given)})"
    if isinstance(value, list | tuple | range) and all(type(item) is int and item >= 0 for item in value):
        return f"[{number_ranges(value)}]"
    if isinstance(value, Mapping | Sequence) and not isinstance(value, str | range):
        parts = [describe_value(item) for item in (value.items() if isinstance(value, Mapping) else value)]
        return f"[{', '.join(parts)}]" if len(parts) <= 8 else f"<{len(parts)} items {content_hash(parts)[:8]}>"
    if isinstance(value, Module | Set) or " at 0x" in repr(value):  # their repr hides the contents, or varies
        return str(getattr(value, "__name__", None) or f"<{type(value).__name__} {fingerprint(value)[:8]}>")
    return str(getattr(value, "__name__", None) or repr(value))
