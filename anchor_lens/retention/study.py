"""What is measured at each step, and the form in which it is kept."""

import inspect
import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from anchor_lens.data.answers import resolve_grader
from anchor_lens.data.grades import Grader
from anchor_lens.data.prompts import Prompt, resolve_prompt
from anchor_lens.data.questions import Question, Questions, content_hash, fingerprint
from anchor_lens.errors import AnchorLensError
from anchor_lens.hooks.describing import describe_value, source_hash
from anchor_lens.store import publishing

SAMPLES = 8
CUT_OFF = "were cut off at the token limit (--max-new-tokens), and count as not right"
Tables = tuple[pd.DataFrame, pd.DataFrame, list[str]]
"""A run's steps, examples and notes."""


@dataclass(frozen=True, kw_only=True)
class Study:
    """The settings that all of a run's steps share."""

    questions: Questions
    prompt: Prompt
    grader: Grader
    refusal_prompt: Prompt | None
    layer: int | None
    samples: int
    temperature: float
    seed: int

    def __post_init__(self) -> None:
        if not self.questions:
            raise AnchorLensError("There are no questions to measure retention on.")
        if any(question.prediction is not None for question in self.questions):
            raise AnchorLensError("These questions come with answers, but each checkpoint must give its own.")
        if len({question.id for question in self.questions}) < len(self.questions):
            raise AnchorLensError("Two questions share an id, so they could not be followed over the steps.")
        if self.samples < 2 or not 0 < self.temperature < float("inf"):
            raise AnchorLensError("Replay needs at least 2 samples, at a temperature above 0.")

    def record(self, metric: str) -> dict[str, Any]:
        own: dict[str, dict[str, Any]] = {
            "knowledge": {"layer": self.layer, "refusal_prompt": self.refusal_prompt and asdict(self.refusal_prompt)},
            "replay": {"samples": self.samples, "temperature": self.temperature},
        }
        return {
            "dataset": self.questions.name,
            "questions": len(self.questions),
            "fingerprint": fingerprint(self.questions),
            "prompt": asdict(self.prompt),
            "grader": _identity(self.grader),
            "seed": self.seed,
            **own[metric],
        }


@dataclass(frozen=True)
class Snapshot:
    """One checkpoint's measurements, a row per question."""

    rows: pd.DataFrame
    weights: str | None
    dtype: str
    notes: list[str]

    def save(self, folder: Path) -> None:
        with publishing(folder) as draft:
            self.rows.to_parquet(draft / "rows.parquet", index=False)
            about = {"weights": self.weights, "dtype": self.dtype, "notes": self.notes}
            (draft / "about.json").write_text(json.dumps(about))

    @classmethod
    def load(cls, folder: Path) -> "Snapshot":
        return cls(pd.read_parquet(folder / "rows.parquet"), **json.loads((folder / "about.json").read_text()))


def _identity(grader: Callable[..., object]) -> str:
    return f"{describe_value(grader)}@{content_hash(_ingredients(grader, set()))}"


def _ingredients(value: Any, seen: set[int]) -> list[str]:
    """A function's code, and in turn all that it refers to. The version of anchor-lens stands for our own."""
    if isinstance(value, partial):
        return [describe_value(value), *_ingredients(value.func, seen)]
    if not inspect.isfunction(value) or id(value) in seen or value.__module__.startswith("anchor_lens."):
        return [repr(value) if inspect.ismethod(value) else describe_value(value)]
    seen.add(id(value))
    codes, names = [value.__code__], set[str]()
    for code in codes:
        names.update(code.co_names)
        codes += [constant for constant in code.co_consts if inspect.iscode(constant)]
    used = [value.__globals__[name] for name in sorted(names & value.__globals__.keys())]
    used += [value.__defaults__, value.__kwdefaults__, *(cell.cell_contents for cell in value.__closure__ or ())]
    return [source_hash(value), *(text for part in used for text in _ingredients(part, seen))]


def make_study(
    questions: Iterable[Question],
    prompt: Prompt | str,
    grader: Grader | str,
    refusal_prompt: Prompt | str | None,
    layer: int | None,
    samples: int,
    temperature: float,
    seed: int,
) -> Study:
    rows = tuple(questions)
    if not all(isinstance(row, Question) for row in rows):
        raise AnchorLensError("Expected a list of questions; al.load_questions makes them.")
    return Study(
        questions=questions if isinstance(questions, Questions) else Questions(rows),
        prompt=resolve_prompt(prompt),
        grader=resolve_grader(grader),
        refusal_prompt=None if refusal_prompt is None else resolve_prompt(refusal_prompt),
        layer=layer,
        samples=samples,
        temperature=temperature,
        seed=seed,
    )
