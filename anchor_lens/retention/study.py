"""What is measured at each step, and the form in which it is kept."""

import inspect
import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from anchor_lens.data.answers import resolve_grader
from anchor_lens.data.grades import Grader
from anchor_lens.data.prompts import Prompt, resolve_prompt
from anchor_lens.data.questions import Question, Questions, content_hash
from anchor_lens.errors import AnchorLensError
from anchor_lens.hooks.describing import describe_data, describe_value, source_hash
from anchor_lens.runs.job import fingerprint
from anchor_lens.store import publishing

SAMPLES = 8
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
    notes: list[str]

    def save(self, folder: Path) -> None:
        with publishing(folder) as draft:
            self.rows.to_parquet(draft / "rows.parquet", index=False)
            (draft / "about.json").write_text(json.dumps({"weights": self.weights, "notes": self.notes}))

    @classmethod
    def load(cls, folder: Path) -> "Snapshot":
        return cls(pd.read_parquet(folder / "rows.parquet"), **json.loads((folder / "about.json").read_text()))


def _identity(grader: Callable[..., object]) -> str:
    """Changes with the grader's code, its module's code and data, and whatever it closes over."""
    module, around = inspect.getmodule(grader), ""
    with suppress(OSError, TypeError):
        around = inspect.getsource(module) if module else ""
    enclosed = [describe_value(cell.cell_contents) for cell in getattr(grader, "__closure__", None) or ()]
    data = describe_data(vars(module)) if module and module.__name__ != "__main__" else []
    return f"{describe_value(grader)}@{content_hash(source_hash(grader), around, enclosed, data)}"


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
