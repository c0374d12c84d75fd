"""Words for a hook's arguments and code that differ whenever its effect might."""

import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from anchor_lens.data.questions import content_hash
from anchor_lens.data.spans import Example


def describe_value(value: object) -> str:
    """Like `repr`, but an array gives a digest of all its numbers and a function gives its name."""
    if isinstance(value, Tensor):
        value = value.detach().cpu().double().numpy()
    if isinstance(value, np.ndarray):
        return f"<array {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()[:8]}>"
    if isinstance(value, Example):
        return f"<example {content_hash(value.ids)[:8]}>"
    if isinstance(value, Mapping | Sequence) and not isinstance(value, str | range):
        parts = [describe_value(item) for item in (value.items() if isinstance(value, Mapping) else value)]
        return f"[{', '.join(parts)}]" if len(parts) <= 8 else f"<{len(parts)} items {content_hash(parts)[:8]}>"
    return str(getattr(value, "__name__", None) or repr(value))


def source_hash(function: Callable[..., Any]) -> str:
    """A digest of the function's source, or of its bytecode where the source is gone."""
    try:
        return content_hash(inspect.getsource(function))
    except (OSError, TypeError):
        code = inspect.unwrap(function).__code__
        return content_hash(code.co_code.hex(), [repr(c) for c in code.co_consts if not inspect.iscode(c)])
