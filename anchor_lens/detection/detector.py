"""`Detector`: the combined detector, fitted on a whole dataset, for new questions and on disk."""

import json
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from anchor_lens.core.measuring import Asking, Measuring
from anchor_lens.core.scheduling import measure_each
from anchor_lens.core.shards import Measured, Shard, objection
from anchor_lens.data.answer import Answer
from anchor_lens.data.answers import Answers
from anchor_lens.data.encoder import Encoder
from anchor_lens.data.extraction.extractors import Extractors
from anchor_lens.data.questions import Question, in_distinct_rounds
from anchor_lens.data.spans import span
from anchor_lens.detection.combined import Combined, PlainProbe, evidence_of
from anchor_lens.detection.origin import (
    Fitted,
    Origin,
    built_in_signature,
    read_detector,
    shareable_names,
    the_detector_in,
    write_detector,
)
from anchor_lens.detection.scoring_inputs import ToScore, answered, as_question, listed, split_as_fitted, without_labels
from anchor_lens.errors import AnchorLensError, AnchorLensWarning, argument
from anchor_lens.model.generation import refuse_another_prompt
from anchor_lens.model.lens import Lens
from anchor_lens.probes.probe import Probe
from anchor_lens.results.detector_copies import DESCRIPTION
from anchor_lens.results.saving import DetectorToSave
from anchor_lens.results.tables import A_ANCHORED, Q_ANCHORED
from anchor_lens.rules import RULES
from anchor_lens.written import replacing


@dataclass(frozen=True, repr=False, eq=False)
class Detector(Fitted):
    """Says how likely a model's answer is to be right, without a gold answer.

    Take one from `al.analyses.detection(...).detectors`, or from `Detector.load`.
    """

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
        return read_detector(the_detector_in(Path(folder).expanduser(), of_tokens=False), cls._from_stored)

    @classmethod
    def _from_stored(cls, origin: Origin, about: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> "Detector":
        probe = PlainProbe(
            index=origin.layers.index(about["pathway_layer"]),
            model=Probe(arrays["probe"]),
            calibration=Probe(arrays["probe_calibration"]),
        )
        combined = Combined(
            probes=[[Probe(coefficients) for coefficients in pair] for pair in arrays["layer_probes"]],
            design=about["design"],
            best=arrays["best"],
            stacker=Probe(arrays["stacker"]),
            calibration=Probe(arrays["calibration"]),
            validation_logits=arrays["validation_logits"],
            validation_labels=np.asarray(arrays["validation_labels"], dtype=bool),
            design_aucs=arrays["design_aucs"],
        )
        return cls(origin, probe, combined)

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
        combined = self._combined
        arrays = {
            "probe": self._probe.model.coefficients,
            "probe_calibration": self._probe.calibration.coefficients,
            "layer_probes": np.array([[probe.coefficients for probe in pair] for pair in combined.probes]),
            "stacker": combined.stacker.coefficients,
            "calibration": combined.calibration.coefficients,
            "best": combined.best,
            "validation_logits": combined.validation_logits,
            "validation_labels": combined.validation_labels,
            "design_aucs": combined.design_aucs,
        }
        write_detector(self._origin, {"design": combined.design, "pathway_layer": self.layer}, arrays, folder)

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
        questions: ToScore,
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
            no probability, and `reply`, which says whether the answer was `generated` here or `supplied`. A
            detector that was fitted on segments splits each reply in the same way, and gives a row for each segment.
        """
        origin = self._origin
        extractors = extractors or Extractors()
        floor = None if error_rate is None else self.threshold(error_rate)
        given = listed(questions, columns)
        if shareable_names(extractors._names()) != shareable_names(origin.extractors):
            raise AnchorLensError(f"This detector found its spans with {json.dumps(origin.extractors)}; pass the same.")
        origin.signature.check(lens)
        encoder = Encoder(lens.tokenizer, origin.prompt, extractors)
        refuse_another_prompt(
            encoder, [*origin.signature.examples, *(item for item in given if isinstance(item, Answer))]
        )

        asked = [as_question(item) for item in given]
        if origin.segments:
            rows = self._rows_of_segments(lens, encoder, given, origin.segments)
        else:
            rows = self._rows(lens, encoder, given)
        table = pd.DataFrame(rows, columns=["id", "question", "answer", "probability", "pathway", "reason"])
        table = table.astype({"probability": float, "answer": "string", "pathway": "string", "reason": "string"})
        replies = ["generated" if row["generated"] else "supplied" for row in rows]
        table["reply"] = pd.Series(replies, dtype="string")
        self._caution(asked, floor)
        return table if floor is None else table.assign(abstain=~(table["probability"] >= floor))

    def _rows(self, lens: Lens, encoder: Encoder, given: Sequence[str | Question | Answer]) -> list[dict[str, object]]:
        ids = [item.id if isinstance(item, Answer) else as_question(item).id for item in given]
        rows = [_about(item) | {"id": id_} for item, id_ in zip(given, ids, strict=True)]
        for row_of in in_distinct_rounds(ids):
            for id_, verdict in self._verdicts(lens, encoder, [given[row] for row in row_of.values()]).items():
                rows[row_of[id_]] |= verdict
        return rows

    def _rows_of_segments(
        self, lens: Lens, encoder: Encoder, given: Sequence[str | Question | Answer], kind: str
    ) -> list[dict[str, object]]:
        """What gives no segment, such as a repeated item, has its row after the segments', with the reason."""
        about = {as_question(item).id: _about(item) for item in given}
        replies = answered(lens, given, encoder.prompt, encoder.extractors)
        segments: list[Answer] = []
        unscored = [about[id_] | {"id": id_, "reason": why} for id_, why in replies.excluded.items()]
        for reply in replies:
            parts = split_as_fitted(reply, kind)
            segments += parts
            unscored += [about[reply.question.id] | {"id": id_, "reason": why} for id_, why in parts.excluded.items()]
        scored = self._rows(lens, encoder, segments)
        return [row | about[segment.question.id] for row, segment in zip(scored, segments, strict=True)] + unscored

    def _verdicts(
        self, lens: Lens, encoder: Encoder, given: list[str | Question | Answer]
    ) -> dict[str, dict[str, object]]:
        """Return the columns of each row, by its id. No id may come twice."""
        supplied = [replace(item, question=without_labels(item.question)) for item in given if isinstance(item, Answer)]
        unanswered = [without_labels(as_question(item)) for item in given if not isinstance(item, Answer)]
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
            verdicts[answer.id] = {"answer": answer.text, "reason": reason}
        measured = Measured([shard], self._origin.layers, settings, need_grades=False)
        if not measured.answers:
            return verdicts
        evidence = evidence_of(measured)
        logits = self._combined.logits(evidence)
        q_anchored = self._probe.q_anchored(evidence)
        for answer, logit, is_q_anchored in zip(measured.answers, logits, q_anchored, strict=True):
            if not self._other_rule(answer):
                pathway = Q_ANCHORED if is_q_anchored else A_ANCHORED
                verdicts[answer.id] |= {"probability": expit(logit), "pathway": pathway}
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
                "none, so other words may be cut and their probabilities may be less well calibrated."
            )
        if floor is not None and np.isinf(floor):
            notes.append("No threshold reached that error rate in validation, so every answer is an abstention.")
        for note in notes:
            warnings.warn(note, AnchorLensWarning, stacklevel=3)


def _about(item: str | Question | Answer) -> dict[str, object]:
    question = as_question(item)
    return {"question": question.text, "generated": question.prediction is None and not isinstance(item, Answer)}
