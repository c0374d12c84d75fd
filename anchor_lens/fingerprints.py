"""Digests that decide whether a stored result may be used again.

`examine` gives the fingerprint of any function or object:

1. It takes the value apart into its ingredients, and those into theirs, until only numbers and bytes are left. The
   ingredients of a user's function are its bytecode, defaults, globals and closure. Installed code is not taken apart:
   it counts by its name and its package's version.
2. Each item's digest is the hash of its ingredients' digests.
3. It then checks all the items for a way to read what the digest does not cover, such as a file or the clock.
"""

import copyreg
import dis
import hashlib
import inspect
import json
import os
import re
import site
import sys
import sysconfig
import uuid
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

# Code whose file name starts with none of `_INSTALLED` and `_OURS` is a user's.
_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), "<frozen")
_OURS = str(Path(__file__).parent) + os.sep
_PLAIN = (type(None), bool, int, float, complex, bytes, range)

# Code that uses one of these names may read files, the environment or another program's output.
_READING_NAMES = re.compile(
    r"open|load|(read|load)_\w+|loadtxt|genfromtxt|from_?file|memmap|safe_open|from_pretrained|environ|getenv|input"
    r"|listdir|r?glob|iterdir|scandir|walk|exists|is_?file|stat|getmtime|getsize|system|popen|exec|__import__"
)
_WRITING_MODES = ("a", "ab", "w", "wb")
_MODULES_THAT_LOOK_OUTSIDE = {
    *("_io", "io", "fileinput", "linecache", "mmap", "shutil", "configparser", "zipfile", "tarfile", "gzip", "bz2"),
    *("lzma", "sqlite3", "_sqlite3", "dbm", "shelve", "socket", "_socket", "urllib", "http", "xmlrpc", "subprocess"),
    *("ctypes", "importlib", "runpy", "sys", "time", "datetime"),
}
_PACKAGES_THAT_ONLY_COMPUTE = (sys.stdlib_module_names - _MODULES_THAT_LOOK_OUTSIDE) | {
    *("anchor_lens", "torch", "numpy", "scipy", "pandas", "sklearn", "einops", "jaxtyping", "rapidfuzz"),
    *("beartype", "transformers", "transformer_lens", "tokenizers"),
}


def content_hash(*parts: object) -> str:
    """Return a short digest of JSON-like values that is the same in every process."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def file_hash(path: str | os.PathLike[str]) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(value: object) -> str:
    """Return a digest of what a function or an object would compute, wherever in memory it lies.

    It covers a user's code and, in turn, all that the code refers to: other functions, the user's own modules,
    arrays, a network's weights, and the contents of files that it names. Installed code counts by name and version.
    An object with a `_fingerprinted()` method counts by what that method returns.
    """
    return examine(value)[0]


def may_change_unseen(value: object) -> bool:
    """Return whether a function or an object might compute something else though its fingerprint is the same.

    That is so if its code reads files, the environment, the clock or the network when it is called, or relies on a
    package that we do not know to be free of those. A stored result of such code is never used again.
    """
    return examine(value)[1]


def examine(value: object) -> tuple[str, bool]:
    """Return both `fingerprint` and `may_change_unseen` of a value, from one walk over its code and weights."""
    # Each item and its digest, by the item's id. Holding the item keeps its id from being reused.
    seen: dict[int, tuple[object, str]] = {}

    def visit(item: Any) -> str:
        if type(item) in _PLAIN:
            return repr(item)
        if id(item) not in seen:
            seen[id(item)] = item, "itself"  # an ingredient that refers back to the item gets this as its digest
            seen[id(item)] = item, content_hash([visit(part) for part in _ingredients(item)])
        _, item_digest = seen[id(item)]
        return item_digest

    try:
        digest = content_hash(visit(value))
    except RecursionError:  # too deeply nested to compare, so it gets a random digest that matches nothing
        return uuid.uuid4().hex[:16], True
    return digest, any(_looks_outside(item) for item, _ in seen.values())


def _ingredients(value: Any) -> Iterator[object]:
    """Yield the smaller values that determine this one. Text is given as bytes, which are not taken apart again."""
    torch = sys.modules.get("torch")  # if nobody has imported torch, the value is none of its objects
    if isinstance(value, str | os.PathLike):
        yield str(value).encode(errors="surrogatepass")
        with suppress(OSError, ValueError):  # not every text can be a path
            path = Path(value).expanduser()
            yield file_hash(path).encode() if path.is_file() else False
    elif isinstance(value, CodeType):
        yield from (value.co_code, value.co_consts, " ".join(value.co_names).encode())
    elif isinstance(value, FunctionType | ModuleType | type):
        yield from _ingredients_of_definition(value)
    elif hasattr(type(value), "_fingerprinted"):
        yield value._fingerprinted()
    elif torch and isinstance(value, torch.Tensor):
        flat = torch.empty(0) if value.is_meta else value.detach().to_dense().cpu().contiguous().view(-1)
        yield from (str(value.dtype).encode(), tuple(value.shape))
        # Only the digest is given on, since `examine` holds all that it has seen and this may be a copy.
        yield hashlib.sha256(flat.view(torch.uint8).numpy()).digest()
    elif torch and isinstance(value, torch.nn.Module):
        yield type(value)
        for registry in ("_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks"):
            yield list(vars(value)[registry].values())
        # The other attributes that every module has are torch's bookkeeping.
        bookkeeping = vars(torch.nn.Identity())
        yield {name: attribute for name, attribute in vars(value).items() if name not in bookkeeping}
    elif isinstance(value, np.ndarray) and value.dtype != object:
        yield from (str(value.dtype).encode(), value.shape, hashlib.sha256(value.tobytes()).digest())
    elif hasattr(type(value), "backend_tokenizer"):  # the rest of a tokenizer's state changes with use
        yield from (content_hash(value.get_vocab()).encode(), value.chat_template)
    elif isinstance(value, set | frozenset):  # a set's order differs between processes
        yield from (digest.encode() for digest in sorted(map(fingerprint, value)))
    elif type(value) is dict:
        yield from value.items()
    elif type(value) in (list, tuple):
        yield from value
    elif isinstance(value, Iterator):
        return  # reading an iterator would use it up
    elif inspect.ismethod(value):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, property):
        yield value.fget
    else:
        yield from (type(value), getattr(value, "__wrapped__", None), _state(value))


def _state(value: Any) -> object:
    """Return what `copy` would rebuild an object from, or its attributes if it cannot be copied, as a lock cannot."""
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        state = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:  # an object may refuse to be copied in any way
        return getattr(value, "__dict__", None)
    if isinstance(state, str):  # the name of a global
        return state
    # The items of an object that is like a list or a dict come as an iterator.
    return [list(part) if isinstance(part, Iterator) else part for part in state]


def _ingredients_of_definition(value: Any) -> Iterator[object]:
    """Yield the ingredients of a function, a class or a module."""
    module = value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)
    file = value.__code__.co_filename if isinstance(value, FunctionType) else _file_of(module)
    if file.startswith((*_INSTALLED, _OURS)):
        if isinstance(value, FunctionType) and "__wrapped__" in vars(value):
            # An installed decorator's wrapper counts as the function inside it, which may be a user's.
            yield vars(value)["__wrapped__"]
            return
        package = sys.modules.get(_package_name(module))
        # Our own code has the versions of its rules instead, so that a release does not outdate every stored result.
        version = None if file.startswith(_OURS) else getattr(package, "__version__", None)
        name = getattr(value, "__qualname__", value.__name__)
        yield f"{name} {version}".encode()
    elif isinstance(value, FunctionType):
        yield from (value.__code__, value.__defaults__, value.__kwdefaults__, *_globals_used(value))
    else:
        yield getattr(value, "__bases__", None)
        yield {name: member for name, member in vars(value).items() if _is_defined_by_user(name, member)}

    if isinstance(value, FunctionType) and value.__closure__:
        for cell in value.__closure__:
            with suppress(ValueError):  # a variable that is not yet set
                yield cell.cell_contents


def _is_defined_by_user(name: str, member: object) -> bool:
    """Tell a class's or module's members from those that Python adds, such as `__file__`. `__call__` is a user's."""
    if name == "_abc_impl":
        return False
    return not name.startswith("__") or inspect.isfunction(member)


def _package_name(module: object) -> str:
    return str(getattr(module, "__name__", "")).partition(".")[0]


def _file_of(module: ModuleType | None) -> str:
    """Return the file of a module's code. A script or notebook counts as a user's, a built-in module as installed."""
    if module is None or module.__name__ == "__main__":
        return ""
    return getattr(module, "__file__", None) or _INSTALLED[0]


def _globals_used(function: FunctionType) -> Iterator[object]:
    """Yield the globals that a function reads, and digests of the user's modules that it imports when called."""
    codes = [function.__code__]
    for code in codes:
        # The loop goes on into the code of inner functions and comprehensions.
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        for instruction in dis.get_instructions(code):
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                yield function.__globals__.get(instruction.argval)
            elif instruction.opname == "IMPORT_NAME":
                with suppress(ImportError, ValueError, AttributeError, OSError):  # there may be no such module
                    file = find_spec(instruction.argval).origin  # type: ignore[union-attr]
                    if not file:
                        yield file
                    elif file.startswith((*_INSTALLED, _OURS)):
                        yield False
                    else:
                        yield file_hash(file).encode()


def _looks_outside(item: object) -> bool:
    """Return whether one ingredient of a fingerprint can bring in something that the fingerprint does not cover."""
    if isinstance(item, CodeType):  # only a user's functions are taken apart into code
        return _code_looks_outside(item)
    if not isinstance(item, FunctionType | BuiltinFunctionType | ModuleType | type):
        return False
    module = item if isinstance(item, ModuleType) else sys.modules.get(item.__module__ or "builtins")
    file = item.__code__.co_filename if isinstance(item, FunctionType) else _file_of(module)
    if file.startswith(_OURS) or not file.startswith(_INSTALLED):
        return False
    return _package_name(module) not in _PACKAGES_THAT_ONLY_COMPUTE or bool(_READING_NAMES.fullmatch(item.__name__))


def _code_looks_outside(code: CodeType) -> bool:
    """Return whether a user's bytecode imports a package that may read from outside, or names a way to read."""
    instructions = list(dis.get_instructions(code))
    imported = {each.argval.partition(".")[0] for each in instructions if each.opname == "IMPORT_NAME"}
    if not imported <= _PACKAGES_THAT_ONLY_COMPUTE:
        return True

    names = [each.argval for each in instructions if each.opcode in dis.hasname]
    reading_names = [name for name in names if _READING_NAMES.fullmatch(name)]
    if not reading_names:
        return False
    # Opening a file to write to it, as for a log, brings nothing in. Each `open` must have a mode such as "a".
    modes = [each for each in instructions if each.opname == "LOAD_CONST" and each.argval in _WRITING_MODES]
    only_writes = set(reading_names) == {"open"} and len(reading_names) <= len(modes) and "write" in code.co_names
    return not only_writes


def is_ours(function: object) -> bool:
    """Whether we wrote this function. One that a user defined through `exec` may have no module at all."""
    return (getattr(function, "__module__", None) or "").startswith("anchor_lens.")
