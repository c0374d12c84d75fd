"""Everything that one run asks for, checked before any model loads, and against the folder that it adds to."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anchor_lens.core.cuts import cuts_of
from anchor_lens.data.batch_grading import is_batch_grader
from anchor_lens.data.encoder import Encoder
from anchor_lens.data.extraction.extractors import Extractors
from anchor_lens.data.grading import GRADERS
from anchor_lens.data.prompts import Prompt, as_record
from anchor_lens.data.questions import Questions, questions_hash
from anchor_lens.data.spans import ANSWER_SPANS, GENERATING, PASSAGE_SPANS, PROMPT_SPANS, SEGMENT_SPANS, span
from anchor_lens.errors import AnchorLensError, argument
from anchor_lens.fingerprints import content_hash
from anchor_lens.hooks.attention import knockout_site
from anchor_lens.hooks.sites import check_indices, check_vector_site, layers_of
from anchor_lens.model.source import Loading, ModelSource
from anchor_lens.probes.crossfit import MIN_CLASS
from anchor_lens.probes.folds import assign_folds, related_groups
from anchor_lens.probes.probe import ProbeSettings
from anchor_lens.results.manifest import Manifest, ModelRecord, holds_run, read_manifest, slug
from anchor_lens.results.settings import REFUSALS_ONLY, MeasureSettings
from anchor_lens.results.tasks import ExperimentTask
from anchor_lens.rules import RULES
from anchor_lens.runs.calls import Call
from anchor_lens.usercode import Choice

if TYPE_CHECKING:
    from anchor_lens.core.measuring import Measuring


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """All that decides a shard's contents, besides its model and its questions."""

    prompt: Prompt
    question_extractor: Choice
    answer_extractor: Choice
    measure: MeasureSettings
    layers: tuple[int, ...] | str | None = None
    """The layers as they were asked for. Text such as `::4` depends on the depth, so `for_depth` resolves it."""
    has_probes: bool = True
    """Without probes, the questions are only answered and asked again."""
    splitter: Choice | None = None
    """What splits each reply into segments, which are then the rows."""

    def measuring(self, settings: MeasureSettings) -> "Measuring":
        from anchor_lens.core.measuring import Asking, Measuring  # it loads TransformerLens, which a refusal need not

        asking = Asking(self.encoder, splitter=self.splitter.load() if self.splitter else None)
        if not self.has_probes:
            return Measuring(settings, asking, reads_activations=False)
        return Measuring.for_analysis(settings, asking)

    def for_depth(self, n_layers: int) -> "Recipe":
        return replace(self, measure=replace(self.measure, layers=layers_of(self.layers, n_layers)))

    def extractors(self) -> Extractors:
        return Extractors(self.question_extractor.load(), self.answer_extractor.load())

    def encoder(self, tokenizer: Any) -> Encoder:
        return Encoder(tokenizer, self.prompt, self.extractors())

    def record(self) -> dict[str, Any]:
        settings = {
            "prompt": as_record(self.prompt),
            "question_extractor": self.question_extractor.identity,
            "answer_extractor": self.answer_extractor.identity,
            **as_record(self.measure),
            "layers": self.layers,
        }
        if self.splitter:
            settings["segments"] = self.splitter.identity
        if not self.has_probes:
            settings["preset"] = REFUSALS_ONLY
        return dict(json.loads(json.dumps(settings)))


@dataclass(frozen=True, kw_only=True)
class Job:
    models: Sequence[ModelSource]
    datasets: Sequence[Questions]
    loading: Loading
    recipe: Recipe
    grader: Choice
    probes: ProbeSettings
    experiments: Sequence[ExperimentTask]
    call: Call
    """The options that the job was made from, as the run stores them."""

    def __post_init__(self) -> None:
        measure = self.recipe.measure
        hooks = [task.hook for task in self.experiments if task.hook]
        check_vector_site(measure.site)
        knockout_site(measure.mode)
        names = [task.name for task in self.experiments]
        twice = next((name for name in names if names.count(name) > 1), None)
        if twice:
            raise AnchorLensError(
                f"Two hooks or experiments are both called {twice}, so their results would mix; rename one."
            )
        spans = [
            span(measure.at),
            *(span(cut.keys) for cut in cuts_of(measure)),
            *(hook.touches for hook in hooks if hook.touches),
        ]
        for name in sorted({name for wanted in spans for name in wanted.names()}):
            if name in PASSAGE_SPANS:
                for questions in self.datasets:
                    self._require_passages(f"Span {name!r}", questions)
            if name in SEGMENT_SPANS and not self.recipe.splitter:
                raise AnchorLensError(f"Span {name!r} needs {argument('segments')}.")
            if name not in (*PROMPT_SPANS, *ANSWER_SPANS, *SEGMENT_SPANS, GENERATING, "random_0"):
                raise AnchorLensError(f"Unknown span {name!r}; choose from {', '.join(PROMPT_SPANS + ANSWER_SPANS)}.")
        if self.recipe.splitter and not self.recipe.splitter.is_reusable:
            raise AnchorLensError(
                "A run stores its segments, so their function must give the same each time. This one reads files, the "
                "environment or the clock, or uses a package that we do not know; load its data at the top of its "
                "file, or call `answers.segments` in Python."
            )
        for task in self.experiments:
            if task.check:
                task.check(measure, self.probes)
            for questions in self.datasets if task.needs_passages else ():
                self._require_passages(f"The experiment {task.name}", questions)
        for model in self.models:
            if model.n_layers:
                for layers in [self.recipe.for_depth(model.n_layers).measure.layers, *(hook.layers for hook in hooks)]:
                    check_indices(layers, model.n_layers, "layer")
        for questions in self.datasets:
            self._check(questions)

    def _require_passages(self, what: str, questions: Questions) -> None:
        if not any(question.context for question in questions):
            raise AnchorLensError(f"{what} needs passages, but {questions.name} has none.")
        if not any(map(self.recipe.prompt._shows_passage, questions)):
            raise AnchorLensError(
                f"{what} needs a prompt that shows the passages, such as {argument('prompt', 'context')}."
            )

    def _check(self, questions: Questions) -> None:
        if sum(other.name == questions.name for other in self.datasets) > 1:
            raise AnchorLensError(f"Two datasets are both called {questions.name!r}; rename one file.")
        graded = [q for q in questions if q.gold or q._verdict is not None]
        grades_segments = self.recipe.splitter and self.grader.function not in (None, *GRADERS.values())
        if grades_segments or is_batch_grader(self.grader.function):  # such a grader may need no gold answer
            graded = list(questions)
        fewest = 1 if self.recipe.splitter else 2 * MIN_CLASS
        if self.recipe.has_probes and len(graded) < fewest:
            raise AnchorLensError(
                f"{questions.name} gives {len(graded)} questions with a gold answer, but a probe needs at least "
                f"{MIN_CLASS} right and {MIN_CLASS} wrong answers; {argument('preset', REFUSALS_ONLY)} needs no probe."
            )
        if "{context}" in self.recipe.prompt.template and not any(q.context for q in questions):
            raise AnchorLensError(f"The prompt shows a context passage, but {questions.name} has none.")
        cut_or_read = span(self.recipe.measure.at).names() | span(self.recipe.measure.keys).names()
        if ("choices" in cut_or_read or "{choices}" in self.recipe.prompt.template) and not any(
            question.choices for question in questions
        ):
            raise AnchorLensError(f"The prompt or a span needs choices, but {questions.name} has none.")
        if len({question.id for question in questions}) < len(questions):
            raise AnchorLensError(
                f"Two questions of {questions.name} share an id, so their rows could not be told apart."
            )
        if self.recipe.has_probes:
            assign_folds(related_groups(graded), self.probes.folds, 0)

    def analysis_record(self) -> dict[str, Any]:
        return {"grader": self.grader.identity, **self.probes.record()}

    def default_folder(self) -> Path:
        """Name a folder after the settings. Adding to a command, or raising its limit, leads to the same folder."""
        questions = self.datasets[0]
        in_every_sample = questions.sample(2 * MIN_CLASS, self.recipe.measure.seed)
        key = content_hash(self.recipe.record(), questions_hash(in_every_sample), self.loading.dtype, dict(RULES))
        name = f"{slug(questions.name)}-{key[:8]}"
        folders = (Path("runs") / (name if number == 1 else f"{name}-{number}") for number in count(1))
        return next(folder for folder in folders if not holds_run(folder) or not self._objection(read_manifest(folder)))

    def manifest_in(self, folder: Path) -> Manifest:
        """Return the folder's manifest, or raise if this job disagrees with the work there. Nothing is written."""
        if not holds_run(folder):
            return Manifest(settings=self.recipe.record())
        manifest = read_manifest(folder)
        objection = self._objection(manifest)
        if objection:
            raise AnchorLensError(f"{folder} {objection}; choose a new {argument('out')}.")
        return manifest

    def _objection(self, manifest: Manifest) -> str | None:
        """Say why this job cannot add to a folder, in words that follow the folder's name, or return None."""
        if manifest.saved:
            return "holds a result that was saved from Python"
        if manifest.is_earlier_format or manifest.rules != RULES:
            return "is from a version of anchor-lens with other rules, so it still opens but takes no new work"
        conflict = next(self._conflicts(manifest), None)
        return conflict and f"holds a run with {conflict}"

    def _conflicts(self, manifest: Manifest) -> Iterator[str]:
        if manifest.has_probes != self.recipe.has_probes:
            yield "probes" if manifest.has_probes else "no probes"
        for name, value in {"segments": None, **self.recipe.record()}.items():
            stored = manifest.settings.get(name)
            if stored != value:
                label = name.replace("_", " ")
                is_prompt = name.endswith("prompt")
                yield f"another {label}" if is_prompt or isinstance(value, dict) else f"{label} {stored}, not {value}"
        for source in self.models:
            name = stored_name(source, manifest.models)
            model = manifest.models.get(name)
            if model and model.revision != source.fingerprint():
                yield f"other weights for {name}"
            if model and self.loading.dtype not in (None, model.dtype):
                yield f"{name} in {model.dtype}, not {self.loading.dtype}"
        for questions in self.datasets:
            dataset = manifest.datasets.get(questions.name)
            # A smaller sample is part of a larger one, so this also holds where the limit was raised.
            if dataset and dataset.fingerprint != questions_hash(
                questions.sample(dataset.questions, self.recipe.measure.seed)
            ):
                change = f"{dataset.questions} then, {len(questions)} now"
                if dataset.questions == len(questions):
                    change = "as many, but with other texts, gold answers, subjects or other columns"
                yield f"other questions from {questions.name} ({change})"


def stored_name(source: ModelSource, models: Mapping[str, ModelRecord]) -> str:
    """Return what a folder already calls this model, however its name or path is spelled now."""
    same = [name for name, record in models.items() if source.place in (record.revision, record.folder)]
    if same:
        return source.name if source.name in same else same[0]
    namesake = models.get(source.name)
    if namesake and namesake.folder and Path(namesake.folder).exists() and namesake.revision != source.fingerprint():
        return source.place  # the same relative path leads to another model from here
    return source.name
