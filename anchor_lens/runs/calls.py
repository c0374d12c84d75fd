"""Each call's options as data in `run.json`, and as the report shows them for repeating the run."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import count
from numbers import Integral, Real
from typing import Any, get_origin

from anchor_lens.data.prompts import Prompt, as_record
from anchor_lens.data.spans import Span, span_from_json
from anchor_lens.errors import AnchorLensError
from anchor_lens.options import declared
from anchor_lens.paths import Shortener, is_absolute, paths_in
from anchor_lens.report.commands import Blank, Expression, Repetition
from anchor_lens.results.manifest import Manifest, slug

Call = dict[str, Any]

_PROMPT = "$prompt"
_SPAN = "$span"
_OBJECT = "$object"
"""The only key of a stored value that JSON has no type for. Of an object, only a description is stored."""
_PLACEMENT = ("out", "ray", "gpus_per_worker")
_ITS_PATH = "Put its path here. That is in the run's own run.json, and is kept out of this report."
_AN_OBJECT = "It was given as a Python object, which cannot be written down: put that object or its file here."
_SAVED = (
    "These results were computed in Python and stored with save(), so no command repeats them: run that program "
    "again. Their settings are below."
)
_EARLIER = (
    "This run is from an earlier anchor-lens, which kept no record of its commands and had other rules, so no command "
    "repeats it. Its settings are below."
)


def record_call(options: Mapping[str, Any]) -> Call:
    """The options that are not at their defaults, as JSON values."""
    call = {}
    for name, value in options.items():
        if declared()[name].is_default(value) or (isinstance(value, list | tuple) and not value):
            continue
        if get_origin(declared()[name].kind) is list and isinstance(value, list | tuple):
            # Each is one source or one hook. Rows of data in memory are not copied into the record.
            call[name] = [_as_data(item) if isinstance(item, str | os.PathLike) else _as_object(item) for item in value]
        else:
            call[name] = _as_data(value)
    return call


def _as_data(value: Any) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, Prompt):
        return {_PROMPT: as_record(value)}
    if isinstance(value, Span):
        return {_SPAN: asdict(value)}
    if type(value).__module__ == "torch" and type(value).__name__ in ("dtype", "device"):
        return str(value).removeprefix("torch.")
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _as_data(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_data, value))
    return _as_object(value)


def _as_object(value: object) -> dict[str, str]:
    """A name that tells nothing of the object's contents."""
    name = getattr(value, "__name__", None) or getattr(value, "name", None)
    return {_OBJECT: name if isinstance(name, str) else type(value).__name__}


def repetition(manifest: Manifest, name: str) -> Repetition:
    """The stored calls, with a blank for each path or object. They write to a new folder, called after `name`."""
    if manifest.saved or manifest.is_earlier_format:
        return Repetition([], [_SAVED if manifest.saved else _EARLIER])
    calls = [pinned for call in manifest.calls for pinned in _pinned(call, manifest)]
    blanks = _Blanks(calls)
    shown = [
        {option: blanks.shown(option, value) for option, value in call.items() if option not in _PLACEMENT}
        | {"out": f"runs/{slug(name)}-again"}
        for call in calls
    ]
    return Repetition(shown, blanks.cautions)


def _pinned(call: Call, manifest: Manifest) -> Iterator[Call]:
    """A call for each of its models, with the revision and the precision that were used."""
    for model in call["models"]:
        record = manifest.models.get(model)
        if record is not None:
            revision = {} if record.folder else {"revision": record.revision}
            yield call | {"models": [model], "dtype": record.dtype} | revision


class _Blanks:
    """The report is for sharing, so it shows no path of this machine. `cautions` says what each blank stands for."""

    def __init__(self, calls: list[Call]) -> None:
        paths = [
            value
            for call in calls
            for option, values in call.items()
            for value in (values if isinstance(values, list) else [values])
            if option not in _PLACEMENT and _is_private_path(option, value)
        ]
        self._shorten = Shortener(paths, filter(is_absolute, paths))
        self._blanks: dict[tuple[str, str], Blank] = {}
        self.cautions: list[str] = []

    def shown(self, option: str, value: Any, place: int = 0) -> Any:
        if isinstance(value, list):
            return [self.shown(option, item, place) for place, item in enumerate(value)]
        if _is_private_path(option, value):
            return self._blank(option, value, f"{self._shorten(value)}. {_ITS_PATH}")
        if isinstance(value, Mapping) and _OBJECT in value:
            return self._blank(
                option, f"{value[_OBJECT]} {place}", f"the {_noun(option)} {value[_OBJECT]}. {_AN_OBJECT}"
            )
        if isinstance(value, Mapping) and _PROMPT in value:
            return Expression(f"al.{Prompt(**value[_PROMPT])!r}")
        if isinstance(value, Mapping) and _SPAN in value:
            return Expression(_source(span_from_json(value[_SPAN])))
        return value

    def _blank(self, option: str, key: str, meaning: str) -> Blank:
        if (option, key) not in self._blanks:
            stem = f"YOUR_{_noun(option).upper().replace(' ', '_')}"
            candidates = (Blank(stem if number == 1 else f"{stem}_{number}") for number in count(1))
            blank = next(candidate for candidate in candidates if candidate not in self._blanks.values())
            self._blanks[option, key] = blank
            self.cautions.append(f"{blank} stands for {meaning}")
        return self._blanks[option, key]


def _noun(option: str) -> str:
    return option.removesuffix("s").replace("_", " ")


def _is_private_path(option: str, value: object) -> bool:
    if not (declared()[option].takes_paths and isinstance(value, str)) or "{question}" in value:
        return False
    return is_absolute(value) or bool(paths_in(value))


def _source(span: Span | str) -> str:
    if isinstance(span, str) or not span._operands:
        return f"al.span({str(span)!r})"
    first, *second = map(_source, span._operands)
    if span._operation not in ("|", "-", "&", "first", "last", "after"):
        raise AnchorLensError(f"The run's settings have a span with the unknown operation {span._operation!r}.")
    return f"({first} {span._operation} {second[0]})" if second else f"{first}.{span._operation}()"
