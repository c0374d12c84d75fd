"""`Detector`: the combined detector, fitted on a whole dataset, for new questions."""

import json
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from anchor_lens.analyses.detecting.cases import Cases
from anchor_lens.analyses.detecting.storage import (
    ARRAYS,
    DESCRIPTION,
    DETECTORS_FOLDER,
    Origin,
    read_detector,
    write_detector,
)
from anchor_lens.analyses.measuring import Shard, answer_and_measure, measure_all, refuse_another_model
from anchor_lens.analyses.split import objection
from anchor_lens.data.answers import Answer, Answers
from anchor_lens.data.encoding import Encoder
from anchor_lens.data.grades import Grade
from anchor_lens.data.grading import is_refusal
from anchor_lens.data.locating import Extractors
from anchor_lens.data.prompts import Prompt
from anchor_lens.data.questions import Question, Questions
from anchor_lens.data.readers import load_questions
from anchor_lens.data.readers.encoding import decode
from anchor_lens.data.readers.files import FILE_SUFFIXES
from anchor_lens.display import track
from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.model.answering import refuse_another_prompt
from anchor_lens.model.lens import Lens
from anchor_lens.model.shards import shard_questions
from anchor_lens.probes.combined import Combined, PlainProbe
from anchor_lens.results.tables import A_ANCHORED, Q_ANCHORED
from anchor_lens.store import CHECKSUMS, publishing


@dataclass(frozen=True, repr=False, eq=False)
class Detector:
    """It comes from `al.analyses.detection`, or from `Detector.load`."""

    _origin: Origin
    _probe: PlainProbe
    _combined: Combined

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Detector":
        """Read a detector's folder, or that of a run which holds one detector."""
        found = detector_folders(Path(folder).expanduser())
        if len(found) > 1:
            raise AnchorLensError(f"{folder} holds several detectors; choose from {', '.join(map(str, found))}.")
        return cls(*read_detector(found[0]))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write safetensors and JSON to a new folder, or over a detector."""
        folder = Path(folder).expanduser().resolve()
        ours = {DESCRIPTION, ARRAYS, CHECKSUMS}
        if folder.is_file() or {path.name for path in folder.glob("*")} - ours:
            raise AnchorLensError(f"{folder} holds other files than a detector's; choose another folder.")
        with publishing(folder) as draft:
            self._write(draft)

    def _write(self, folder: Path) -> None:
        write_detector(self._origin, self._probe, self._combined, folder)

    @property
    def model(self) -> str:
        return self._origin.model

    @property
    def dataset(self) -> str:
        return self._origin.dataset

    @property
    def prompt(self) -> Prompt:
        return self._origin.prompt

    @property
    def layer(self) -> int:
        """Where the pathway is decided."""
        return self._origin.layers[self._probe.index]

    def __repr__(self) -> str:
        return (
            f"<Detector for {self.model}, fitted on {len(self._combined.validation_labels)} answers on {self.dataset}>"
        )

    def threshold(self, error_rate: float) -> float:
        """The probability from which answers were wrong at most this often in validation. Infinity if none is."""
        if not 0 < error_rate < 1:
            raise AnchorLensError(f"An error rate is a share between 0 and 1, not {error_rate}.")
        logit = self._combined.threshold(error_rate)
        return logit if np.isinf(logit) else float(expit(logit))

    def score(
        self,
        lens: Lens,
        questions: str | Question | Answer | Path | Iterable[object],
        *,
        error_rate: float | None = None,
        extractors: Extractors | None = None,
    ) -> pd.DataFrame:
        """Answer with the detector's own prompt, and say how far to trust each answer. Gold answers play no part.

        `questions` is a text, a list of texts, questions or answers, a table, or a file's `Path`.
        Each row has `id`, `question`, `answer`, `probability`, `pathway` and, where there is no probability, the
        `reason`. With an `error_rate` it also has `abstain`. An answer that was already given is scored as it is.
        """
        origin, extractors = self._origin, extractors or Extractors()
        floor = None if error_rate is None else self.threshold(error_rate)
        given = _listed(questions)
        if extractors._names() != origin.extractors:
            raise AnchorLensError(f"This detector found its spans with {json.dumps(origin.extractors)}; pass the same.")
        refuse_another_model(lens, origin.examples, origin.reference, origin.settings, origin.layers, origin.model)
        encoder = Encoder(lens.tokenizer, origin.prompt, extractors)
        refuse_another_prompt(encoder, [*origin.examples, *(item for item in given if isinstance(item, Answer))])

        asked = [_as_question(item) for item in given]
        rows: list[dict[str, object]] = [{"id": question.id, "question": question.text} for question in asked]
        for shard in self._measure(lens, encoder, given):
            for row, found in self._judge(shard).items():
                rows[int(row)] |= found
        table = pd.DataFrame(rows, columns=["id", "question", "answer", "probability", "pathway", "reason"])
        table = table.astype({"probability": float, "answer": "string", "pathway": "string", "reason": "string"})
        self._caution(asked, floor)
        return table if floor is None else table.assign(abstain=~(table["probability"] >= floor))

    def _measure(self, lens: Lens, encoder: Encoder, given: list[str | Question | Answer]) -> Iterator[Shard]:
        """Each question's id becomes its row. Grading insists on a gold answer, though ours looks at none."""
        settings, questions, answers = self._origin.settings, [], []
        for row, item in enumerate(given):
            question = replace(_as_question(item), id=str(row), gold=("",))
            if isinstance(item, Answer):
                answers.append(replace(item, question=question))
            else:
                questions.append(question)
        yield from measure_all(lens, Answers(tuple(answers)).regrade(_without_gold), settings, controls=False)
        for shard in track(shard_questions(questions, encoder.prompt), "Scoring", "shard"):
            yield answer_and_measure(lens, encoder, shard, settings, _without_gold, controls=False)

    def _judge(self, shard: Shard) -> Mapping[str, dict[str, object]]:
        settings = self._origin.settings
        found: dict[str, dict[str, object]] = {id_: {"reason": why} for id_, why in shard.answers.excluded.items()}
        found |= {a.question.id: {"answer": a.text, "reason": objection(a, settings)} for a in shard.answers}
        if (cases := Cases([shard], self._origin.layers, settings)).answers:
            logits, q_anchored = self._combined.logits(cases.evidence), self._probe.q_anchored(cases.evidence)
            for answer, logit, flips in zip(cases.answers, logits, q_anchored, strict=True):
                found[answer.question.id] |= {
                    "probability": expit(logit),
                    "pathway": Q_ANCHORED if flips else A_ANCHORED,
                }
        return found

    def _caution(self, questions: list[Question], floor: float | None) -> None:
        notes = []
        if self._origin.had_subjects and (bare := sum(not (q.subject or q.exact_question) for q in questions)):
            notes.append(
                f"The detector was fitted on questions that name their subject. {bare} of these name none, "
                "so other words may be cut and their probabilities may be less well calibrated."
            )
        if floor is not None and np.isinf(floor):
            notes.append("No threshold reached that error rate in validation, so every answer is an abstention.")
        for note in notes:
            warnings.warn(note, AnchorLensWarning, stacklevel=3)


def detector_folders(folder: Path) -> list[Path]:
    found = [folder] if (folder / DESCRIPTION).exists() else sorted((folder / DETECTORS_FOLDER).glob("[!.]*"))
    if not found:
        raise AnchorLensError(f"{folder} holds no detector; `anchor-lens run --experiments detection` makes one.")
    return found


def _listed(source: Any) -> list[str | Question | Answer]:
    if isinstance(source, str) and Path(source).suffix.lower() in FILE_SUFFIXES and " " not in Path(source).name:
        raise AnchorLensError(f"{source!r} would be asked as a question; to read a file, pass a Path.")
    if isinstance(source, str | Question | Answer):
        return [source]
    if isinstance(source, Path | pd.DataFrame | Mapping):
        return list(questions_to_score(source))
    items = list(source)
    return list(questions_to_score(items)) if items and isinstance(items[0], Mapping) else items


def questions_to_score(source: object, columns: Mapping[str, str] | None = None) -> Questions:
    """Any table of questions, with or without gold answers, or a .txt file with one on each line."""
    if isinstance(source, str | Path) and Path(source).suffix.lower() == ".txt" and not columns:
        text, _ = decode(Path(source).expanduser().read_bytes(), str(source))
        source = [{"id": number, "question": line} for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    return load_questions(source, columns={**(columns or {}), "gold": ""})


def _as_question(item: object) -> Question:
    if isinstance(item, Answer):
        return item.question
    question = Question(item) if isinstance(item, str) else item
    if not isinstance(question, Question) or not question.text.strip():
        raise AnchorLensError(f"Expected a question, but got {item!r}.")
    return question


def _without_gold(prediction: str, gold: object, question: str) -> Grade:
    """Any real answer passes for wrong, which keeps it usable. No detector reads a grade."""
    return Grade.EMPTY if not prediction.strip() else Grade.ABSTAINED if is_refusal(prediction) else Grade.INCORRECT
