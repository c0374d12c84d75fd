"""From the options of `al.run`, which are also the command line's, to a checked job."""

import inspect
import os
import uuid
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from anchor_lens.choices import Choices, is_built_in, split_names
from anchor_lens.data.language import refuse_other_languages
from anchor_lens.data.verdicts import refuse_verdicts_without_answers
from anchor_lens.errors import AnchorLensError, AnchorLensWarning, argument
from anchor_lens.fingerprints import examine
from anchor_lens.hooks.hook import Hook, condition_name, listed
from anchor_lens.hooks.sites import parse_layers
from anchor_lens.options import GROUPS
from anchor_lens.probes.probe import ProbeSettings
from anchor_lens.results.settings import PRESET_EXPERIMENTS, REFUSALS_ONLY, DetectionSettings, MeasureSettings
from anchor_lens.results.tasks import ExperimentTask
from anchor_lens.runs.calls import record_call
from anchor_lens.runs.job import Job, Recipe


class Request(Choices):
    """The options of one call of `al.run`."""

    def recipe(self) -> Recipe:
        measure = {name: self.get(name) for name in ("site", "at", "keys", "mode", "draws", "seed")}
        return Recipe(
            prompt=self.prompt(),
            question_extractor=self._files.choice("question extractor", self.get("question_extractor")),
            answer_extractor=self._files.choice("answer extractor", self.get("answer_extractor")),
            measure=MeasureSettings(**measure, refusal_prompt=self.refusal_prompt()),
            layers=parse_layers(self.get("layers")),
            has_probes=self.get("preset") != REFUSALS_ONLY,
            splitter=None if self.get("segments") is None else self._files.choice("splitter", self.get("segments")),
        )

    def job(self) -> Job:
        recipe = self.recipe()
        if not recipe.has_probes:
            self._refuse_options_of_probes(recipe)
        datasets = self.datasets()
        for questions in datasets:
            refuse_verdicts_without_answers(questions)
            if self.get("grader") is None:
                refuse_other_languages(questions)
        models = self.models()
        probing = {name: self.get(name) for name in ("balance", "folds", "probe_c", "shuffles")}
        tasks = {(task.name, task.code): task for task in [*self._experiments(), *self._hooks()]}
        return Job(
            models=models,
            datasets=datasets,
            loading=self.loading(),
            recipe=recipe,
            grader=self.grader(),
            probes=ProbeSettings(probe=self.probe(), device=_name_of_device(self.get("device")), **probing),
            experiments=[_never_reused(task) for task in tasks.values()],
            call=record_call(self._given) | {"models": [model.name for model in models]},
        )

    def _refuse_options_of_probes(self, recipe: Recipe) -> None:
        preset = argument("preset", REFUSALS_ONLY)
        if recipe.measure.refusal_prompt is None:
            raise AnchorLensError(f"{preset} needs a refusal prompt.")
        given = record_call(self._given)
        for option in (*GROUPS["Analysis"], *GROUPS["Experiments"]):
            if option.name in given and option.name != "seed":
                raise AnchorLensError(f"{preset} fits no probe, so {argument(option.name)} does not apply.")

    def _experiments(self) -> list[ExperimentTask]:
        asked = [name for name in self.get("experiments") if name != "pathways"]
        asked += PRESET_EXPERIMENTS.get(self.get("preset"), ())
        costly = DetectionSettings(split_names(self.get("costly_detectors"))).costly
        tasks = [task for given in asked for task in self._tasks(given)]
        if costly:
            from anchor_lens.detection.experiments import with_rivals

            tasks += with_rivals(costly)
        limit = self.get("sweep_limit")
        if limit is not None and limit < 1:
            raise AnchorLensError(f"The sweep limit must be at least 1, not {limit}.")
        if limit is not None and not any("limit" in task.arguments for task in tasks):
            message = "The sweep limit has no effect: none of these experiments sweeps."
            warnings.warn(message, AnchorLensWarning, stacklevel=4)
        return tasks

    def _tasks(self, given: Any) -> list[ExperimentTask]:
        """Return the tasks that `all`, a built-in's name, a file or a function stands for."""
        # TransformerLens takes seconds to import, which a run without experiments should not wait for yet.
        from anchor_lens.analyses.built_in import built_in_experiments
        from anchor_lens.core.experiment import is_experiment
        from anchor_lens.detection.experiments import DETECTION, TOKEN_DETECTION
        from anchor_lens.passages.experiments import conflict, sources

        built_in = {task.name: task for task in [*map(self._task, built_in_experiments().values()), DETECTION]}
        if self.get("segments") is not None:
            built_in[TOKEN_DETECTION.name] = TOKEN_DETECTION
        elif given == TOKEN_DETECTION.name:
            raise AnchorLensError(f"The experiment {given} needs {argument('segments')}.")
        for_passages = {"conflict": replace(self._task(conflict), needs_passages=True), "sources": self._task(sources)}
        if isinstance(given, str) and ".py" not in given:
            if given in for_passages:
                return [for_passages[given]]
            if given != "all" and given not in built_in:
                known = ", ".join([*built_in, *for_passages])
                raise AnchorLensError(f"Unknown experiment {given!r}; choose all, FILE.py, or from {known}.")
            return [task for name, task in built_in.items() if given in ("all", name)]
        functions = list(filter(is_experiment, self._files.contents(given) if isinstance(given, str) else [given]))
        if not functions:
            raise AnchorLensError(f"{given} defines no experiment; decorate a function with @al.experiment(...).")
        return list(map(self._task, functions))

    def _task(self, function: Any) -> ExperimentTask:
        name = function.__name__
        parameters = inspect.signature(function).parameters
        arguments = {}
        if "limit" in parameters:
            arguments["limit"] = self.pick("sweep_limit").get("sweep_limit", parameters["limit"].default)
        for parameter in list(parameters.values())[2:]:
            takes_the_rest = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if arguments.get(parameter.name, parameter.default) is parameter.empty and not takes_the_rest:
                raise AnchorLensError(f"In a run, the argument {parameter.name!r} of {name} needs a default.")
        if is_built_in(function):
            return ExperimentTask(name, function, arguments)
        code, may_change = examine([function, function._chart])
        return ExperimentTask(name, function, arguments, code, is_reusable=not may_change)

    def _hooks(self) -> Iterator[ExperimentTask]:
        for given in self.get("hooks"):
            from anchor_lens.analyses.hook_effects import hook_effects

            for hook in self._files.hooks(str(given)) if isinstance(given, str | os.PathLike) else listed([given]):
                code, may_change = examine(hook)
                yield ExperimentTask(
                    condition_name(hook),
                    partial(hook_effects, hook=hook),
                    code=code,
                    is_reusable=not may_change,
                    hook=hook if isinstance(hook, Hook) else None,
                )


def _never_reused(task: ExperimentTask) -> ExperimentTask:
    """Code that may have changed unseen gets a digest that no stored stage has."""
    return task if task.is_reusable else replace(task, code=uuid.uuid4().hex)


def _name_of_device(device: object) -> str | None:
    return None if device is None else str(device)
