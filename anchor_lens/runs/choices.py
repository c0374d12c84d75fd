"""Graders and extractors as the command line names them."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from anchor_lens.data.extraction import key_phrase, question_keywords
from anchor_lens.data.grading import GRADERS
from anchor_lens.errors import AnchorLensError
from anchor_lens.model.source import find_model
from anchor_lens.runs.usercode import UserCode

Role = Literal["grader", "answer extractor", "question extractor"]

_BUILT_IN: dict[str, dict[str, Any]] = {
    "grader": dict(GRADERS),
    "answer extractor": {"rule": key_phrase},
    "question extractor": {"rule": question_keywords},
}
_MODEL_PREFIXES = {"grader": "judge", "answer extractor": "qa"}


@dataclass(frozen=True)
class Choice:
    """A built-in's name, `judge:MODEL`, `qa`, `qa:MODEL` or `FILE.py:function`. No model loads until `load`."""

    role: Role
    identity: str
    """What the run records. It changes when a user's file does."""
    code: UserCode | None = None

    @classmethod
    def parse(cls, role: Role, text: str) -> "Choice":
        prefix, _, model = text.partition(":")
        if text in _BUILT_IN[role] or (role, text) == ("answer extractor", "qa"):
            return cls(role, text)
        if prefix == _MODEL_PREFIXES.get(role) and model:
            return cls(role, f"{text}@{find_model(model, decoder=role == 'grader').fingerprint()}")
        if ".py" in text:
            code = UserCode.read(text)
            code.function()
            return cls(role, code.identity(), code)
        forms = [*_BUILT_IN[role], *([f"{_MODEL_PREFIXES[role]}:MODEL"] if role in _MODEL_PREFIXES else [])]
        raise AnchorLensError(f"Unknown {role} {text!r}; choose from {', '.join(forms)} or FILE.py:function.")

    def load(self) -> Any:
        if self.code:
            return self.code.function()
        return _BUILT_IN[self.role].get(self.identity) or _load_model(self.identity)


@cache
def _load_model(identity: str) -> Any:
    from anchor_lens.model.judge import ModelJudge
    from anchor_lens.model.qa_extractor import QAExtractor

    kind, _, model = (identity.rpartition("@")[0] or identity).partition(":")
    if kind == "judge":
        return ModelJudge(model)
    return QAExtractor(model) if model else QAExtractor()
