"""The analyses. `pathways` comes first, and the experiments take its result. `al.figures` draws what they return.

Each built-in experiment is one file here, named after its function. It uses public names alone, so it can be copied.
"""

import pkgutil
from importlib import import_module
from typing import TYPE_CHECKING, Any

from anchor_lens.analyses.compare import compare
from anchor_lens.analyses.experiment import Findings, is_experiment
from anchor_lens.analyses.hook_effects import hook_effects
from anchor_lens.analyses.patching_map import PatchingMap, patching_map
from anchor_lens.analyses.pathways.analysis import pathways
from anchor_lens.analyses.pathways.random_control import control_pool
from anchor_lens.analyses.pathways.result import PathwayResult
from anchor_lens.probes.by_layer import Probes
from anchor_lens.results.charts import Chart, Series

if TYPE_CHECKING:
    from anchor_lens.detection.contest import DetectionResult, detection

_found = {
    own.name: getattr(import_module(f"{__name__}.{own.name}"), own.name, None) for own in pkgutil.iter_modules(__path__)
}
EXPERIMENTS = {name: function for name, function in _found.items() if is_experiment(function)}
globals().update(EXPERIMENTS)

__all__ = [
    "Chart",
    "DetectionResult",
    "Findings",
    "PatchingMap",
    "PathwayResult",
    "Probes",
    "Series",
    "compare",
    "control_pool",
    "detection",
    "hook_effects",
    "patching_map",
    "pathways",
]
__all__ += list(EXPERIMENTS)


def __getattr__(name: str) -> Any:
    if name in ("DetectionResult", "detection"):  # detection/ builds on this package, so it is imported after it
        return getattr(import_module("anchor_lens.detection.contest"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
