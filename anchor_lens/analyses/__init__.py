"""The analyses. `pathways` comes first, and the experiments take its result. `al.figures` draws what they return.

Each built-in experiment is one file here, named after its function. It uses public names alone, so it can be copied.
"""

from anchor_lens.analyses.built_in import built_in_experiments
from anchor_lens.analyses.compare import compare
from anchor_lens.analyses.hook_effects import hook_effects
from anchor_lens.analyses.patching_map import PatchingMap, patching_map
from anchor_lens.analyses.pathways import pathways
from anchor_lens.analyses.probe import ProbeResult, probe
from anchor_lens.analyses.refusals import RefusalResult, refusals
from anchor_lens.core.experiment import Findings
from anchor_lens.core.random_control import control_pool
from anchor_lens.core.result import PathwayResult
from anchor_lens.detection.contest import DetectionResult, detection
from anchor_lens.detection.token_contest import TokenDetectionResult, token_detection
from anchor_lens.passages.conflict import ConflictResult, conflict
from anchor_lens.passages.sources import SourcesResult, sources
from anchor_lens.probes.by_layer import Probes
from anchor_lens.results.charts import Chart, Series

# The built-in experiments import the names above, as a user's would.
globals().update(built_in_experiments())

__all__ = [
    "Chart",
    "ConflictResult",
    "DetectionResult",
    "Findings",
    "PatchingMap",
    "PathwayResult",
    "ProbeResult",
    "Probes",
    "RefusalResult",
    "Series",
    "SourcesResult",
    "TokenDetectionResult",
    "compare",
    "conflict",
    "control_pool",
    "detection",
    "hook_effects",
    "patching_map",
    "pathways",
    "probe",
    "refusals",
    "sources",
    "token_detection",
]
__all__ += list(built_in_experiments())
