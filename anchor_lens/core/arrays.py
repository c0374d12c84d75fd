"""Activations that are read a layer at a time, from memory, from a run's folder or from a temporary one."""

import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np
from numpy import ndarray
from safetensors import safe_open

from anchor_lens.store import write_arrays


@runtime_checkable
class Indexable(Protocol):
    """An array whose first axis is the layer."""

    def __getitem__(self, index: int, /) -> ndarray: ...
    def __len__(self) -> int: ...


def whole(array: Indexable) -> ndarray:
    return array if isinstance(array, ndarray) else np.stack([array[index] for index in range(len(array))])


@dataclass(frozen=True)
class ChosenLayers:
    array: Indexable
    indices: Sequence[int]

    def __getitem__(self, index: int, /) -> ndarray:
        return self.array[self.indices[index]]

    def __len__(self) -> int:
        return len(self.indices)


@dataclass(frozen=True)
class StoredArray:
    """Opens its file for each layer, so that no more than that layer stays mapped."""

    path: Path
    name: str
    owner: object = None
    """What keeps a temporary file from being deleted."""

    def __getitem__(self, index: int, /) -> ndarray:
        with safe_open(self.path, "numpy") as file:
            return np.array(file.get_slice(self.name)[index])

    def __len__(self) -> int:
        with safe_open(self.path, "numpy") as file:
            return int(file.get_slice(self.name).get_shape()[0])


class Spill:
    """A temporary folder for arrays. It is removed when the last of them is no longer used."""

    def __init__(self) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="anchor-lens-"))
        self._n_files = 0
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)

    def moved_to_disk(self, arrays: Mapping[str, Indexable]) -> dict[str, Indexable]:
        self._n_files += 1
        path = self._folder / f"{self._n_files}.safetensors"
        write_arrays({name: whole(array) for name, array in arrays.items()}, path)
        return {name: StoredArray(path, name, self) for name in arrays}
