"""Results as they stand in figures, tables and reports: with short names in place of this machine's paths."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import pandas as pd

from anchor_lens.paths import Shortener
from anchor_lens.results import retention, tables
from anchor_lens.results.retention import Retention
from anchor_lens.results.tables import Results

Part = TypeVar("Part", bound=Results | Retention)

# A whole cell of these columns may be a path, even one with spaces in it.
_NAME_COLUMNS = ("model", "run")
# These tables hold questions and replies, in which what looks like a path is the user's text and must stay. Only the
# columns named here are shortened.
_LABELS_AMONG_TEXT = {
    "answers": ("model", "dataset", "excluded"),
    "replies": ("model", "dataset"),
    "examples": ("run",),
}
# These settings hold a prompt's text, which is not searched for paths.
_TEXT_SETTINGS = ("template", "stop")


def shareable(parts: Sequence[Part]) -> list[Part]:
    """Return the results with short names for paths. They are shortened together, so no two paths get one name."""
    texts: list[str] = []
    names: list[str] = []
    for part in parts:
        for name, table in _tables(part).items():
            for column, labels in _labels(name, table).items():
                texts += labels
                if column in _NAME_COLUMNS:
                    names += labels
        if isinstance(part, Retention):
            texts += _texts_in(part.settings)
    shorten = Shortener(texts, names)
    if not shorten:  # there are no paths
        return list(parts)
    return [_shortened(part, shorten) for part in parts]


def shareable_settings(settings: Mapping[str, Any], names: Sequence[str] = ()) -> dict[str, Any]:
    """Return nested settings with short names for the paths in their keys and values. `names` are the models'."""
    return dict(_with_short_names(settings, Shortener(_texts_in(settings), names)))


def _tables(part: Results | Retention) -> dict[str, pd.DataFrame]:
    names = retention.TABLES if isinstance(part, Retention) else tables.TABLES
    return {name: getattr(part, name) for name in names}


def _labels(table_name: str, table: pd.DataFrame) -> dict[str, list[str]]:
    """Return the distinct texts of each column in which paths are to be shortened."""
    text_columns = table.select_dtypes(exclude=["number", "bool"]).columns.difference(["id", "reply_id", "text"])
    labels = {}
    for column in _LABELS_AMONG_TEXT.get(table_name, text_columns):
        if column in table:
            labels[column] = [label for label in table[column].dropna().unique() if isinstance(label, str)]
    return labels


def _shortened(part: Part, shorten: Shortener) -> Part:
    changes: dict[str, Any] = {}
    for name, table in _tables(part).items():
        new_columns = {}
        for column, labels in _labels(name, table).items():
            replacements = {label: shorten(label) for label in labels if shorten(label) != label}
            if replacements:
                new_columns[column] = table[column].replace(replacements)
        changes[name] = table.assign(**new_columns)
    if isinstance(part, Retention):
        changes["settings"] = _with_short_names(part.settings, shorten)
    return replace(part, **changes)


def _texts_in(value: object) -> Iterator[str]:
    """Yield the keys and values of nested settings that may hold a path."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _texts_in(key)
            if key not in _TEXT_SETTINGS:
                yield from _texts_in(inner)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _texts_in(inner)


def _with_short_names(value: Any, shorten: Shortener) -> Any:
    if isinstance(value, str):
        return shorten(value)
    if isinstance(value, Mapping):
        return {_with_short_names(key, shorten): _with_short_names(inner, shorten) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_with_short_names(inner, shorten) for inner in value]
    return value
