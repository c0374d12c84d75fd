"""The version of every rule that shapes a stored number.

Results of different versions never share a curve, and old rules are not kept. tests/test_rules.py ties each version to
the rule's output, so a change of that output fails there until its version is raised here.
"""

from collections.abc import Mapping

Rules = Mapping[str, int]

RULES: Rules = {
    "exact_question": 2,
    "exact_answer": 3,
    "tokens": 3,
    "grades": 3,
    "activations": 4,
    "statistics": 4,
    "experiments": 4,
    "detection": 3,
    "retention": 4,
    "segments": 1,
    "token_detection": 1,
    "passages": 1,
}
"""`tokens` is how prompts and replies become ids and spans. `activations` covers all that a shard holds: the cuts,
their random controls, and the refusals under the pooled prompts."""

_FIRST_RULES = [name for name in RULES if name not in ("segments", "token_detection", "passages")]
RULES_OF_RELEASE: Mapping[str, Rules] = {
    "0.1.0": dict.fromkeys(_FIRST_RULES, 1),
    "0.2.0": dict.fromkeys(_FIRST_RULES, 2),
}
"""For the releases whose files do not record their rules."""

RULES_OF_ANSWERS = ("exact_question", "exact_answer", "tokens", "grades")


def as_methods(rules: Rules) -> dict[str, object]:
    """The rules under the names that a reader is shown."""
    return {f"rule for {name}": version for name, version in rules.items()}


def differing(first: Mapping[str, object], second: Mapping[str, object]) -> str:
    """In words, the settings and rules that both sides record and that are not the same. Empty if there are none."""
    names = [name for name, value in second.items() if first.get(name, value) != value]
    settings = [name for name in names if not name.startswith("rule for ")]
    rules = [name.removeprefix("rule for ") for name in names if name not in settings]
    parts = []
    if settings:
        parts.append(", ".join(settings))
    if rules:
        parts.append(f"rules for {', '.join(rules)}")
    return ", and in its ".join(parts).replace("_", " ")
