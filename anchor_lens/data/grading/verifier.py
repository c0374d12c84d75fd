"""Decide whether two formulas are equal, by running math-verify in a worker process.

math-verify's time limit is a signal: it fails outside the main thread, and waits for a huge power to be worked out.
A process can always be ended. This file is also the worker's program, so it imports nothing of the package.

1. `Verifier.same` looks for a remembered verdict, and otherwise asks the worker within the answer's time limit.
2. `_ask` starts the worker if none is running, and sends it the two formulas and the time limit as a line of JSON.
3. The worker, in `_serve`, prints "True" or "False". If the time runs out it exits, and there is no verdict.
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
from time import monotonic
from typing import Any

_SECONDS = 10.0
_LONGEST_FORMULA = 1000
_MOST_VERDICTS = 4096
_lock = threading.Lock()
# Keyed by the id of the process that started the worker, since a forked process must not share its parent's.
_workers: dict[int, "subprocess.Popen[str]"] = {}
_verdicts: dict[tuple[str, str], bool] = {}


class Verifier:
    """Compares the formulas of one answer, under one time limit for all of them.

    Args:
        is_shared: Whether there are several gold answers. Each then gets half of the time that is left, so that one
            which never ends leaves time for the next.
    """

    def __init__(self, is_shared: bool = False) -> None:
        self.gave_up = False
        """Whether some pair was too long, or was not worked out in time."""
        self._share = 0.5 if is_shared else 1.0
        self._seconds_left = _SECONDS

    def same(self, gold: str, given: str) -> bool:
        """Whether two pieces of LaTeX are known to mean the same. False if one is unreadable, or on giving up."""
        with _lock:
            verdict = _verdicts.get((gold, given))
            if verdict is None and self._seconds_left > 0 and max(len(gold), len(given)) <= _LONGEST_FORMULA:
                verdict = self._compare(gold, given)
            if verdict is None:
                self.gave_up = True
                return False
            if len(_verdicts) >= _MOST_VERDICTS:
                _verdicts.clear()
            _verdicts[gold, given] = verdict
            return verdict

    def _compare(self, gold: str, given: str) -> bool | None:
        if self._seconds_left == _SECONDS:
            # Start the worker before the clock. Loading SymPy is charged only to an answer that ended the last worker.
            _worker()
        start = monotonic()
        verdict = _ask(gold, given, self._seconds_left * self._share)
        self._seconds_left -= monotonic() - start
        return verdict


def _ask(gold: str, given: str, seconds: float) -> bool | None:
    """Return the worker's verdict, or None if the worker ended without giving one."""
    verdict = ""
    try:
        worker = _worker()
        print(json.dumps([gold, given, max(seconds, 0.001)]), file=worker.stdin, flush=True)
        verdict = _read(worker)
    finally:
        if not verdict:  # After an interrupt, a late verdict would be taken for the next one.
            _stop()
    return verdict == "True" if verdict else None


def _read(worker: "subprocess.Popen[str]") -> str:
    return worker.stdout.readline().strip() if worker.stdout else ""


def _worker() -> "subprocess.Popen[str]":
    """Return this process's worker. If none is running, start one and wait until it has loaded math-verify."""
    worker = _workers.get(os.getpid())
    if worker is not None and worker.poll() is None:
        return worker
    _stop()
    worker = subprocess.Popen(
        [sys.executable, "-P", __file__],  # -P keeps this folder's modules from hiding installed ones.
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )
    _workers[os.getpid()] = worker
    is_ready = False
    try:
        is_ready = _read(worker) == "ready"
    finally:
        if not is_ready:  # After an interrupt, a late "ready" would be taken for a verdict.
            _stop()
    if not is_ready:
        raise ImportError("Formulas are graded by math-verify, which did not load; run `pip install math-verify`.")
    return worker


@atexit.register
def _stop() -> None:
    worker = _workers.pop(os.getpid(), None)
    if worker:
        with suppress(BrokenPipeError), worker:
            worker.kill()


def _differ(one: Any, other: Any) -> bool:
    """Whether two expressions differ at all or, if one has a decimal, within their first three digits."""
    import sympy

    are_plain = all(isinstance(side, sympy.Expr) and not side.is_Matrix for side in (one, other))
    if not are_plain or (one - other).has(sympy.UnevaluatedExpr):  # The parser's mark of a percentage.
        return False
    one = one.doit()
    other = other.doit()
    if not (one.has(sympy.Float) or other.has(sympy.Float)):
        return (one - other).equals(0) is False
    relative_error = abs(sympy.simplify(one / other) - 1).evalf()
    return not (one - other).is_zero and not (relative_error.is_comparable and relative_error < 0.005)


def _serve() -> None:
    """Run the worker: read one request from each line of standard input, and print its verdict."""
    import sympy
    from math_verify import LatexExtractionConfig, grader, parse, verify
    from sympy.parsing import sympy_parser

    def read_atom(text: str, *_: Any, **__: Any) -> Any:
        if text.isidentifier():
            return sympy.Symbol(text)
        return sympy.Float(text) if re.search("[.eE]", text) else sympy.Rational(Fraction(text))

    is_near = grader.sympy_numeric_eq

    def is_equal(one: Any, other: Any, *precision: Any, **options: Any) -> bool:
        return bool(is_near(one, other, *precision, **options)) and not _differ(one, other)

    # math-verify rounds to a fixed number of decimal places, at which all tiny values are equal.
    grader.sympy_numeric_eq = is_equal
    # SymPy reads every string with eval, and the LaTeX parser hands it its numerals as strings. math-verify's reader
    # of plain expressions would hand it more, and is not used.
    sympy_parser.parse_expr = read_atom
    logging.disable()
    print("ready", flush=True)
    for line in sys.stdin:
        gold_latex, given_latex, seconds = json.loads(line)
        faulthandler.dump_traceback_later(seconds, exit=True)  # Needs no interpreter lock, so nothing can delay it.
        gold = parse(f"$${gold_latex}$$", [LatexExtractionConfig()], parsing_timeout=0)
        given = parse(f"$${given_latex}$$", [LatexExtractionConfig()], parsing_timeout=0)
        verdict = verify(gold, given, timeout_seconds=0)
        faulthandler.cancel_dump_traceback_later()
        print(verdict, flush=True)


if __name__ == "__main__":
    _serve()
