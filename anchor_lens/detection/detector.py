"""`Detector`: the combined detector, fitted on a whole dataset, for new questions and on disk."""

import json
import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from anchor_lens.core.measuring import Asking, Measuring
from anchor_lens.core.scheduling import measure_each
from anchor_lens.core.shards import Measured, Shard, objection
from anchor_lens.data.answers import Answer, Answers
from anchor_lens.data.encoder import Encoder
from anchor_lens.data.extraction.extractors import Extractors
from anchor_lens.data.prompts import Prompt
from anchor_lens.data.questions import Question, Questions, in_distinct_rounds
from anchor_lens.data.readers import load_questions
from anchor_lens.data.readers.decoding import decode
from anchor_lens.data.readers.question_sources import FILE_SUFFIXES
from anchor_lens.data.spans import span
from anchor_lens.detection.combined import Combined, PlainProbe, evidence_of
from anchor_lens.detection.origin import (
    Origin,
    built_in_signature,
    read_detector,
    shareable_names,
    write_detector,
)
from anchor_lens.errors import AnchorLensError, AnchorLensWarning, argument
from anchor_lens.model.generation import refuse_another_prompt
from anchor_lens.model.lens import Lens
from anchor_lens.results.detector_copies import DESCRIPTION, DETECTORS_FOLDER
from anchor_lens.results.saving import DetectorToSave
from anchor_lens.results.tables import A_ANCHORED, Q_ANCHORED
from anchor_lens.rules import RULES
from anchor_lens.written import recover, replacing


@dataclass(frozen=True, repr=False, eq=False)
class Detector:
    """Says how likely a model's answer is to be right, without a gold answer.

    Take one from `al.analyses.detection(...).detectors`, or from `Detector.load`.
    """

    _origin: Origin
    _probe: PlainProbe
    _combined: Combined

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Detector":
        """Open a stored detector. No model is needed until it scores.

        Args:
            folder: What `save` wrote, or a run with the experiment `detection` on one model and dataset.

        Returns:
            The detector.
        """
        folders = detector_folders(Path(folder).expanduser())
        if len(folders) > 1:
            raise AnchorLensError(f"{folder} holds several detectors; choose from {', '.join(map(str, folders))}.")
        return cls(*read_detector(folders[0]))

    def save(self, folder: str | os.PathLike[str], lens: Lens | None = None) -> None:
        """Store the detector as safetensors and JSON. Its probes must be linear.

        The files hold none of the questions or answers that it was fitted on, and no path.

        Args:
            folder: A new folder, or one that holds a detector, which is replaced.
            lens: Its model. Only a detector of format 1 needs that, and by default loads it: the two training
                questions by which it knows its model are replaced with built-in ones.
        """
        with replacing(Path(folder), DESCRIPTION, "a detector's") as draft:
            self._without_training_text(lens)._write(draft)

    def _without_training_text(self, lens: Lens | None) -> "Detector":
        origin = self._origin
        if not origin.holds_training_text:
            return self
        try:
            lens = lens or Lens.load(origin.model, revision=origin.revision, dtype=origin.dtype)
        except AnchorLensError as error:
            raise AnchorLensError(
                f"This detector holds two training questions, and replacing them takes its model; "
                f"give that as {argument('lens')}. {error}"
            ) from None
        origin.signature.check(lens)
        signature = built_in_signature(lens, origin.model, origin.prompt, origin.settings.site, origin.layers)
        return replace(self, _origin=replace(origin, signature=signature))

    def _to_save(self) -> DetectorToSave:
        return DetectorToSave(self.model, self.dataset, lambda folder: self._without_training_text(None)._write(folder))

    def _write(self, folder: Path) -> None:
        write_detector(self._origin, self._probe, self._combined, folder)

    @property
    def model(self) -> str:
        """The name of the model that it was fitted on. Outside its run, a stored one has only a folder's last part."""
        return self._origin.model

    @property
    def dataset(self) -> str:
        """The name of the questions that it was fitted on."""
        return self._origin.dataset

    @property
    def prompt(self) -> Prompt:
        """The prompt with which it asks new questions."""
        return self._origin.prompt

    @property
    def layer(self) -> int:
        """The layer whose probe decides an answer's pathway."""
        return self._origin.layers[self._probe.index]

    def __repr__(self) -> str:
        return (
            f"<Detector for {self.model}, fitted on {len(self._combined.validation_labels)} answers on {self.dataset}>"
        )

    def threshold(self, error_rate: float) -> float:
        """Find the probability below which an answer should not be trusted.

        Args:
            error_rate: The share of accepted answers that may be wrong, between 0 and 1.

        Returns:
            The lowest probability that kept to that rate in validation, or infinity if none did.
        """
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
        columns: Mapping[str, str] | None = None,
    ) -> pd.DataFrame:
        """Answer with the detector's own prompt, and say how far to trust each answer. Gold answers play no part.

        Args:
            lens: The model that the detector was fitted on.
            questions: A text; a list of texts, questions or answers; a table; or a file's `Path`. An answer that
                was already given is scored as it is, and so is a question's `prediction`.
            error_rate: The share of accepted answers that may be wrong. It adds the column `abstain`.
            extractors: What finds the spans, if the detector was not fitted with the rules.
            columns: Where the fields are in a table or file. `{"prediction": "answer"}` scores the replies in a
                column `answer`, which is otherwise ignored, with a warning.

        Returns:
            A row for each question: `id`, `question`, `answer`, `probability`, `pathway`, the `reason` where there is
            no probability, and `reply`, which says whether the answer was `generated` here or `supplied`.
        """
        origin = self._origin
        extractors = extractors or Extractors()
        floor = None if error_rate is None else self.threshold(error_rate)
        given = _listed(questions, columns)
        if shareable_names(extractors._names()) != shareable_names(origin.extractors):
            raise AnchorLensError(f"This detector found its spans with {json.dumps(origin.extractors)}; pass the same.")
        origin.signature.check(lens)
        encoder = Encoder(lens.tokenizer, origin.prompt, extractors)
        refuse_another_prompt(
            encoder, [*origin.signature.examples, *(item for item in given if isinstance(item, Answer))]
        )

        asked = [_as_question(item) for item in given]
        rows: list[dict[str, object]] = [
            {"id": item.id if isinstance(item, Answer) else question.id, "question": question.text}
            for item, question in zip(given, asked, strict=True)
        ]
        for row_of in in_distinct_rounds(asked):
            for id_, verdict in self._verdicts(lens, encoder, [given[row] for row in row_of.values()]).items():
                rows[row_of[id_]] |= verdict
        table = pd.DataFrame(rows, columns=["id", "question", "answer", "probability", "pathway", "reason"])
        table = table.astype({"probability": float, "answer": "string", "pathway": "string", "reason": "string"})
        is_supplied = [isinstance(item, Answer) or _as_question(item).prediction is not None for item in given]
        table["reply"] = pd.Series(
            ["supplied" if supplied else "generated" for supplied in is_supplied], dtype="string"
        )
        self._caution(asked, floor)
        return table if floor is None else table.assign(abstain=~(table["probability"] >= floor))

    def _verdicts(
        self, lens: Lens, encoder: Encoder, given: list[str | Question | Answer]
    ) -> dict[str, dict[str, object]]:
        """Return the columns of each question's row, by its id. No question may come twice."""
        supplied = [replace(item, question=_without_gold(item.question)) for item in given if isinstance(item, Answer)]
        unanswered = [_without_gold(_as_question(item)) for item in given if not isinstance(item, Answer)]
        measuring = Measuring.with_knockout(self._origin.settings, Asking(lambda _: encoder))
        verdicts: dict[str, dict[str, object]] = {}
        # Without gold answers, regrading only takes the old grades away.
        for rows in (Answers(tuple(supplied)).regrade("exact"), unanswered):
            measure_each(lens, measuring, rows, lambda shard: verdicts.update(self._judge(shard)), "Scoring")
        return verdicts

    def _judge(self, shard: Shard) -> dict[str, dict[str, object]]:
        settings = self._origin.settings
        verdicts: dict[str, dict[str, object]] = {id_: {"reason": why} for id_, why in shard.answers.excluded.items()}
        for answer in shard.answers:
            reason = self._other_rule(answer) or objection(answer, settings, need_grades=False)
            verdicts[answer.question.id] = {"answer": answer.text, "reason": reason}
        measured = Measured([shard], self._origin.layers, settings, need_grades=False)
        if not measured.answers:
            return verdicts
        evidence = evidence_of(measured)
        logits = self._combined.logits(evidence)
        q_anchored = self._probe.q_anchored(evidence)
        for answer, logit, is_q_anchored in zip(measured.answers, logits, q_anchored, strict=True):
            if not self._other_rule(answer):
                pathway = Q_ANCHORED if is_q_anchored else A_ANCHORED
                verdicts[answer.question.id] |= {"probability": expit(logit), "pathway": pathway}
        return verdicts

    def _other_rule(self, answer: Answer) -> str | None:
        """Why an answer cannot be scored, if its key words came from another rule than in the training."""
        origin = self._origin
        if answer.question.subject or answer.question.exact_question or answer._methods is None:
            return None
        spans = span(origin.settings.keys).names() | span(origin.settings.at).names()
        if origin.extractors["question"] != "rule" or not spans & {"exact_question", "with_restated_subject"}:
            return None
        if answer._methods.rules["exact_question"] == origin.rules["exact_question"]:
            return None
        return (
            "the detector was fitted under another version of the rule for a question's key words; "
            "give the question's subject or exact_question, or fit the detector again"
        )

    def _caution(self, questions: list[Question], floor: float | None) -> None:
        notes = []
        has_todays_rule = self._origin.rules["exact_question"] == RULES["exact_question"]
        n_without_subject = sum(not (question.subject or question.exact_question) for question in questions)
        if has_todays_rule and self._origin.had_subjects and n_without_subject:
            notes.append(
                f"The detector was fitted on questions that name their subject. {n_without_subject} of these name "
                "none,"
                "so other words may be cut and their probabilities may be less well calibrated."
            )
        if floor is not None and np.isinf(floor):
            notes.append("No threshold reached that error rate in validation, so every answer is an abstention.")
        for note in notes:
            warnings.warn(note, AnchorLensWarning, stacklevel=3)


def detector_folders(folder: Path) -> list[Path]:
    recover(folder)
    in_run = sorted(path for path in (folder / DETECTORS_FOLDER).glob("[!.]*") if path.is_dir())
    for path in in_run:
        recover(path)
    folders = [
        path for path in ([folder] if (folder / DESCRIPTION).exists() else in_run) if (path / DESCRIPTION).exists()
    ]
    if not folders:
        raise AnchorLensError(
            f"{folder} holds no detector; a run with {argument('experiments', 'detection')} makes one."
        )
    return folders


def _listed(source: Any, columns: Mapping[str, str] | None) -> list[str | Question | Answer]:
    if isinstance(source, str) and Path(source).suffix.lower() in FILE_SUFFIXES and " " not in Path(source).name:
        raise AnchorLensError(f"{source!r} would be asked as a question; to read a file, pass a Path.")
    if isinstance(source, str | Question | Answer):
        return [source]
    if not isinstance(source, Path | pd.DataFrame | Mapping):
        source = list(source)
        if not (source and isinstance(source[0], Mapping)):
            return list(source)
    questions = questions_to_score(source, columns)
    for note in questions._all_notes():
        warnings.warn(note, AnchorLensWarning, stacklevel=3)
    return list(questions)


def questions_to_score(
    source: object, columns: Mapping[str, str] | None = None, encoding: str | None = None
) -> Questions:
    """Any table of questions, with or without gold answers, or a .txt file with one on each line."""
    if isinstance(source, str | Path) and Path(source).suffix.lower() == ".txt" and not columns:
        text = decode(Path(source).expanduser().read_bytes(), str(source), encoding)
        source = [{"id": number, "question": line} for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    return load_questions(source, columns={**(columns or {}), "gold": ""}, encoding=encoding)


def _without_gold(question: Question) -> Question:
    return replace(question, gold=(), correct=None)


def _as_question(item: object) -> Question:
    if isinstance(item, Answer):
        return item.question
    question = Question(item) if isinstance(item, str) else item
    if not isinstance(question, Question) or not question.text.strip():
        raise AnchorLensError(f"Expected a question, but got {item!r}.")
    return question
