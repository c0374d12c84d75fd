"""Study how a language model knows whether its own answer is true.

Names load on first use, so that importing the package loads no torch.
"""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anchor_lens import analyses, figures, hooks, retention
    from anchor_lens.core.experiment import experiment
    from anchor_lens.data.answer import Answer, Segment
    from anchor_lens.data.answers import Answers
    from anchor_lens.data.batch_grading import batch_grader
    from anchor_lens.data.extraction.extractors import Extractors
    from anchor_lens.data.grading import Grade, grade
    from anchor_lens.data.prompts import Prompt
    from anchor_lens.data.questions import Question, Questions
    from anchor_lens.data.readers import load_questions
    from anchor_lens.data.spans import Span, span
    from anchor_lens.detection.detector import Detector
    from anchor_lens.detection.token_detector import TokenDetector
    from anchor_lens.errors import AnchorLensError, AnchorLensWarning, UndefinedError
    from anchor_lens.hooks.context import HookContext
    from anchor_lens.hooks.hook import hook
    from anchor_lens.model.judge import ModelJudge
    from anchor_lens.model.lens import Lens
    from anchor_lens.model.qa_extractor import QAExtractor
    from anchor_lens.model.watching import Generation, Step
    from anchor_lens.results.tables import Results
    from anchor_lens.runs.combined_report import write_report
    from anchor_lens.runs.folder import Run, load_run
    from anchor_lens.runs.launch import check, run

__version__ = version("anchor-lens")
__all__ = [
    "AnchorLensError",
    "AnchorLensWarning",
    "Answer",
    "Answers",
    "Detector",
    "Extractors",
    "Generation",
    "Grade",
    "HookContext",
    "Lens",
    "ModelJudge",
    "Prompt",
    "QAExtractor",
    "Question",
    "Questions",
    "Results",
    "Run",
    "Segment",
    "Span",
    "Step",
    "TokenDetector",
    "UndefinedError",
    "analyses",
    "batch_grader",
    "check",
    "experiment",
    "figures",
    "grade",
    "hook",
    "hooks",
    "load_questions",
    "load_run",
    "retention",
    "run",
    "span",
    "write_report",
]

_SUBPACKAGES = ("analyses", "figures", "hooks", "retention")
_HOMES = {
    "core.experiment": ("experiment",),
    "detection.detector": ("Detector",),
    "detection.token_detector": ("TokenDetector",),
    "data.answer": ("Answer", "Segment"),
    "data.answers": ("Answers",),
    "data.batch_grading": ("batch_grader",),
    "data.grading": ("Grade", "grade"),
    "data.extraction.extractors": ("Extractors",),
    "data.prompts": ("Prompt",),
    "data.questions": ("Question", "Questions"),
    "data.readers": ("load_questions",),
    "data.spans": ("Span", "span"),
    "errors": ("AnchorLensError", "AnchorLensWarning", "UndefinedError"),
    "hooks": ("HookContext", "hook"),
    "model.judge": ("ModelJudge",),
    "model.lens": ("Lens",),
    "model.qa_extractor": ("QAExtractor",),
    "model.watching": ("Generation", "Step"),
    "results.tables": ("Results",),
    "runs.combined_report": ("write_report",),
    "runs.folder": ("Run", "load_run"),
    "runs.launch": ("check", "run"),
}


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
