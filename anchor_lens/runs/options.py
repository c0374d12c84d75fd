"""From the command line's words to a checked job."""

import json
import re
from dataclasses import replace
from typing import Any

from anchor_lens.data.prompts import PROMPTS, Prompt, resolve_prompt
from anchor_lens.data.readers import load_questions
from anchor_lens.errors import AnchorLensError
from anchor_lens.model.source import find_model
from anchor_lens.results.settings import MeasureSettings, ProbeSettings
from anchor_lens.runs.choices import Choice
from anchor_lens.runs.job import EXPERIMENTS, Job, Loading, Recipe
from anchor_lens.runs.usercode import UserCode

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_DATA, DEFAULT_LIMIT = "geography", 600


def build_job(options: dict[str, Any]) -> Job:
    """`options` holds flags by name. One that is absent or None keeps the library's default."""
    given = {name: value for name, value in options.items() if value is not None}

    def pick(*names: str) -> dict[str, Any]:
        return {name: given[name] for name in names if name in given}

    measure = MeasureSettings(
        **pick("site", "at", "keys", "mode", "draws", "seed"), layers=_layers(given.get("layers"))
    )
    if refusal := given.get("refusal_prompt"):
        measure = replace(measure, refusal_prompt=None if refusal == "none" else resolve_prompt(refusal))
    recipe = Recipe(
        prompt=_prompt(given.get("prompt", "few-shot"), given.get("chat", False), pick("max_new_tokens")),
        question_extractor=Choice.parse("question extractor", given.get("question_extractor", "rule")),
        answer_extractor=Choice.parse("answer extractor", given.get("answer_extractor", "rule")),
        measure=measure,
    )
    datasets = [
        load_questions(
            source,
            limit=given.get("limit", None if given.get("data") else DEFAULT_LIMIT),
            columns=_columns(given.get("column", [])),
            config=given.get("data_config"),
            revision=given.get("data_revision"),
            **pick("seed", "most_popular", "split"),
        )
        for source in dict.fromkeys(given.get("data") or [DEFAULT_DATA])
    ]
    experiments = [name.strip() for name in given.get("experiments", "pathways").split(",")]
    return Job(
        models=[
            find_model(name, given.get("revision")) for name in dict.fromkeys(given.get("model") or [DEFAULT_MODEL])
        ],
        datasets=datasets,
        loading=Loading(
            **pick("dtype", "device", "offload_folder", "trust_remote_code"),
            device_map=_device_map(given.get("device_map")),
        ),
        recipe=recipe,
        grader=Choice.parse("grader", given.get("grader", "lexical")),
        probes=ProbeSettings(**pick("folds", "probe_c", "shuffles")),
        experiments=EXPERIMENTS if experiments == ["all"] else experiments,
        hook_files=[UserCode.read(reference) for reference in given.get("hook", [])],
        **pick("sweep_limit"),
    )


def _prompt(text: str, chat: bool, changes: dict[str, Any]) -> Prompt:
    prompt = resolve_prompt(text)
    if chat and not prompt.chat:
        prompt = replace(PROMPTS["chat"], template=prompt.template)
    return replace(prompt, **changes)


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


def _columns(pairs: list[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise AnchorLensError(f"A column is mapped like question=Frage, not {pair!r}.")
    return dict(pair.split("=", 1) for pair in pairs)


def _device_map(text: str | None) -> Any:
    try:
        return json.loads(text) if text and text.startswith("{") else text
    except ValueError:
        raise AnchorLensError("A device map is a word such as auto, or a JSON object.") from None
