"""Retention during training: from logs, from checkpoints, and live in a trainer.

Reading logs must not load torch, so the names that need a model are imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from anchor_lens.results.retention import Retention
from anchor_lens.retention.logs.training_log import read_log
from anchor_lens.retention.sources import run
from anchor_lens.retention.storage import load, save

if TYPE_CHECKING:
    from anchor_lens.retention.callback import RetentionCallback
    from anchor_lens.retention.tracker import measure

__all__ = ["Retention", "RetentionCallback", "load", "measure", "read_log", "run", "save"]
_LAZY_MODULES = {"RetentionCallback": "callback", "measure": "tracker"}
"""The module of each name that is imported on first use."""


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)
