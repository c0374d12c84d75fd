"""What a run is given to compute with: built-ins by name, a user's functions, or those in a file that is named."""

import importlib.util
import sys
import traceback
from dataclasses import dataclass
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from anchor_lens.data.extraction import key_phrase, question_keywords
from anchor_lens.data.grading import GRADERS
from anchor_lens.data.splitting import ITEMS, SENTENCES
from anchor_lens.display import name_of
from anchor_lens.errors import AnchorLensError
from anchor_lens.fingerprints import examine
from anchor_lens.hooks.hook import Hook, HookFactory
from anchor_lens.model.source import find_model

Role = Literal["grader", "answer extractor", "question extractor", "splitter"]

_BUILT_IN: dict[str, dict[str, Any]] = {
    "grader": dict(GRADERS),
    "answer extractor": {"rule": key_phrase},
    "question extractor": {"rule": question_keywords},
    "splitter": {ITEMS: ITEMS, SENTENCES: SENTENCES},
}
_MODEL_PREFIXES = {"grader": "judge", "answer extractor": "qa"}


@dataclass(frozen=True)
class Choice:
    """A grader, an extractor or a splitter of replies, with what the run records of it."""

    identity: str
    function: Any = None
    """None for one that is a model, which loads only when it is needed."""
    is_reusable: bool = True
    """False for code that may compute something else next time, though its identity is the same."""

    def load(self) -> Any:
        return _load_model(self.identity) if self.function is None else self.function


class UserFiles:
    """Reads `FILE.py` or `FILE.py:name`. A file is run once for each `UserFiles`, and so anew for each job."""

    def __init__(self) -> None:
        self._module = cache(_run_file)

    def choice(self, role: Role, given: Any) -> Choice:
        """Choose by a function, a built-in's name, `judge:MODEL`, `qa`, `qa:MODEL` or `FILE.py:function`."""
        for name, function in _BUILT_IN[role].items():
            if given is function or (isinstance(given, str) and given == name):
                return Choice(name, function)
        if callable(given):
            digest, may_change = examine(given)
            return Choice(f"{name_of(given)}@{digest}", given, not may_change)
        given = str(given)
        prefix, _, model = given.partition(":")
        if (role, given) == ("answer extractor", "qa"):
            return Choice(given)
        if prefix == _MODEL_PREFIXES.get(role) and model:
            source = find_model(model, decoder=role == "grader")
            return Choice(f"{given}@{source.fingerprint()}")
        if ".py" in given:
            function = self.named(given)
            (path, name) = _split(given)
            if not callable(function):
                raise AnchorLensError(f"{name} in {path} is not a function.")
            return self.choice(role, function)
        forms = [*_BUILT_IN[role], *([f"{_MODEL_PREFIXES[role]}:MODEL"] if role in _MODEL_PREFIXES else [])]
        raise AnchorLensError(f"Unknown {role} {given!r}; choose from {', '.join(forms)} or FILE.py:function.")

    def named(self, reference: str) -> Any:
        path, name = _split(reference)
        thing = getattr(self._module(path), name, None)
        if thing is None:
            raise AnchorLensError(f"{path} has no function {name!r}; name one as {path}:function.")
        return thing

    def contents(self, reference: str) -> list[Any]:
        """Return the named object, or else all that the file defines or configures, without what it only imports."""
        path, name = _split(reference)
        module = self._module(path)
        public = [value for key, value in vars(module).items() if not key.startswith("_")]
        defined = [v for v in public if isinstance(v, Hook) or getattr(v, "__module__", None) == module.__name__]
        return [self.named(reference)] if name else defined

    def hooks(self, reference: str) -> list[Hook]:
        """Return the hooks that a file configures, and with default arguments each other hook that it defines."""
        configured = [value for value in self.contents(reference) if isinstance(value, Hook)]
        factories = [value for value in self.contents(reference) if isinstance(value, HookFactory)]
        defined = [
            factory() for factory in factories if all(hook.function is not factory.function for hook in configured)
        ]
        if not configured + defined:
            raise AnchorLensError(f"{_split(reference)[0]} defines no hook; decorate a function with @al.hook(...).")
        return configured + defined


def _split(reference: str) -> tuple[Path, str]:
    path, _, name = reference.rpartition(":")
    return (Path(path).expanduser(), name) if path.endswith(".py") else (Path(reference).expanduser(), "")


class _UncachedLoader(SourceFileLoader):
    def path_stats(self, path: str) -> Any:
        raise OSError  # cached bytecode would miss an edit made within the same second


def _run_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise AnchorLensError(f"There is no readable Python file at {path}.")
    name = "_anchor_lens_user_code"  # so that a file called hooks.py shadows nothing
    loader = _UncachedLoader(name, str(path))
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    try:
        loader.exec_module(module)
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        line = getattr(error, "lineno", None) or (lines[-1] if lines else "?")
        raise AnchorLensError(f"{path} fails at line {line}: {type(error).__name__}: {error}") from error
    finally:
        del sys.modules[name]  # what cannot be imported is sent to Ray's workers whole, with the data that it loaded
    return module


@cache
def _load_model(identity: str) -> Any:
    from anchor_lens.model.judge import ModelJudge
    from anchor_lens.model.qa_extractor import QAExtractor

    kind, _, model = (identity.rpartition("@")[0] or identity).partition(":")
    if kind == "judge":
        return ModelJudge(model)
    return QAExtractor(model) if model else QAExtractor()
