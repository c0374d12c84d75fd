"""Rows of objects in memory: a Dataset, a DataFrame, dicts or questions."""

import itertools
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from anchor_lens.data.questions import Question, Questions
from anchor_lens.data.readers.limits import MAX_ROWS, check_row_count
from anchor_lens.data.readers.rows import Row, Table
from anchor_lens.errors import AnchorLensError


def read_objects(source: Any, origin: str) -> Table:
    rows = []
    records = _records(source, origin)
    check_row_count(len(records), origin)
    for index, record in enumerate(records):
        where = f"index {index} of {origin}"
        if isinstance(record, Question):
            record = {"question" if name == "text" else name: value for name, value in vars(record).items()}
        if not isinstance(record, Mapping):
            raise AnchorLensError(f"At {where}, a dict or a Question is needed, not {type(record).__name__}.")
        rows.append(Row(where, record))
    return Table(rows, dropped=source.dropped) if isinstance(source, Questions) else Table(rows)


def _records(source: Any, origin: str) -> list[Any]:
    if _is_a(source, "pandas", "DataFrame"):
        check_row_count(len(source), origin)
        if source.columns.has_duplicates:
            repeated = source.columns[source.columns.duplicated()][0]
            raise AnchorLensError(f"{origin} has more than one column named {repeated!r}.")
        named_index = [name for name in source.index.names if name and name not in source.columns]
        return list((source.reset_index(named_index) if named_index else source).to_dict("records"))
    if _is_a(source, "datasets", "DatasetDict") or _is_a(source, "datasets", "IterableDatasetDict"):
        raise AnchorLensError(f"{origin} holds the splits {', '.join(source)}; pass one of them.")
    if _is_a(source, "datasets", "Dataset"):
        check_row_count(len(source), origin)
        return list(source.with_format(None))
    if isinstance(source, Mapping) and all(isinstance(column, list | tuple) for column in source.values()):
        return rows_of_columns(source, origin)
    if isinstance(source, Mapping | bytes) or not isinstance(source, Iterable):
        raise AnchorLensError(
            "Questions come from a name, a path, a Dataset, a DataFrame or a list of dicts, "
            f"not from a single {type(source).__name__}."
        )
    return list(itertools.islice(source, MAX_ROWS + 1))  # a stream may have no end


def _is_a(source: object, library: str, kind: str) -> bool:
    """Whoever holds such an object has imported its library, so there is no need to import it here."""
    return library in sys.modules and isinstance(source, getattr(sys.modules[library], kind))


def rows_of_columns(columns: Mapping[Any, Sequence[Any]], origin: str) -> list[dict[Any, Any]]:
    check_row_count(max(map(len, columns.values()), default=0), origin)
    if len({len(column) for column in columns.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(column)}" for name, column in columns.items())
        raise AnchorLensError(f"The columns of {origin} differ in length: {lengths}.")
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
