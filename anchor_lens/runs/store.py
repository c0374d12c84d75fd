"""Folders that appear whole or not at all, and that can tell when they were damaged."""

import hashlib
import json
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from anchor_lens.errors import AnchorLensWarning

_CHECKSUMS = "checksums.json"


@contextmanager
def publishing(folder: Path) -> Iterator[Path]:
    """Yield a draft folder, which takes `folder`'s place if the block succeeds."""
    draft, outdated = (folder.with_name(f".{folder.name}.{state}") for state in ("draft", "outdated"))
    for leftover in (draft, outdated):
        shutil.rmtree(leftover, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        yield draft
        checksums = {path.name: _checksum(path) for path in sorted(draft.iterdir())}
        (draft / _CHECKSUMS).write_text(json.dumps(checksums, indent=1))
        if folder.exists():
            folder.rename(outdated)
        draft.rename(folder)
    finally:
        for leftover in (draft, outdated):
            shutil.rmtree(leftover, ignore_errors=True)


def damage(folder: Path) -> str | None:
    """The name of a file that is missing or not as it was written."""
    try:
        for name, checksum in json.loads((folder / _CHECKSUMS).read_text()).items():
            if not (folder / name).is_file() or _checksum(folder / name) != checksum:
                return str(name)
    except (OSError, ValueError, AttributeError):
        return _CHECKSUMS
    return None


def is_done(folder: Path) -> bool:
    if not folder.exists():
        return False
    if broken := damage(folder):
        warnings.warn(f"{folder / broken} is damaged, so it is computed again.", AnchorLensWarning, stacklevel=2)
    return not broken


def replace_file(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}.draft")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
