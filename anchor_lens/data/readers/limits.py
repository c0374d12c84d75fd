"""Limits far above any real question set, so that a broken file is refused before it fills the memory."""

from collections.abc import Mapping

from anchor_lens.errors import AnchorLensError

MAX_ROW_CHARACTERS = 10_000_000
MAX_NESTING = 50
MAX_ROWS = 5_000_000
MAX_FILE_BYTES = 2 * 1024**3
MAX_EXPANSION = 200
# Small files can compress extremely well and do no harm.
HARMLESS_BYTES = 32 * 1024**2


def too_long(where: str) -> AnchorLensError:
    return AnchorLensError(f"The row at {where} is over the limit of {MAX_ROW_CHARACTERS:,} characters.")


def too_deep(where: str) -> AnchorLensError:
    return AnchorLensError(f"The data at {where} is nested beyond the limit of {MAX_NESTING} levels.")


def check_row(cells: object, where: str) -> None:
    size = 0
    pending = [(cells, 1)]
    while pending:
        value, depth = pending.pop()
        size += len(value) + 1 if isinstance(value, str | bytes) else 1
        if size > MAX_ROW_CHARACTERS:
            raise too_long(where)
        if not isinstance(value, str) and isinstance(value, list | tuple | Mapping):
            if depth > MAX_NESTING:
                raise too_deep(where)
            pending += [(item, depth + 1) for item in (value.values() if isinstance(value, Mapping) else value)]


def check_row_count(count: int, origin: str) -> None:
    if count > MAX_ROWS:
        raise AnchorLensError(f"{origin} is over the limit of {MAX_ROWS:,} rows; pass a part of it.")


def check_file_size(unpacked: int, packed: int, origin: str) -> None:
    if unpacked > MAX_FILE_BYTES:
        raise AnchorLensError(f"{origin} is over the limit of {MAX_FILE_BYTES >> 30} GiB; pass a part of it.")
    if unpacked > max(HARMLESS_BYTES, MAX_EXPANSION * packed):
        raise AnchorLensError(f"{origin} unpacks to more than the limit of {MAX_EXPANSION} times its size.")
