"""The record of what we wrote. Every writer goes through it, so that none deletes or overwrites a user's file.

A file is ours if its folder's record has its name and its present digest. There are two ways to write:

1. `publishing` is for files that belong together, such as a detector's. They appear all at once or not at all, and
   their record is `checksums.json`, by which a reader also detects damage.
2. `SharedFolder` is for files that stand alone, such as figures, in a folder that may be the user's. Its record is
   hidden, and says which writer each file came from.

Publishing survives a process that is killed at any point:

1. The caller writes its files to a hidden draft folder.
2. The draft gets its checksums, which mark it as finished. A draft without them is thrown away.
3. `recover` moves the draft's files into place, and the checksums last. Readers call it too, and so complete a move
   that was cut short.
"""

import hashlib
import json
import shutil
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import chain, count
from pathlib import Path
from typing import Any

from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.fingerprints import file_hash
from anchor_lens.store import replace_file

CHECKSUMS = "checksums.json"
SHARED_RECORD = ".written.json"
_DRAFT = ".anchor-lens-draft"


@contextmanager
def publishing(folder: Path) -> Iterator[Path]:
    """Yield a draft folder. If the block succeeds, its files replace those that we published in `folder` before.

    The draft counts as finished once it has its own checksums. From then on `recover` can complete the move, whenever
    the process is killed. `folder` itself is never renamed, so it may be the working directory.
    """
    recover(folder)
    draft = folder / _DRAFT
    shutil.rmtree(draft, ignore_errors=True)
    is_new = not folder.exists()
    draft.mkdir(parents=True)
    try:
        yield draft
        checksums = {path.name: file_hash(path) for path in sorted(draft.iterdir())}
        _refuse_to_overwrite(folder, checksums)
        replace_file(draft / CHECKSUMS, json.dumps(checksums, indent=1).encode())
    except BaseException:
        shutil.rmtree(draft, ignore_errors=True)
        if is_new:
            _remove_if_empty(folder)
        raise
    recover(folder)


def replacing(folder: Path, marker: str, kind: str) -> AbstractContextManager[Path]:
    """Publish to a folder that a user names. It must be new or empty, or have the file `marker` already."""
    folder = folder.expanduser()
    recover(folder)
    if folder.is_file() or (any(folder.glob("[!.]*")) and not (folder / marker).exists()):
        raise AnchorLensError(f"{folder} holds other files than {kind}; choose another folder.")
    return publishing(folder)


def recover(folder: Path) -> None:
    """Move the files of a finished draft into place, if there is one. Each step can be repeated."""
    draft = folder / _DRAFT
    new_digests = _checksums(draft)
    if new_digests is None:
        return
    old_digests = _checksums(folder) or {}
    with suppress(FileNotFoundError):  # another process is doing the same
        for name in old_digests.keys() - new_digests.keys():
            _remove_if_ours(folder / name, [old_digests[name]])
        for name, new_digest in new_digests.items():
            if not (draft / name).exists():  # an earlier attempt moved it
                continue
            target = folder / name
            if target.exists() and not _has_digest(target, [old_digests.get(name), new_digest]):
                _set_aside(target)
            (draft / name).replace(target)
        (draft / CHECKSUMS).replace(folder / CHECKSUMS)
    _remove_if_empty(draft)


def unpublish(folder: Path) -> None:
    """Remove the files that we published, and the folder if that leaves it empty."""
    recover(folder)
    checksums = _checksums(folder)
    if checksums is not None:
        for name, digest in checksums.items():
            _remove_if_ours(folder / name, [digest])
        (folder / CHECKSUMS).unlink()
    _remove_if_empty(folder)


def is_published(folder: Path) -> bool:
    """Return whether `publishing` ever finished in this folder. The files may have been damaged since."""
    recover(folder)
    return (folder / CHECKSUMS).exists()


def damage(folder: Path) -> str | None:
    """Return the name of a published file that is missing or changed, or None if all are whole."""
    recover(folder)
    checksums = _checksums(folder)
    if checksums is None:
        return CHECKSUMS
    for name, digest in checksums.items():
        if not _has_digest(folder / name, [digest]):
            return name
    return None


def is_done(folder: Path) -> bool:
    """Return whether the folder is published and whole. If it is damaged, warn that it will be computed again."""
    if not is_published(folder):
        return False
    broken = damage(folder)
    if broken:
        warnings.warn(f"{folder / broken} is damaged, so it is computed again.", AnchorLensWarning, stacklevel=2)
    return not broken


def published_names(folder: Path) -> list[str]:
    return list(_checksums(folder) or ())


def _checksums(folder: Path) -> dict[str, str] | None:
    return _read_record(folder / CHECKSUMS)


def _refuse_to_overwrite(folder: Path, new_digests: Mapping[str, str]) -> None:
    """Raise if a new file would replace a different file that we did not publish."""
    old_digests = _checksums(folder)
    if old_digests is None and (folder / CHECKSUMS).exists():
        # The record itself is damaged, so nobody can tell whose a file is. `recover` sets such files aside.
        return
    for name, digest in new_digests.items():
        path = folder / name
        was_published = name in (old_digests or ())
        if path.exists() and not was_published and not _has_digest(path, [digest]):
            raise AnchorLensError(f"{path} is in the way, and anchor-lens did not write it; move it away.")


def _set_aside(path: Path) -> None:
    """Keep a file of ours that has changed under a name like `a.changed-1.csv`. It may hold somebody's edits."""
    places = (path.with_name(f"{path.stem}.changed-{number}{path.suffix}") for number in count(1))
    kept = path.rename(next(place for place in places if not place.exists()))
    message = f"{path} was changed after it was written, and is kept as {kept.name}."
    warnings.warn(message, AnchorLensWarning, stacklevel=2)


class SharedFolder:
    """A folder, as one `writer` sees it. Any writer of ours may replace a file, but only its last writer removes it.

    The record has an entry for each file's name on disk:

    - `digests`: the contents with which the file counts as ours.
    - `writer`: who wrote it last, such as "report".
    - `stands_for`: the name that was asked for. It differs from the name on disk if a user's file was in the way.
    """

    def __init__(self, path: Path, writer: str) -> None:
        self._path = path
        self._writer = writer
        stored = _read_record(path / SHARED_RECORD) or {}
        self._record = {
            name: entry
            for name, entry in stored.items()
            if isinstance(entry, dict) and entry.keys() >= {"digests", "writer", "stands_for"}
        }

    def claim(self) -> None:
        """Mark the folder as one that we write to, so that a command that is cut short can be repeated."""
        self._save_record()

    def write(self, files: Mapping[str, bytes], named_by_user: Collection[str] = ()) -> dict[str, Path]:
        """Write files, and return where each went.

        If a user's file is in the way, it stays and ours goes beside it, unless its name is in `named_by_user`.
        """
        targets = {}
        for name, content in files.items():
            digest = hashlib.sha256(content).hexdigest()
            target = name if name in named_by_user else self._free_name(name, digest)
            # The record comes first and keeps the old digest too, so the file is ours whenever we are killed.
            digests = [digest]
            if self._is_ours(target):
                digests.append(file_hash(self._path / target))
            self._record[target] = {"digests": digests, "writer": self._writer, "stands_for": name}
            self._save_record()
            replace_file(self._path / target, content)
            targets[name] = self._path / target
        moved = {name: path.name for name, path in targets.items() if path.name != name}
        if moved:
            warnings.warn(
                f"In {self._path}, {', '.join(moved)} did not come from anchor-lens as it stands, and is left alone; "
                f"see {', '.join(moved.values())} instead.",
                AnchorLensWarning,
                stacklevel=4,
            )
        return targets

    def remove(self, names: Iterable[str]) -> None:
        """Remove those of these files that this writer wrote and nobody has changed since."""
        unwanted = set(names)
        for target, entry in list(self._record.items()):
            if entry["writer"] == self._writer and entry["stands_for"] in unwanted:
                _remove_if_ours(self._path / target, entry["digests"])
                del self._record[target]
                self._save_record()

    def remove_all_but(self, names: Collection[str]) -> None:
        self.remove({entry["stands_for"] for entry in self._record.values()} - set(names))

    def _is_ours(self, name: str) -> bool:
        return name in self._record and _has_digest(self._path / name, self._record[name]["digests"])

    def _free_name(self, name: str, digest: str) -> str:
        """Return the first name that we may write to, of `a.csv`, `a.anchor-lens.csv`, `a.anchor-lens-2.csv` and on."""
        stem, _, suffix = name.rpartition(".")
        numbered_marks = (f".anchor-lens-{number}" for number in count(2))
        for mark in chain(["", ".anchor-lens"], numbered_marks):
            path = self._path / f"{stem}{mark}.{suffix}"
            if not path.exists() or self._is_ours(path.name) or _has_digest(path, [digest]):
                break
        return path.name

    def _save_record(self) -> None:
        replace_file(self._path / SHARED_RECORD, json.dumps(self._record, indent=1, sort_keys=True).encode())


def _read_record(path: Path) -> dict[str, Any] | None:
    """Return a record's entries by file name, or None if it cannot be read.

    A name with a folder in it is dropped, so that a record cannot make us touch a file elsewhere.
    """
    try:
        return {name: entry for name, entry in json.loads(path.read_bytes()).items() if Path(name).name == name}
    except (OSError, ValueError, AttributeError):
        return None


def _has_digest(path: Path, digests: Collection[str | None]) -> bool:
    return path.is_file() and file_hash(path) in digests


def _remove_if_ours(path: Path, digests: Collection[str]) -> None:
    if _has_digest(path, digests):
        path.unlink()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
