"""What a detector was fitted on, how it knows its model again, and its files."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from anchor_lens.data.encoder import Encoder
from anchor_lens.data.prompts import Prompt, as_record
from anchor_lens.data.questions import Question
from anchor_lens.data.spans import Example, Positions, spans_from_json, spans_to_json
from anchor_lens.detection.combined import Combined, PlainProbe
from anchor_lens.errors import AnchorLensError
from anchor_lens.model.lens import Lens
from anchor_lens.model.signature import Signature
from anchor_lens.paths import is_path, short_names, without_paths
from anchor_lens.probes.probe import Probe
from anchor_lens.results.settings import MeasureSettings
from anchor_lens.rules import RULES_OF_RELEASE, Rules
from anchor_lens.store import not_ours, read_versioned, write_arrays
from anchor_lens.written import damage

FORMAT_VERSION = 2
DETECTORS_FOLDER = "detectors"
DESCRIPTION = "detector.json"
ARRAYS = "detector.safetensors"
_PLAIN = ("model", "revision", "dtype", "dataset", "extractors", "rules", "had_subjects")
_MEASURED = ("site", "at", "keys", "mode")
_CHECKS = (
    ("Where is Lima?", "Lima is in Peru.", ("Peru", "Mali")),
    ("Who wrote Emma?", "Austen wrote Emma.", ("Homer", "Austen")),
)
"""A question, a passage and options. A detector is for sharing, so it checks its model on these and on no data."""


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What a detector was fitted on, and so applies to."""

    model: str
    revision: str | None
    dtype: str
    dataset: str
    prompt: Prompt
    extractors: dict[str, str]
    rules: Rules
    had_subjects: bool
    settings: MeasureSettings
    layers: tuple[int, ...]
    signature: Signature
    """On built-in questions. In a detector of format 1 it is on two of the training questions."""
    is_local: bool
    """Whether the model is a folder, whose path a detector does not store."""

    @property
    def holds_training_text(self) -> bool:
        return [example.question.text for example in self.signature.examples] != [text for text, *_ in _CHECKS]


def built_in_signature(lens: Lens, model: str, prompt: Prompt, site: str, layers: tuple[int, ...]) -> Signature:
    """The activations at the end of the prompt of each built-in question."""
    encoder = Encoder(lens.tokenizer, prompt)
    examples = []
    for question in _built_in_questions(prompt):
        ids = encoder.encode(question).ids
        examples.append(Example(question, ids, {"prompt": Positions(range(len(ids)))}))
    activations = lens.read(examples, site, "prompt", layers=layers).numpy()
    return Signature(model, examples, activations, site, "prompt", layers)


def _built_in_questions(prompt: Prompt) -> list[Question]:
    return [
        Question(
            text,
            context=passage if "{context}" in prompt.template else None,
            choices=choices if "{choices}" in prompt.template else (),
        )
        for text, passage, choices in _CHECKS
    ]


def write_detector(origin: Origin, probe: PlainProbe, combined: Combined, folder: Path) -> None:
    description = {
        "format_version": FORMAT_VERSION,
        "anchor_lens": version("anchor-lens"),
        **{name: getattr(origin, name) for name in (*_PLAIN, "layers")},
        "model": short_names([origin.model])[origin.model] if origin.is_local else origin.model,
        "is_local": origin.is_local,
        "extractors": shareable_names(origin.extractors),
        **{name: getattr(origin.settings, name) for name in _MEASURED},
        "prompt": as_record(origin.prompt),
        "design": combined.design,
        "pathway_layer": origin.layers[probe.index],
        "examples": [
            {"question": e.question.text, "context": e.question.context, "ids": e.ids, "spans": spans_to_json(e.spans)}
            | ({"choices": e.question.choices} if e.question.choices else {})
            for e in origin.signature.examples
        ],
    }
    arrays = {
        "reference": origin.signature.activations,
        "probe": probe.model.coefficients,
        "probe_calibration": probe.calibration.coefficients,
        "layer_probes": np.array([[probe.coefficients for probe in own] for own in combined.probes]),
        "stacker": combined.stacker.coefficients,
        "calibration": combined.calibration.coefficients,
        **{name: getattr(combined, name) for name in ("best", "validation_logits", "validation_labels", "design_aucs")},
    }
    write_arrays(arrays, folder / ARRAYS)
    (folder / DESCRIPTION).write_text(json.dumps(description, indent=1))


def read_detector(folder: Path) -> tuple[Origin, PlainProbe, Combined]:
    about = read_versioned(folder / DESCRIPTION, FORMAT_VERSION, "detector")
    broken = damage(folder)
    if broken:
        raise AnchorLensError(f"{folder / broken} is damaged or was edited; a detector holds only as it was fitted.")
    try:
        arrays = load_file(folder / ARRAYS)
        layers = tuple(about["layers"])
        is_format_1 = about["format_version"] == 1
        if is_format_1:
            about["rules"] = RULES_OF_RELEASE[about["anchor_lens"]]
        about["model"] = _model_in_run(folder) or about["model"]
        examples = [
            Example(
                Question(e["question"], context=e["context"], choices=e.get("choices", ())),
                tuple(e["ids"]),
                spans_from_json(e["spans"]),
            )
            for e in about["examples"]
        ]
        read_at = about["at"] if is_format_1 else "prompt"
        origin = Origin(
            **{name: about[name] for name in _PLAIN},
            is_local=is_folder(about["model"]) if is_format_1 else about["is_local"],
            prompt=Prompt(**about["prompt"]),
            settings=MeasureSettings(**{name: about[name] for name in _MEASURED}, layers=layers, refusal_prompt=None),
            layers=layers,
            signature=Signature(about["model"], examples, arrays["reference"], about["site"], read_at, layers),
        )
        probe = PlainProbe(
            layers.index(about["pathway_layer"]), Probe(arrays["probe"]), Probe(arrays["probe_calibration"])
        )
        combined = Combined(
            [[Probe(terms) for terms in own] for own in arrays["layer_probes"]],
            about["design"],
            arrays["best"],
            Probe(arrays["stacker"]),
            Probe(arrays["calibration"]),
            arrays["validation_logits"],
            np.asarray(arrays["validation_labels"], dtype=bool),
            arrays["design_aucs"],
        )
    except (KeyError, TypeError):
        raise not_ours(folder / DESCRIPTION) from None
    return origin, probe, combined


def is_folder(model: str) -> bool:
    return is_path(model) or os.path.isdir(model)  # noqa: PTH112 (it never raises)


def shareable_names(extractors: Mapping[str, str]) -> dict[str, str]:
    return {role: without_paths(name) for role, name in extractors.items()}


def _model_in_run(folder: Path) -> str | None:
    """A run's own record has the full name of each of its detectors' models."""
    try:
        return str(
            json.loads((folder.resolve().parents[1] / "run.json").read_bytes())["detectors"][folder.resolve().name]
        )
    except (OSError, ValueError, LookupError, TypeError):
        return None
