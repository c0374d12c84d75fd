"""The settings with which every step of a run is measured (`Study`), and one step's measurements (`Snapshot`)."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from anchor_lens.data.grading import GRADERS, Grader
from anchor_lens.data.language import language_notes
from anchor_lens.data.prompts import Prompt, as_record, passage_notes, resolve_prompt
from anchor_lens.data.questions import Question, Questions, questions_hash
from anchor_lens.data.verdicts import grader_for
from anchor_lens.errors import AnchorLensError
from anchor_lens.fingerprints import content_hash, fingerprint, may_change_unseen
from anchor_lens.hooks.hook import describe_value
from anchor_lens.probes.probe import ProbeSettings
from anchor_lens.results.settings import GivenRefusal, MeasureSettings, Refusal, resolve_refusal
from anchor_lens.rules import RULES
from anchor_lens.written import publishing

SAMPLES = 8
UNGRADABLE_REPLIES = "could not be graded, mostly for being cut off before their answer, and are left out"
Tables = tuple[pd.DataFrame, pd.DataFrame, list[str]]
"""A run's steps, examples and notes."""


@dataclass(frozen=True, kw_only=True)
class Study:
    """The settings that all of a run's steps share."""

    questions: Questions
    prompt: Prompt
    grader: Grader
    refusal_prompt: Refusal
    layer: int | None
    samples: int
    temperature: float
    seed: int
    probing: ProbeSettings

    def __post_init__(self) -> None:
        if not self.questions:
            raise AnchorLensError("There are no questions to measure retention on.")
        n_without_gold = sum(not question.gold for question in self.questions)
        if n_without_gold:
            raise AnchorLensError(
                f"{n_without_gold} of the questions have no gold answer, so what is retained cannot be graded."
            )
        if len({question.id for question in self.questions}) < len(self.questions):
            raise AnchorLensError("Two questions share an id, so they could not be followed over the steps.")
        if self.samples < 2 or not 0 < self.temperature < float("inf"):
            raise AnchorLensError("Replay needs at least 2 samples, at a temperature above 0.")
        # Both properties are cached now, because a grader may change its own state once it starts to grade.
        _ = self._grader_identity
        _ = self.has_reusable_grades

    @cached_property
    def _grader_identity(self) -> str:
        """The grader's name and a hash: of the name for a built-in grader, and of the code for the user's own."""
        name = describe_value(self.grader)
        digest = content_hash([name]) if self.grader in GRADERS.values() else fingerprint(self.grader)
        return f"{name}@{digest}"

    @cached_property
    def has_reusable_grades(self) -> bool:
        """Whether stored steps may be reused. They may not if the grader can change while its hash stays the same."""
        return not may_change_unseen(self.grader)

    def notes(self) -> list[str]:
        """Return the notes on the questions that a reader of the result should see."""
        return [
            *self.questions._all_notes(),
            *language_notes(self.questions),
            *passage_notes(self.prompt, self.questions),
        ]

    def record(self, metric: str) -> dict[str, Any]:
        """Return the settings that bear on this metric, as they are saved. A stored step's key hashes them."""
        settings_by_metric: dict[str, dict[str, Any]] = {
            "knowledge": {
                "layer": self.layer,
                "refusal_prompt": as_record(MeasureSettings(refusal_prompt=self.refusal_prompt))["refusal_prompt"],
            },
            "replay": {"samples": self.samples, "temperature": self.temperature},
        }
        return {
            "dataset": self.questions.name,
            "questions": len(self.questions),
            "fingerprint": questions_hash(self.questions),
            "prompt": as_record(self.prompt),
            "grader": self._grader_identity,
            "seed": self.seed,
            "rules": dict(RULES),
            **settings_by_metric[metric],
        }


@dataclass(frozen=True)
class Snapshot:
    """One checkpoint's measurements, a row per question."""

    rows: pd.DataFrame
    weights: str | None
    """A digest of the model's weights, or None if they were offloaded."""
    dtype: str
    notes: list[str]

    def save(self, folder: Path) -> None:
        with publishing(folder) as draft:
            self.rows.to_parquet(draft / "rows.parquet", index=False)
            about = {"weights": self.weights, "dtype": self.dtype, "notes": self.notes}
            (draft / "about.json").write_text(json.dumps(about))

    @classmethod
    def load(cls, folder: Path) -> "Snapshot":
        rows = pd.read_parquet(folder / "rows.parquet")
        about = json.loads((folder / "about.json").read_text())
        return cls(rows, **about)


def make_study(
    questions: Iterable[Question],
    prompt: Prompt | str | None,
    grader: Grader | str | None,
    refusal_prompt: GivenRefusal,
    layer: int | None,
    samples: int,
    temperature: float,
    seed: int,
    probe: Any = "logistic",
    balance: bool | None = None,
) -> Study:
    """Check the arguments that `measure` and the callback share, and resolve the names of prompts and graders."""
    rows = tuple(questions)
    if not all(isinstance(row, Question) for row in rows):
        raise AnchorLensError("Expected a list of questions; al.load_questions makes them.")
    if any(question.prediction is not None or question.correct is not None for question in rows):
        raise AnchorLensError("These questions come with answers or verdicts, but each checkpoint must give its own.")
    return Study(
        questions=questions if isinstance(questions, Questions) else Questions(rows),
        prompt=resolve_prompt(prompt),
        grader=grader_for(rows, grader),
        refusal_prompt=resolve_refusal(refusal_prompt),
        layer=layer,
        samples=samples,
        temperature=temperature,
        seed=seed,
        probing=ProbeSettings(probe=probe, balance=balance),
    )
