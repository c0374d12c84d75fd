"""From the command line's words to a checked job."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from anchor_lens.data.prompts import PROMPTS, Prompt, resolve_prompt
from anchor_lens.data.questions import Questions
from anchor_lens.data.readers import load_questions
from anchor_lens.errors import AnchorLensError
from anchor_lens.model.source import Loading, find_model
from anchor_lens.results.settings import DetectionSettings, MeasureSettings, ProbeSettings
from anchor_lens.runs.choices import Choice
from anchor_lens.runs.job import EXPERIMENTS, Job, Recipe
from anchor_lens.runs.usercode import UserCode

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_DATA, DEFAULT_LIMIT = "geography", 600


class Options(dict[str, Any]):
    """Flags by name. One that is absent or None keeps the library's default."""

    def __init__(self, flags: Mapping[str, Any]) -> None:
        super().__init__({name: value for name, value in flags.items() if value is not None})

    def pick(self, *names: str) -> dict[str, Any]:
        return {name: self[name] for name in names if name in self}

    def questions(self, source: str) -> Questions:
        return load_questions(
            source,
            limit=self.get("limit", None if self.get("data") else DEFAULT_LIMIT),
            columns=parse_columns(self.get("column", [])),
            config=self.get("data_config"),
            revision=self.get("data_revision"),
            **self.pick("seed", "most_popular", "split"),
        )

    def prompt(self) -> Prompt:
        prompt = resolve_prompt(self.get("prompt", "few-shot"))
        if self.get("chat") and not prompt.chat:
            prompt = replace(PROMPTS["chat"], template=prompt.template)
        return replace(prompt, **self.pick("max_new_tokens"))

    def refusal_prompt(self) -> Prompt | None:
        text = self.get("refusal_prompt", "refusal")
        return None if text == "none" else resolve_prompt(text)

    def grader(self) -> Choice:
        return Choice.parse("grader", self.get("grader", "lexical"))

    def loading(self) -> Loading:
        plain = self.pick("dtype", "device", "offload_folder", "trust_remote_code")
        return Loading(**plain, device_map=_device_map(self.get("device_map")))

    def recipe(self) -> Recipe:
        return Recipe(
            prompt=self.prompt(),
            question_extractor=Choice.parse("question extractor", self.get("question_extractor", "rule")),
            answer_extractor=Choice.parse("answer extractor", self.get("answer_extractor", "rule")),
            measure=MeasureSettings(
                **self.pick("site", "at", "keys", "mode", "draws", "seed"),
                layers=_layers(self.get("layers")),
                refusal_prompt=self.refusal_prompt(),
            ),
        )

    def names(self, flag: str) -> list[str]:
        return [name.strip() for name in self.get(flag, "").split(",") if name.strip()]


def build_job(flags: Mapping[str, Any]) -> Job:
    given = Options(flags)
    recipe, detection = given.recipe(), DetectionSettings(given.names("costly_detectors"))
    datasets = [given.questions(source) for source in dict.fromkeys(given.get("data") or [DEFAULT_DATA])]
    experiments = given.names("experiments") + ["detection"] * bool(detection.costly)
    return Job(
        models=[
            find_model(name, given.get("revision")) for name in dict.fromkeys(given.get("model") or [DEFAULT_MODEL])
        ],
        datasets=datasets,
        loading=given.loading(),
        recipe=recipe,
        grader=given.grader(),
        probes=ProbeSettings(**given.pick("folds", "probe_c", "shuffles")),
        experiments=EXPERIMENTS if "all" in experiments else experiments,
        detection=detection,
        hook_files=[UserCode.read(reference) for reference in given.get("hook", [])],
        **given.pick("sweep_limit"),
    )


def _layers(text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    layers: set[int] = set()
    for piece in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,4})(?:-(\d{1,4}))?\s*", piece)
        if not match or not (chosen := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise AnchorLensError(f"Layers are written like 0-7,12, not {text!r}.")
        layers.update(chosen)
    return tuple(sorted(layers))


def parse_columns(pairs: list[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise AnchorLensError(f"A column is mapped like question=Frage, not {pair!r}.")
    return dict(pair.split("=", 1) for pair in pairs)


def _device_map(text: str | None) -> Any:
    try:
        return json.loads(text) if text and text.startswith("{") else text
    except ValueError:
        raise AnchorLensError("A device map is a word such as auto, or a JSON object.") from None
