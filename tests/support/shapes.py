"""A pytest plugin that checks jaxtyping's shapes, and all other annotations, while the package runs.

jaxtyping's own plugin checks every call, and compiles a checker whenever an inner function is defined, which can take
longer than the test itself. Here each test checks the first few calls of each function.
"""

from collections import defaultdict
from dataclasses import is_dataclass
from functools import cache, wraps

import jaxtyping

CHECKED_CALLS = 5


class Checks:
    """How many more calls of one function this test checks. An inner function shares it with its other copies."""

    left = CHECKED_CALLS

    def _fingerprinted(self):
        """The counts are no part of what a wrapped function computes."""


checks_of, jaxtyped = defaultdict(Checks), jaxtyping.jaxtyped


def checked_at_first(function, typechecker):
    checks = checks_of[function.__code__]
    checked = cache(lambda: jaxtyped(function, typechecker=typechecker))

    @wraps(function)
    def call(*arguments, **options):
        __tracebackhide__ = True
        if checks.left <= 0:
            return function(*arguments, **options)
        checks.left -= 1
        return checked()(*arguments, **options)

    return call


def _set_checks(count):
    Checks.left = count  # for functions that are defined later
    for checks in checks_of.values():
        checks.left = count


def sparingly_jaxtyped(*context, typechecker=None):
    def decorate(target):
        if not isinstance(target, type):
            return checked_at_first(target, typechecker)
        if is_dataclass(target) and "__init__" in vars(target):
            target.__init__ = checked_at_first(target.__init__, typechecker)
        return target

    return jaxtyped(*context) if context else decorate


def pytest_runtest_setup():
    _set_checks(CHECKED_CALLS)


jaxtyping.jaxtyped = sparingly_jaxtyped  # the name that the import hook puts above each function and class
jaxtyping.install_import_hook("anchor_lens", "beartype.beartype")


def stop_checking():
    """For the rest of a test that passes wrong types on purpose, to see what a user would be told."""
    _set_checks(0)
