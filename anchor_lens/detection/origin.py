"""A detector's origin, which is the model, prompt and settings that it was fitted on, and its two files.

The origin includes a signature: the model's activations on two built-in questions. A detector refuses any model that
does not reproduce them.
"""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from safetensors.numpy import load_file

from anchor_lens.data.answer import Segment
from anchor_lens.data.answers import Answers, distinct_methods
from anchor_lens.data.encoder import Encoder
from anchor_lens.data.extraction.extractors import Extractors
from anchor_lens.data.methods import Methods
from anchor_lens.data.prompts import Prompt, as_record, resolve_prompt
from anchor_lens.data.questions import Question
from anchor_lens.data.spans import Example, Positions, spans_from_json, spans_to_json
from anchor_lens.errors import AnchorLensError, argument
from anchor_lens.model.lens import Lens
from anchor_lens.model.loading import dtype_name
from anchor_lens.model.signature import Signature
from anchor_lens.paths import is_path, short_names, without_paths
from anchor_lens.results.detector_copies import ARRAYS, DESCRIPTION, DETECTORS_FOLDER, scores_tokens
from anchor_lens.results.settings import MeasureSettings
from anchor_lens.rules import RULES, RULES_OF_RELEASE, Rules
from anchor_lens.store import not_ours, read_versioned, write_arrays
from anchor_lens.written import damage, recover

Built = TypeVar("Built")
AnyFitted = TypeVar("AnyFitted", bound="Fitted")

FORMAT_VERSION = 2
_SETTINGS_FIELDS = ("site", "at", "keys", "mode")
"""The fields of `MeasureSettings` that the description stores."""
_SIGNATURE_QUESTIONS = (
    ("Where is Lima?", "Lima is in Peru.", ("Peru", "Mali")),
    ("Who wrote Emma?", "Austen wrote Emma.", ("Homer", "Austen")),
)
"""Each is a question, a passage and options. A detector may be shared, so its signature holds no training data."""


@dataclass(frozen=True, kw_only=True)
class Origin:
    """The model, prompt and settings that a detector was fitted on. It applies only to these."""

    model: str
    revision: str | None
    dtype: str
    dataset: str
    prompt: Prompt
    extractors: dict[str, str]
    rules: Rules
    had_subjects: bool
    """Whether the training questions named their subjects, which decide what the knockout cuts."""
    settings: MeasureSettings
    layers: tuple[int, ...]
    signature: Signature
    """The model's activations on the built-in questions, or in format 1 on two of the training questions."""
    is_local: bool
    """Whether the model is a folder, whose path a detector does not store."""
    segments: str | None = None
    """If the detector was fitted on segments, their `kind`."""

    @classmethod
    def of(cls, lens: Lens, answers: Answers, settings: MeasureSettings, layers: tuple[int, ...]) -> "Origin":
        """Describe a detector that is fitted on these answers."""
        methods = methods_of(answers)
        kinds = {answer.kind for answer in answers if isinstance(answer, Segment)}
        return cls(
            model=answers.model,
            revision=lens.revision,
            dtype=dtype_name(lens.dtype),
            dataset=answers.dataset,
            prompt=prompt_of(answers),
            extractors=dict(methods.extractors or Extractors()._names()),
            rules={**RULES, **methods.rules},
            had_subjects=all(answer.question.subject for answer in answers),
            settings=replace(settings, refusal_prompt=None),
            layers=layers,
            signature=built_in_signature(lens, answers.model, prompt_of(answers), settings.site, layers),
            is_local=is_folder(answers.model) or is_folder(lens.name),
            segments=" and ".join(sorted(kinds)) or None,
        )

    @property
    def holds_training_text(self) -> bool:
        """Whether the signature is on training questions, as in format 1, so that sharing it would reveal them."""
        signature_texts = [example.question.text for example in self.signature.examples]
        built_in_texts = [text for text, _, _ in _SIGNATURE_QUESTIONS]
        return signature_texts != built_in_texts


@dataclass(frozen=True, repr=False, eq=False)
class Fitted:
    """What both kinds of detector say of their origin."""

    _origin: Origin

    def _as_fitted_on(self: AnyFitted, dataset: str) -> AnyFitted:
        """Return a copy under another name of its dataset. A folder keeps one detector for each such name."""
        return replace(self, _origin=replace(self._origin, dataset=dataset))

    @property
    def model(self) -> str:
        """The name of the model that it was fitted on. Outside its run, a stored one has only a folder's last part."""
        return self._origin.model

    @property
    def dataset(self) -> str:
        """The name of the questions or replies that it was fitted on."""
        return self._origin.dataset

    @property
    def prompt(self) -> Prompt:
        """The prompt under which it reads a reply, and answers a question that brings none."""
        return self._origin.prompt


def methods_of(answers: Answers) -> Methods:
    return next(iter(distinct_methods(answers)), Methods.under(RULES))


def prompt_of(answers: Answers) -> Prompt:
    return resolve_prompt(methods_of(answers).prompt)


def built_in_signature(lens: Lens, model: str, prompt: Prompt, site: str, layers: tuple[int, ...]) -> Signature:
    """Read the model's activations at the end of each built-in question's prompt."""
    encoder = Encoder(lens.tokenizer, prompt)
    examples = []
    for question in _built_in_questions(prompt):
        ids = encoder.encode(question).ids
        examples.append(Example(question, ids, {"prompt": Positions(range(len(ids)))}))
    activations = lens.read(examples, site, "prompt", layers=layers).numpy()
    return Signature(model, examples, activations, site, "prompt", layers)


def _built_in_questions(prompt: Prompt) -> list[Question]:
    """Return the built-in questions, with a passage and options only if the prompt has a place for them."""
    return [
        Question(
            text,
            context=passage if "{context}" in prompt.template else None,
            choices=choices if "{choices}" in prompt.template else (),
        )
        for text, passage, choices in _SIGNATURE_QUESTIONS
    ]


def write_detector(origin: Origin, about: Mapping[str, Any], arrays: Mapping[str, np.ndarray], folder: Path) -> None:
    """Write a detector's two files: its origin, with what its kind adds to the description and the arrays.

    Paths are shortened to names, since the files may be shared.
    """
    description = {
        "format_version": FORMAT_VERSION,
        "anchor_lens": version("anchor-lens"),
        "model": short_names([origin.model])[origin.model] if origin.is_local else origin.model,
        "revision": origin.revision,
        "dtype": origin.dtype,
        "dataset": origin.dataset,
        "extractors": shareable_names(origin.extractors),
        "rules": origin.rules,
        "had_subjects": origin.had_subjects,
        "layers": origin.layers,
        "is_local": origin.is_local,
        **{name: getattr(origin.settings, name) for name in _SETTINGS_FIELDS},
        "prompt": as_record(origin.prompt),
        **({"segments": origin.segments} if origin.segments else {}),
        **about,
        "examples": [_example_to_json(example) for example in origin.signature.examples],
    }
    write_arrays({"reference": origin.signature.activations, **arrays}, folder / ARRAYS)
    (folder / DESCRIPTION).write_text(json.dumps(description, indent=1))


def read_detector(folder: Path, build: Callable[[Origin, Mapping[str, Any], Mapping[str, np.ndarray]], Built]) -> Built:
    """Read what `write_detector` wrote, in the present format or in format 1, and `build` the detector from that."""
    description = read_versioned(folder / DESCRIPTION, FORMAT_VERSION, "detector")
    damaged_file = damage(folder)
    if damaged_file:
        raise AnchorLensError(
            f"{folder / damaged_file} is damaged or was edited; a detector holds only as it was fitted."
        )
    try:
        arrays = load_file(folder / ARRAYS)
        return build(_read_origin(folder, description, arrays["reference"]), description, arrays)
    except (KeyError, TypeError):
        raise not_ours(folder / DESCRIPTION) from None


def detector_folders(folder: Path) -> list[Path]:
    """List the stored detectors of either kind in a run's folder, or the one that the folder itself holds."""
    recover(folder)
    in_run = sorted(path for path in (folder / DETECTORS_FOLDER).glob("[!.]*") if path.is_dir())
    for path in in_run:
        recover(path)
    folders = [
        path for path in ([folder] if (folder / DESCRIPTION).exists() else in_run) if (path / DESCRIPTION).exists()
    ]
    if not folders:
        raise AnchorLensError(
            f"{folder} holds no detector; a run with {argument('experiments', 'detection')} makes one."
        )
    return folders


def the_detector_in(folder: Path, of_tokens: bool) -> Path:
    """Return the folder of the one stored detector of the wanted kind."""
    folders = [path for path in detector_folders(folder) if scores_tokens(path) == of_tokens]
    if not folders:
        other = "Detector" if of_tokens else "TokenDetector"
        raise AnchorLensError(f"{folder} holds a {other}; open it with al.{other}.load.")
    if len(folders) > 1:
        raise AnchorLensError(f"{folder} holds several detectors; choose from {', '.join(map(str, folders))}.")
    return folders[0]


def _read_origin(folder: Path, description: Mapping[str, Any], signature_activations: np.ndarray) -> Origin:
    model = _model_in_run(folder) or description["model"]
    if description["format_version"] == 1:
        # Format 1 stored neither `rules` nor `is_local`, and read its signature where its probes read.
        rules = RULES_OF_RELEASE[description["anchor_lens"]]
        is_local = is_folder(model)
        signature_at = description["at"]
    else:
        rules = description["rules"]
        is_local = description["is_local"]
        signature_at = "prompt"
    layers = tuple(description["layers"])
    examples = [_example_from_json(record) for record in description["examples"]]
    settings = {name: description[name] for name in _SETTINGS_FIELDS}
    return Origin(
        model=model,
        revision=description["revision"],
        dtype=description["dtype"],
        dataset=description["dataset"],
        prompt=Prompt(**description["prompt"]),
        extractors=description["extractors"],
        rules=rules,
        had_subjects=description["had_subjects"],
        settings=MeasureSettings(**settings, layers=layers, refusal_prompt=None),
        layers=layers,
        signature=Signature(model, examples, signature_activations, description["site"], signature_at, layers),
        is_local=is_local,
        segments=description.get("segments"),
    )


def _example_to_json(example: Example) -> dict[str, Any]:
    record: dict[str, Any] = {
        "question": example.question.text,
        "context": example.question.context,
        "ids": example.ids,
        "spans": spans_to_json(example.spans),
    }
    if example.question.choices:
        record["choices"] = example.question.choices
    return record


def _example_from_json(record: Any) -> Example:
    question = Question(record["question"], context=record["context"], choices=record.get("choices", ()))
    return Example(question, tuple(record["ids"]), spans_from_json(record["spans"]))


def is_folder(model: str) -> bool:
    """Return whether a model's name is a local path, and not a name on the hub."""
    return is_path(model) or os.path.isdir(model)  # noqa: PTH112 (it never raises)


def shareable_names(extractors: Mapping[str, str]) -> dict[str, str]:
    """Return the extractors' names without the paths of their files."""
    return {role: without_paths(name) for role, name in extractors.items()}


def _model_in_run(folder: Path) -> str | None:
    """Return the model's full name from run.json, if the detector lies in a run's `detectors` folder, or else None.

    The detector itself stores only a short name for a local model.
    """
    try:
        detector_folder = folder.resolve()
        run_record = json.loads((detector_folder.parents[1] / "run.json").read_bytes())
        return str(run_record["detectors"][detector_folder.name])
    except (OSError, ValueError, LookupError, TypeError):
        return None
