"""How an answer was made. Each answer carries this record, so that no analysis has to ask for it again."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

from anchor_lens.data.grading import GRADERS, Grader
from anchor_lens.data.prompts import Prompt, as_record
from anchor_lens.display import name_of
from anchor_lens.rules import RULES, RULES_OF_ANSWERS, Rules, as_methods


@dataclass(frozen=True)
class Methods:
    """An answer's prompt, the names of its extractors and its grader, and the versions of their rules.

    A part is None in an answer whose file does not record it.
    """

    rules: Rules
    prompt: Prompt | None = None
    extractors: Mapping[str, str] | None = None
    grader: str | None = None
    sampling: Mapping[str, float] | None = None
    """The `temperature` and the `seed`, unless the answer is greedy."""

    @classmethod
    def under(
        cls, rules: Rules, prompt: Prompt | None = None, extractors: Mapping[str, str] | None = None
    ) -> "Methods":
        """Make the record of an answer that is not graded yet. Only the rules that shape answers are kept."""
        return cls({name: rules[name] for name in RULES_OF_ANSWERS}, prompt, extractors)

    def graded_by(self, grader: Grader) -> "Methods":
        """Return a copy that names this grader and the current version of the grading rules."""
        return replace(self, grader=grader_name(grader), rules={**self.rules, "grades": RULES["grades"]})

    def described(self) -> dict[str, object]:
        """Return each part that is known, under the name that a reader is shown."""
        parts = {
            "prompt": self.prompt,
            **{f"{role}_extractor": name for role, name in (self.extractors or {}).items()},
            "grader": self.grader,
            **(self.sampling or {}),
        }
        return {name: part for name, part in parts.items() if part is not None} | as_methods(self.rules)

    def to_json(self) -> str:
        prompt = as_record(self.prompt) if self.prompt else None
        parts = {name: part for name, part in vars(self).items() if part or name != "sampling"}
        return json.dumps(parts | {"prompt": prompt})


@cache
def methods_from_json(stored: str) -> Methods:
    parts = json.loads(stored)
    if parts["prompt"]:
        parts["prompt"] = Prompt(**parts["prompt"])
    return Methods(**parts)


def grader_name(grader: Grader) -> str:
    built_in = (name for name, function in GRADERS.items() if function is grader)
    return next(built_in, name_of(grader))
