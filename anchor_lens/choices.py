"""From the options that runs and retention share to what they stand for: models, questions, a prompt, a grader."""

import inspect
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from anchor_lens.data.prompts import PROMPTS, Prompt, resolve_prompt
from anchor_lens.data.questions import Question, Questions, questions_hash
from anchor_lens.data.readers import load_questions
from anchor_lens.display import number_ranges
from anchor_lens.errors import AnchorLensError
from anchor_lens.fingerprints import is_ours
from anchor_lens.hooks.sites import parse_layers
from anchor_lens.model.source import Loading, ModelSource, find_model
from anchor_lens.options import DEFAULT_DATA, DEFAULT_LIMIT, declared
from anchor_lens.results.settings import AUTO, PRESET_LIMITS, Refusal, resolve_refusal, with_preset
from anchor_lens.usercode import Choice, UserFiles


class Choices:
    """The options of one call, by name. One that is absent or None has its declared default."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._given = _in_one_form(given)
        self._options = with_preset(given.get("preset"), self._given)
        self._files = UserFiles()

    def get(self, name: str) -> Any:
        value = self._options.get(name)
        return declared()[name].default if value is None and name in declared() else value

    def pick(self, *names: str) -> dict[str, Any]:
        """Return the named options that were given, without defaults for the others."""
        return {name: self._options[name] for name in names if self._options.get(name) is not None}

    def models(self) -> list[ModelSource]:
        names = _several(self.get("models"))
        if not names or not all(isinstance(name, str | os.PathLike) for name in names):
            raise AnchorLensError(
                "A run needs models by their names or folders; for a model in memory, "
                "call al.analyses.pathways and save its result."
            )
        by_place: dict[str, ModelSource] = {}
        for name in names:
            source = find_model(name, self.get("revision"))
            by_place.setdefault(source.place, source)
        return list(by_place.values())

    def datasets(self) -> list[Questions]:
        sources = self.get("data")
        limit = self.get("limit")
        if sources is None:
            sources = [DEFAULT_DATA]
            limit = DEFAULT_LIMIT if limit is None else limit
        elif self._given.get("data") is None and limit is None:
            limit = PRESET_LIMITS.get(self.get("preset"))
        if not sources:
            raise AnchorLensError("A run needs data.")
        loaded = [self._questions(source, limit) for source in sources]
        return list({(questions.name, questions_hash(questions)): questions for questions in loaded}.values())

    def _questions(self, source: Any, limit: int | None) -> Questions:
        if not isinstance(source, Questions):
            reading = self.pick("columns", "seed", "most_popular", "split", "encoding")
            return load_questions(
                source, limit=limit, config=self.get("data_config"), revision=self.get("data_revision"), **reading
            )
        questions = source.most_popular(self.get("most_popular")) if self.pick("most_popular") else source
        return questions if limit is None else questions.sample(limit, self.get("seed"))

    def prompt(self) -> Prompt:
        prompt = resolve_prompt(self.get("prompt"))
        if self.get("chat") and not prompt.chat:
            prompt = replace(PROMPTS["chat"], template=prompt.template, open_book=prompt.open_book)
        return replace(prompt, **self.pick("max_new_tokens"))

    def refusal_prompt(self) -> Refusal:
        return resolve_refusal(self._options.get("refusal_prompt", AUTO))

    def grader(self) -> Choice:
        return self._files.choice("grader", self.pick("grader").get("grader", "lexical"))

    def probe(self) -> Any:
        given = self.get("probe")
        if not isinstance(given, str):
            return given
        return self._files.named(given) if ".py" in given else str(given)

    def loading(self) -> Loading:
        loading = Loading(**self.pick("dtype", "device", "device_map", "offload_folder", "trust_remote_code", "alone"))
        return replace(loading, dtype=loading.dtype and str(loading.dtype).removeprefix("torch."))


def is_built_in(function: object) -> bool:
    return inspect.isfunction(function) and is_ours(function)


def _in_one_form(given: Mapping[str, Any]) -> dict[str, Any]:
    """Make a list of each option that takes one thing or several, and give each other option as its flag would."""
    options = dict(given)
    if options.get("models") is not None:
        options["models"] = _several(options["models"])
    if options.get("data") is not None:
        options["data"] = _several(options["data"])
    if options.get("experiments") is not None:
        options["experiments"] = [
            each.__name__ if is_built_in(each) else each for each in split_names(options["experiments"])
        ]
    if options.get("hooks") is not None and not isinstance(options["hooks"], list | tuple):
        options["hooks"] = [options["hooks"]]
    if options.get("costly_detectors"):
        options["costly_detectors"] = ",".join(map(str, split_names(options["costly_detectors"])))
    layers = parse_layers(options.get("layers"))
    options["layers"] = (
        number_ranges(layers).replace(" ", "") if isinstance(layers, tuple) and min(layers) >= 0 else layers
    )
    return options


def _several(given: Any) -> list[Any]:
    """Return one source or several as a list. A list of questions or of rows is itself one source."""
    if isinstance(given, str | Questions | Mapping | pd.DataFrame) or not isinstance(given, Iterable):
        return [given]
    items = list(given)
    if items and isinstance(items[0], Question):
        return [Questions(tuple(items))]
    return [items] if items and isinstance(items[0], Mapping) else items


def split_names(given: Any) -> list[Any]:
    """List some names or objects. Text is split at its commas, unless it names one file."""
    names: list[Any] = []
    for item in _several(given):
        item = os.fspath(item) if isinstance(item, os.PathLike) else item
        whole = not isinstance(item, str) or os.path.isfile(item)  # noqa: PTH113 (it never raises)
        names += [item] if whole else [name.strip() for name in item.split(",") if name.strip()]
    return names
