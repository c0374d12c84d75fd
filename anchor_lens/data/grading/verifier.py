"""Whether two formulas are equal, by math-verify in a process of its own.

math-verify's time limit is a signal: it fails outside the main thread, and waits for a huge power to be worked out.
A process can always be ended. This file is also that process's program, so it imports nothing of the package.
"""

import atexit
import faulthandler
import json
import logging
import os
import re
import subprocess
import sys
import threading
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache
from typing import Any

_SECONDS = 10.0
_LONGEST = 1000
_lock = threading.Lock()
_workers: dict[int, "subprocess.Popen[str]"] = {}  # By owner, since a forked process must not share its parent's.


@lru_cache(maxsize=4096)
def same_formula(gold: str, given: str) -> bool:
    """Whether two pieces of LaTeX mean the same. False too if one is unreadable, or takes too long to work out."""
    if max(len(gold), len(given)) > _LONGEST:
        return False
    with _lock:
        verdict = ""
        try:
            worker = _worker()
            print(json.dumps([gold, given, _SECONDS]), file=worker.stdin, flush=True)
            verdict = _read(worker)
        finally:
            if not verdict:  # After an interrupt, a late verdict would be taken for the next one.
                _stop()
    return verdict == "True"


def _read(worker: "subprocess.Popen[str]") -> str:
    return worker.stdout.readline().strip() if worker.stdout else ""


def _worker() -> "subprocess.Popen[str]":
    if os.getpid() not in _workers or _workers[os.getpid()].poll() is not None:
        _stop()
        worker = _workers[os.getpid()] = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        if _read(worker) != "ready":
            raise ImportError("Formulas are graded by math-verify, which did not load; run `pip install math-verify`.")
    return _workers[os.getpid()]


@atexit.register
def _stop() -> None:
    if worker := _workers.pop(os.getpid(), None):
        with suppress(BrokenPipeError), worker:
            worker.kill()


def _serve() -> None:
    import sympy
    from math_verify import LatexExtractionConfig, parse, verify
    from sympy.parsing import sympy_parser

    def read_atom(text: str, *_: Any, **__: Any) -> Any:
        if text.isidentifier():
            return sympy.Symbol(text)
        return sympy.Float(text) if re.search("[.eE]", text) else sympy.Rational(Fraction(text))

    # SymPy reads every string with eval, and the LaTeX parser hands it its numerals as strings. math-verify's reader
    # of plain expressions would hand it more, and is not used.
    sympy_parser.parse_expr = read_atom
    logging.disable()
    print("ready", flush=True)
    for line in sys.stdin:
        *formulas, seconds = json.loads(line)
        faulthandler.dump_traceback_later(seconds, exit=True)  # Needs no interpreter lock, so nothing can delay it.
        gold, given = (parse(f"$${text}$$", [LatexExtractionConfig()], parsing_timeout=0) for text in formulas)
        verdict = verify(gold, given, timeout_seconds=0)
        faulthandler.cancel_dump_traceback_later()
        print(verdict, flush=True)


if __name__ == "__main__":
    _serve()
