"""What all stored folders share: their locks, their format versions, and files that appear whole or not at all."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from safetensors.numpy import save

from anchor_lens.errors import AnchorLensError

_LOCK = ".lock"


class NewerFormat(AnchorLensError):
    """The file is whole, but a later version wrote it."""


@contextmanager
def locked(folder: Path, *markers: str) -> Iterator[None]:
    """Lock a folder against other processes, and make it if it is new. A new folder that stays empty is removed.

    The folder must be new or empty, or hold one of the files `markers`, which show that it is ours.
    """
    is_new = not folder.exists()
    if not is_new and not any((folder / name).exists() for name in markers):
        is_occupied = folder.is_file() or any(folder.glob("[!.]*"))  # hidden files do not count
        if is_occupied:
            raise AnchorLensError(f"{folder} is not empty and holds no {markers[0]}; choose another folder.")
    lock = FileLock(folder / _LOCK, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise AnchorLensError(
            f"Another process is writing to {folder}; wait for it, or choose another folder."
        ) from None
    except OSError as error:
        raise AnchorLensError(f"Nothing can be written to {folder}: {error.strerror}.") from None
    try:
        yield
    finally:
        with suppress(OSError):
            (folder / _LOCK).unlink(missing_ok=True)
            if is_new:
                folder.rmdir()  # this fails unless the folder is empty
        lock.release()


def read_versioned(path: Path, newest: int, kind: str) -> dict[str, Any]:
    """Read the JSON file that describes a stored folder, and refuse a `format_version` above `newest`.

    `kind` is what messages call the folder, such as "run".
    """
    if not path.is_file():
        raise AnchorLensError(f"{path.parent} is not a {kind} folder: it has no {path.name}.")
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        is_newer = content["format_version"] > newest
    except (ValueError, KeyError, TypeError):
        raise not_ours(path) from None
    if is_newer:
        stored = content["format_version"]
        raise NewerFormat(f"{path.parent} has format version {stored}; upgrade anchor-lens to open it.")
    return content


def not_ours(path: Path) -> AnchorLensError:
    return AnchorLensError(f"{path} is damaged, or was not written by anchor-lens.")


def replace_file(path: Path, content: bytes) -> None:
    """Write beside the old file and then swap, so that a failure leaves the old one whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_arrays(arrays: Mapping[str, np.ndarray], path: Path) -> None:
    # Python writes the bytes, so that a full disk is an ordinary OSError.
    path.write_bytes(save({name: np.ascontiguousarray(array) for name, array in arrays.items()}))
