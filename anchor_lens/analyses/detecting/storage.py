"""A detector on disk: `detector.json` says what it applies to, and `detector.safetensors` has its numbers."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from safetensors.numpy import load_file

from anchor_lens.data.prompts import Prompt
from anchor_lens.data.questions import Question
from anchor_lens.data.spans import Example, spans_from_json, spans_to_json
from anchor_lens.errors import AnchorLensError
from anchor_lens.probes.combined import Combined, PlainProbe
from anchor_lens.probes.layered import LayerProbes
from anchor_lens.probes.linear import Linear
from anchor_lens.results.settings import MeasureSettings
from anchor_lens.store import damage, not_ours, read_versioned, write_arrays

FORMAT_VERSION = 1
DETECTORS_FOLDER = "detectors"
DESCRIPTION, ARRAYS = "detector.json", "detector.safetensors"
_PLAIN = ("model", "revision", "dtype", "dataset", "extractors", "had_subjects")
_MEASURED = ("site", "at", "keys", "mode")


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What a detector was fitted on, and so applies to."""

    model: str
    revision: str | None
    dtype: str
    dataset: str
    prompt: Prompt
    extractors: dict[str, str]
    had_subjects: bool
    settings: MeasureSettings
    layers: tuple[int, ...]
    examples: Sequence[Example]
    reference: Float[ndarray, "example layer feature"]
    """The examples' activations, by which a lens proves to be the one that was probed."""


def write_detector(origin: Origin, probe: PlainProbe, combined: Combined, folder: Path) -> None:
    description = {
        "format_version": FORMAT_VERSION,
        "anchor_lens": version("anchor-lens"),
        **{name: getattr(origin, name) for name in (*_PLAIN, "layers")},
        **{name: getattr(origin.settings, name) for name in _MEASURED},
        "prompt": asdict(origin.prompt),
        "design": combined.design,
        "pathway_layer": origin.layers[probe.index],
        "examples": [
            {"question": e.question.text, "context": e.question.context, "ids": e.ids, "spans": spans_to_json(e.spans)}
            for e in origin.examples
        ],
    }
    (folder / DESCRIPTION).write_text(json.dumps(description, indent=1))
    arrays = {
        "reference": origin.reference,
        "probe": probe.model.coefficients,
        "probe_calibration": probe.calibration.coefficients,
        "layer_probes": combined.probes.coefficients,
        "stacker": combined.stacker.coefficients,
        "calibration": combined.calibration.coefficients,
        **{name: getattr(combined, name) for name in ("best", "validation_logits", "validation_labels", "design_aucs")},
    }
    write_arrays(arrays, folder / ARRAYS)


def read_detector(folder: Path) -> tuple[Origin, PlainProbe, Combined]:
    about = read_versioned(folder / DESCRIPTION, FORMAT_VERSION, "detector")
    if broken := damage(folder):
        raise AnchorLensError(f"{folder / broken} is damaged or was edited; a detector holds only as it was fitted.")
    try:
        arrays, layers = load_file(folder / ARRAYS), tuple(about["layers"])
        origin = Origin(
            **{name: about[name] for name in _PLAIN},
            prompt=Prompt(**about["prompt"]),
            settings=MeasureSettings(**{name: about[name] for name in _MEASURED}, layers=layers, refusal_prompt=None),
            layers=layers,
            examples=[
                Example(Question(e["question"], context=e["context"]), tuple(e["ids"]), spans_from_json(e["spans"]))
                for e in about["examples"]
            ],
            reference=arrays["reference"],
        )
        probe = PlainProbe(
            layers.index(about["pathway_layer"]), Linear(arrays["probe"]), Linear(arrays["probe_calibration"])
        )
        combined = Combined(
            LayerProbes(arrays["layer_probes"]),
            about["design"],
            arrays["best"],
            Linear(arrays["stacker"]),
            Linear(arrays["calibration"]),
            arrays["validation_logits"],
            np.asarray(arrays["validation_labels"], dtype=bool),
            arrays["design_aucs"],
        )
    except (KeyError, TypeError):
        raise not_ours(folder / DESCRIPTION) from None
    return origin, probe, combined
