"""Functions and hooks from a file that the user names."""

import importlib.abc
import importlib.util
import linecache
import sys
import tokenize
import traceback
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from anchor_lens.errors import AnchorLensError
from anchor_lens.fingerprints import content_hash, fingerprint
from anchor_lens.hooks.hook import Hook, HookFactory


@dataclass(frozen=True)
class UserCode:
    """`FILE.py` or `FILE.py:name`. It carries the text, so that a worker needs no shared disk."""

    path: str
    source: str
    name: str | None

    @classmethod
    def read(cls, reference: str) -> "UserCode":
        path, _, name = reference.rpartition(":")
        path, name = (path, name) if path.endswith(".py") else (reference, "")
        try:
            with tokenize.open(path) as file:
                return cls(path, file.read(), name or None)
        except (OSError, SyntaxError, UnicodeDecodeError):
            raise AnchorLensError(f"There is no readable Python file at {path}.") from None

    def identity(self) -> str:
        return f"{Path(self.path).name}:{self.name or '*'}@{content_hash(self.source, _data(self.path, self.source))}"

    def function(self) -> Any:
        found = getattr(_load(self.path, self.source), self.name or "", None)
        if found is None or not (callable(found) or isinstance(found, Hook)):
            raise AnchorLensError(f"{self.path} has no function {self.name!r}; name one as {self.path}:function.")
        return found

    def hooks(self) -> list[Hook]:
        """The named hook, or else the file's configured hooks and each other one that it defines."""
        module = _load(self.path, self.source)
        values = [self.function()] if self.name else [v for k, v in vars(module).items() if not k.startswith("_")]
        configured = [value for value in values if isinstance(value, Hook)]
        defined = [
            value()
            for value in values
            if isinstance(value, HookFactory)
            and (self.name or value.function.__module__ == module.__name__)
            and all(hook.function is not value.function for hook in configured)
        ]
        if not configured + defined:
            raise AnchorLensError(f"{self.path} defines no hook; decorate a function with @al.hook(...).")
        return configured + defined


class _TextLoader(importlib.abc.SourceLoader):
    def __init__(self, path: str, source: str) -> None:
        self._path, self._source = path, source

    def get_filename(self, fullname: str | None = None) -> str:
        return self._path

    def get_data(self, path: str) -> bytes:
        return self._source.encode()


@cache
def _data(path: str, source: str) -> str:
    """Taken once, so that what the file's functions later store does not change its identity."""
    return fingerprint({k: v for k, v in vars(_load(path, source)).items() if not k.startswith("__")})


@cache
def _load(path: str, source: str) -> ModuleType:
    # A name of its own, so that a file called hooks.py shadows nothing.
    name = f"_anchor_lens_user_{content_hash(path, source)}"
    loader = _TextLoader(path, source)
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    try:
        loader.exec_module(module)
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        line = getattr(error, "lineno", None) or (lines[-1] if lines else "?")
        raise AnchorLensError(f"{path} fails at line {line}: {type(error).__name__}: {error}") from error
    return module
