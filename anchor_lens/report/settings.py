"""The settings of runs, retention and experiments, as rows of plain text."""

import ast
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import pandas as pd

from anchor_lens.display import number_ranges
from anchor_lens.results.retention import Retention
from anchor_lens.results.sharing import shareable_settings

_UNSHOWN = ("cells", "calls", "experiments", "detectors", "saves")
"""The parts of `run.json` that say where things are, and are no settings."""


def settings_of(
    manifests: Mapping[str, Mapping[str, Any]], retention: Sequence[Retention], conditions: pd.DataFrame
) -> dict[str, dict[str, str]]:
    """Return the rows of each run, each retention run and each further experiment, under its name."""
    shown = {}
    for run, manifest in manifests.items():
        shown[run] = {name: value for name, value in manifest.items() if name not in _UNSHOWN}
    models = [model for manifest in shown.values() for model in manifest["models"]]
    by_name = shareable_settings(shown, models)
    for result in retention:
        for run, settings in result.settings.items():
            by_name[f"{run} ({result.metric})"] = settings
    for row in conditions.to_dict("records"):
        arguments = {name: _as_value(text) for name, text in json.loads(row["arguments"]).items()}
        by_name[f"{row['experiment']}, for {row['model']} on {row['dataset']}"] = arguments or {"arguments": None}
    return {name: _flattened(settings) for name, settings in by_name.items()}


def _as_value(argument: Any) -> Any:
    """A hook's arguments are recorded as Python would print them, such as `'mlp_out'` with its quotes."""
    if isinstance(argument, str):
        with suppress(ValueError, SyntaxError, TypeError):
            value = ast.literal_eval(argument)
            if isinstance(value, str | list | tuple | bool | None):
                return value
    return argument


def _flattened(settings: Mapping[str, Any]) -> dict[str, str]:
    """Turn nested settings into rows of text: `{"probe": {"folds": 5}}` gives `{"probe › folds": "5"}`."""
    rows: dict[str, str] = {}
    for name, value in settings.items():
        if isinstance(value, list | tuple) and any(isinstance(item, Mapping | list | tuple) for item in value):
            value = value[0] if len(value) == 1 else {str(number): item for number, item in enumerate(value, 1)}
        if isinstance(value, Mapping) and value:
            rows |= {f"{name} › {inner}": text for inner, text in _flattened(value).items()}
        elif name == "layers" and value is None:
            rows[name] = "the default"
        else:
            rows[name] = _in_words(value)
    return rows


def _in_words(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, str):
        return value if value.strip() else f"“{value.encode('unicode_escape').decode()}”"
    if value is None or (isinstance(value, Mapping | Sequence) and not value):
        return "none"
    if not isinstance(value, Sequence):
        return str(value)
    if all(type(item) is int for item in value):
        return number_ranges(value)
    return "\n".join(map(_in_words, value))
