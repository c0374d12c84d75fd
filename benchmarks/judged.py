"""EVOUNA's judged answers (Wang et al. 2023), split by question into two halves."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Judged:
    """One system's answer, and whether people judged it correct."""

    source: str
    model: str
    question: str
    gold: list[str]
    prediction: str
    human_correct: bool

    @property
    def held_out(self) -> bool:
        """Rules may be tuned on the other half only."""
        return hashlib.sha256(self.question.encode()).digest()[0] % 2 == 1


def read_rows(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def read_judged(folder: Path) -> list[Judged]:
    return [Judged(**row) for row in read_rows(folder / "judged_answers.jsonl")]


def halves(answers: Sequence[Judged]) -> Iterator[tuple[str, list[int]]]:
    """Each half's name and row numbers, then the whole's."""
    yield "development", [row for row, answer in enumerate(answers) if not answer.held_out]
    yield "held-out", [row for row, answer in enumerate(answers) if answer.held_out]
    yield "whole", list(range(len(answers)))
