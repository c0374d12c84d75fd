"""Everything that one `anchor-lens run` asks for, checked before any model loads."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from anchor_lens.data.locating import Extractors
from anchor_lens.data.prompts import PROMPTS, Prompt
from anchor_lens.data.questions import Questions, questions_hash
from anchor_lens.data.spans import ANSWER_SPANS, PROMPT_SPANS, span
from anchor_lens.errors import AnchorLensError
from anchor_lens.fingerprints import content_hash
from anchor_lens.hooks.attention import knockout_site
from anchor_lens.hooks.binding import refuse_namesakes
from anchor_lens.hooks.sites import check_indices, check_vector_site
from anchor_lens.model.source import Loading, ModelSource
from anchor_lens.probes.folds import MIN_CLASS
from anchor_lens.results.settings import SWEEP_LIMIT, DetectionSettings, MeasureSettings, ProbeSettings
from anchor_lens.runs.choices import Choice
from anchor_lens.runs.usercode import UserCode

SAMPLED_EXPERIMENTS = ("saliency", "activation_patching", "window_knockout", "head_knockout")
EXPERIMENTS = ("pathways", "token_patching", "answer_only", "logit_lens", *SAMPLED_EXPERIMENTS, "detection")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """All that decides a shard's contents, besides its model and its questions."""

    prompt: Prompt = PROMPTS["few-shot"]
    question_extractor: Choice = field(default_factory=lambda: Choice("question extractor", "rule"))
    answer_extractor: Choice = field(default_factory=lambda: Choice("answer extractor", "rule"))
    measure: MeasureSettings = field(default_factory=MeasureSettings)

    def extractors(self) -> Extractors:
        return Extractors(self.question_extractor.load(), self.answer_extractor.load())

    def record(self) -> dict[str, Any]:
        settings = {
            "prompt": asdict(self.prompt),
            "question_extractor": self.question_extractor.identity,
            "answer_extractor": self.answer_extractor.identity,
            **asdict(self.measure),
        }
        return dict(json.loads(json.dumps(settings)))


@dataclass(frozen=True, kw_only=True)
class Job:
    models: Sequence[ModelSource]
    datasets: Sequence[Questions]
    loading: Loading = field(default_factory=Loading)
    recipe: Recipe = field(default_factory=Recipe)
    grader: Choice = field(default_factory=lambda: Choice("grader", "lexical"))
    probes: ProbeSettings = field(default_factory=ProbeSettings)
    experiments: Sequence[str] = ()
    detection: DetectionSettings = field(default_factory=DetectionSettings)
    sweep_limit: int = SWEEP_LIMIT
    hook_files: Sequence[UserCode] = ()

    def __post_init__(self) -> None:
        measure = self.recipe.measure
        check_vector_site(measure.site)
        knockout_site(measure.mode)
        hooks = [hook for code in self.hook_files for hook in code.hooks()]
        refuse_namesakes(hooks)
        spans = [span(measure.at), span(measure.keys), *(hook.touches for hook in hooks if hook.touches)]
        for name in sorted({name for wanted in spans for name in wanted.names()}):
            if name == "context" and "{context}" not in self.recipe.prompt.template:
                raise AnchorLensError("Span 'context' needs a prompt that shows a passage, such as --prompt context.")
            if name not in (*PROMPT_SPANS, *ANSWER_SPANS, "random_0"):
                raise AnchorLensError(f"Unknown span {name!r}; choose from {', '.join(PROMPT_SPANS + ANSWER_SPANS)}.")
        for name in self.experiments:
            if name not in EXPERIMENTS:
                raise AnchorLensError(f"Unknown experiment {name!r}; choose all, or from {', '.join(EXPERIMENTS)}.")
        if "detection" in self.experiments:
            self.probes.check_for_detection()
        chosen_layers = [measure.layers, *(hook.layers for hook in hooks)]
        for model in self.models:
            for layers in chosen_layers if model.n_layers else ():
                check_indices(layers, model.n_layers or 0, "layer")
        self._check_datasets()

    def _check_datasets(self) -> None:
        names = [questions.name for questions in self.datasets]
        for questions in self.datasets:
            if names.count(questions.name) > 1:
                raise AnchorLensError(f"Two datasets are both called {questions.name!r}; rename one file.")
            if len(questions) < 2 * MIN_CLASS:
                raise AnchorLensError(
                    f"{questions.name} gives {len(questions)} questions, but a probe needs at least "
                    f"{MIN_CLASS} right and {MIN_CLASS} wrong answers."
                )
            if "{context}" in self.recipe.prompt.template and not any(q.context for q in questions):
                raise AnchorLensError(f"The prompt shows a context passage, but {questions.name} has none.")

    def analysis_record(self) -> dict[str, Any]:
        return {"grader": self.grader.identity, **asdict(self.probes), "anchor_lens": version("anchor-lens")}

    def default_folder(self) -> Path:
        """Adding to a command finds the same folder, and changing its settings finds another."""
        identity = content_hash(self.recipe.record(), questions_hash(self.datasets[0]), self.loading.dtype)
        return Path("runs") / f"{slug(self.datasets[0].name)}-{identity[:8]}"


def slug(name: str) -> str:
    """A readable and harmless piece of a file name. It is never unique by itself."""
    last = name.rstrip("/").rsplit("/", 1)[-1]
    return "".join(c if c.isascii() and (c.isalnum() or c in "-_") else "_" for c in last)[:40]
