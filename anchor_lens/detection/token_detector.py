"""`TokenDetector`: probes over the tokens of long replies, for new replies and on disk."""

import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from numpy import ndarray
from scipy.special import expit

from anchor_lens.data.answer import Answer, Segment, token_ranges
from anchor_lens.data.answers import Answers
from anchor_lens.data.encoder import Encoder
from anchor_lens.data.grading import Grader
from anchor_lens.data.questions import Question
from anchor_lens.detection.detector import Detector
from anchor_lens.detection.highlighting import Highlighted, ScoredText
from anchor_lens.detection.live_reply import LiveReply
from anchor_lens.detection.origin import Fitted, Origin, read_detector, the_detector_in, write_detector
from anchor_lens.detection.scoring_inputs import ToScore, answered, listed, split_as_fitted
from anchor_lens.detection.token_layout import REPLY, Layout, all_right
from anchor_lens.detection.token_search import ANSWERS, LEVELS, SEGMENTS, TOKENS, Design
from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.hooks.hook import AnyHook
from anchor_lens.model.generation import refuse_another_prompt
from anchor_lens.model.lens import Lens
from anchor_lens.probes.probe import Probe
from anchor_lens.results.detector_copies import DESCRIPTION, TOKEN_CHOICES, scores_tokens
from anchor_lens.results.saving import DetectorToSave
from anchor_lens.written import replacing

_THRESHOLDS = np.linspace(0, 1, 1001)
"""The probabilities between which the validation tokens are counted."""


def count_by_probability(logits: Float[ndarray, " token"], is_right: Bool[ndarray, " token"]) -> ndarray:
    """Count the wrong and the right tokens between each two of the thresholds."""
    return np.array([np.histogram(expit(logits[is_right == label]), _THRESHOLDS)[0] for label in (False, True)])


@dataclass(frozen=True, repr=False, eq=False)
class TokenDetector(Fitted):
    """Says how likely each token, segment or whole reply is to be right, whichever model wrote it.

    It takes one pass of the model that it was fitted on, and no score depends on any later token. Take one from
    `al.analyses.token_detection(...).detector`, or from `TokenDetector.load`.
    """

    _designs: Mapping[str, Design]
    """For tokens and for segments. Each one's `view` is an index into the origin's layers."""
    _probes: Mapping[str, Probe]
    _calibrations: Mapping[str, Probe]
    """For all three levels."""
    _validation_counts: ndarray

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "TokenDetector":
        """Open a stored detector. No model is needed until it scores.

        Args:
            folder: What `save` wrote, or a run with the experiment `token_detection` on one model and dataset.

        Returns:
            The detector.
        """
        return read_detector(the_detector_in(Path(folder).expanduser(), of_tokens=True), cls._from_stored)

    @classmethod
    def _from_stored(cls, origin: Origin, about: Mapping[str, Any], arrays: Mapping[str, ndarray]) -> "TokenDetector":
        return cls(
            origin,
            {level: Design(**about[TOKEN_CHOICES][level]) for level in (TOKENS, SEGMENTS)},
            {level: Probe(arrays[f"{level}_probe"]) for level in (TOKENS, SEGMENTS)},
            {level: Probe(arrays[f"{level}_calibration"]) for level in LEVELS},
            arrays["validation_counts"],
        )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Store the detector as safetensors and JSON. The files hold none of the texts that it was fitted on.

        Args:
            folder: A new folder, or one that holds a detector, which is replaced.
        """
        with replacing(Path(folder), DESCRIPTION, "a detector's") as draft:
            self._write(draft)

    def _write(self, folder: Path) -> None:
        arrays = {f"{level}_probe": probe.coefficients for level, probe in self._probes.items()}
        arrays |= {f"{level}_calibration": line.coefficients for level, line in self._calibrations.items()}
        about = {TOKEN_CHOICES: {level: asdict(design) for level, design in self._designs.items()}}
        write_detector(self._origin, about, arrays | {"validation_counts": self._validation_counts}, folder)

    def _to_save(self) -> DetectorToSave:
        return DetectorToSave(self.model, self.dataset, self._write, stage="token-detector")

    @property
    def layers(self) -> dict[str, int]:
        """The layer that it reads for `tokens`, and the one for `segments`."""
        return {level: self._origin.layers[design.view] for level, design in self._designs.items()}

    def __repr__(self) -> str:
        return f"<TokenDetector for {self.model}, fitted on {self._origin.segments} of {self.dataset}>"

    def threshold(self, error_rate: float | None = None) -> float:
        """Find the probability below which a token is marked as doubtful.

        Args:
            error_rate: The share of unmarked tokens that may be wrong. By default the threshold is the one that marked
                the wrong tokens best, by their F1 score.

        Returns:
            The threshold, as found in validation. It is infinity if none kept to the rate.
        """
        wrong_below, right_below = np.pad(self._validation_counts.cumsum(axis=1), ((0, 0), (1, 0)))
        if error_rate is None:
            return float(_THRESHOLDS[np.argmax(wrong_below / (wrong_below + right_below + wrong_below[-1]))])
        if not 0 < error_rate < 1:
            raise AnchorLensError(f"An error rate is a share between 0 and 1, not {error_rate}.")
        wrong_above = wrong_below[-1] - wrong_below
        n_above = wrong_above + right_below[-1] - right_below
        return float(_THRESHOLDS[(n_above > 0) & (wrong_above <= error_rate * n_above)].min(initial=np.inf))

    def score(
        self,
        lens: Lens,
        answers: ToScore,
        *,
        level: Literal["tokens", "segments", "answers"] = "tokens",
        columns: Mapping[str, str] | None = None,
    ) -> pd.DataFrame:
        """Say how likely each part of some replies is to be right. Labels and gold answers play no part.

        Args:
            lens: The model that the detector was fitted on.
            answers: Answers or segments, which are scored as they are. Or questions, a table or a file's `Path`: a
                question's `prediction` may be any model's, and a question without one is answered here.
            level: Whether a row is one of the `tokens`, the `segments` or the whole `answers`.
            columns: Where the fields are in a table or file, as for `Detector.score`.

        Returns:
            A table with the columns `id`, `start`, `end`, `text` and `probability`. The `id` is that of the answer in
            whose `text` the row lies from `start` to `end`. A warning counts whatever could not be scored.
        """
        if level not in LEVELS:
            raise AnchorLensError(f"Unknown level {level!r}; choose from {', '.join(LEVELS)}.")
        replies = self._replies(lens, answers, columns)
        if level == TOKENS:
            records = list(_token_records(replies, self._scored_texts(lens, replies)))
        else:
            records = self._records(lens, replies, level)
        types: dict[str, Any] = {
            "id": "string",
            "start": "int64",
            "end": "int64",
            "text": "string",
            "probability": "float64",
        }
        return pd.DataFrame(records, columns=list(types)).astype(types)

    def highlight(
        self, lens: Lens, answers: ToScore, *, error_rate: float | None = None, columns: Mapping[str, str] | None = None
    ) -> Highlighted:
        """Colour each word of some replies by how doubtful it is.

        Args:
            lens: The model that the detector was fitted on.
            answers: As for `score`.
            error_rate: Decides which words are underlined, as for `threshold`.
            columns: As for `score`.

        Returns:
            The text of an HTML page. A notebook shows it, its method `save` writes it to a file, and its attribute
            `text` has the replies with brackets around their doubtful words.
        """
        threshold = self.threshold(error_rate)
        return Highlighted.of(self._scored_texts(lens, self._replies(lens, answers, columns)), threshold)

    def answer(
        self,
        lens: Lens,
        questions: Iterable[Question | str] | Question | str,
        *,
        stop_below: float,
        grader: Grader | str | None = None,
        hooks: Iterable[AnyHook] = (),
        temperature: float = 0.0,
        seed: int = 0,
    ) -> Answers:
        """Answer with the detector's own prompt, and stop a reply at its first doubtful token.

        Each token is scored as it is written, from the generation's own pass, and gets the probability that `score`
        would give it. Reasoning and tags are not scored, so white space and what may be a tag wait for the next token.

        Args:
            lens: The model that the detector was fitted on.
            questions: As for `lens.answer`, but without predictions.
            stop_below: A reply is stopped at the first token that is less likely to be right than this. A long reply
                has more chances to dip, so choose it by the lowest token of whole replies that the detector never saw.
            grader: As for `lens.answer`.
            hooks: As for `lens.answer`.
            temperature: As for `lens.answer`.
            seed: As for `lens.answer`.

        Returns:
            The answers. One that was stopped ends with its doubtful token, and has the grade `stopped`.
        """
        if not 0 <= stop_below <= 1:
            raise AnchorLensError(f"stop_below is a probability from 0 to 1, not {stop_below}.")
        self._origin.signature.check(lens)
        encoder = Encoder(lens.tokenizer, self.prompt)
        refuse_another_prompt(encoder, self._origin.signature.examples)
        generation = lens.generate(
            questions,
            site=self._origin.settings.site,
            layers=self.layers[TOKENS],
            prompt=self.prompt,
            grader=grader,
            hooks=hooks,
            temperature=temperature,
            seed=seed,
        )
        if any(question.prediction is not None for question in generation.questions):
            raise AnchorLensError("A question that brings its `prediction` has no reply to stop; `score` reads those.")

        replies = defaultdict[int, LiveReply](lambda: LiveReply(encoder, self._designs[TOKENS].half_life))
        for step in generation:
            logits = self._probes[TOKENS](step.activations.flatten(1).numpy())
            is_doubted = []
            for row, token, logit in zip(step.rows.tolist(), step.tokens.tolist(), logits.tolist(), strict=True):
                smoothed = np.array(replies[row].add(token, logit)).reshape(-1, 1)
                is_doubted.append(bool((expit(self._calibrations[TOKENS](smoothed)) < stop_below).any()))
            step.stop(is_doubted)
        return generation.answers

    def _replies(self, lens: Lens, given: ToScore, columns: Mapping[str, str] | None) -> Answers:
        items = listed(given, columns)
        self._origin.signature.check(lens)
        encoder = Encoder(lens.tokenizer, self.prompt)
        refuse_another_prompt(encoder, [*self._origin.signature.examples, *(a for a in items if isinstance(a, Answer))])
        replies = answered(lens, items, self.prompt)  # which warns of those that cannot be asked
        with_text = [reply for reply in replies if reply.text and reply.spans["answer"]]
        _warn_of_unscored("answers", ["the answer is empty"] * (len(replies) - len(with_text)))
        return Answers(tuple(with_text))

    def _logits(self, lens: Lens, layout: Layout, level: str) -> Float[ndarray, " token"]:
        """Apply one level's probe to every token. It is linear, so the tokens can be pooled afterwards."""

        def read(batch: list[Answer]) -> Iterator[ndarray]:
            for stream in lens.runner.workspace().read(batch, self._origin.settings.site, REPLY, self.layers[level]):
                yield self._probes[level](stream.flatten(1).numpy())

        return np.concatenate(lens.runner.map_batches(read, layout.replies, "Scoring"))

    def _scored_texts(self, lens: Lens, replies: Answers) -> list[ScoredText]:
        if not replies:
            return []
        layout = Layout.of(replies)
        logits = layout.smoothed(self._logits(lens, layout, TOKENS), self._designs[TOKENS].half_life)
        probabilities = expit(self._calibrations[TOKENS](logits[:, None]))
        texts = []
        for reply, tokens in zip(replies, layout.tokens_of_row, strict=True):
            shift = reply.start if isinstance(reply, Segment) else 0
            in_reply = token_ranges(reply)
            ranges = [(max(0, in_reply[at][0] - shift), in_reply[at][1] - shift) for at in reply.spans["answer"]]
            texts.append(ScoredText(reply.question.text, reply.text, ranges, probabilities[tokens]))
        return texts

    def _records(self, lens: Lens, replies: Answers, level: str) -> list[tuple[Any, ...]]:
        """Score the segments of each reply, or the replies by their segments."""
        if level == ANSWERS and any(isinstance(reply, Segment) for reply in replies):
            raise AnchorLensError("The level `answers` takes whole answers, and these are segments.")
        parts = [split_as_fitted(reply, self._origin.segments or "") for reply in replies]
        _warn_of_unscored("segments or replies", [reason for part in parts for reason in part.excluded.values()])
        segments = [segment for part in parts for segment in part]
        if not segments:
            return []
        layout = Layout.of(segments)
        pooled = layout.pooled(self._logits(lens, layout, SEGMENTS), self._designs[SEGMENTS].pooling or "")
        logits = self._calibrations[SEGMENTS](pooled[:, None])

        records = []
        for reply, part, last_row in zip(replies, parts, accumulate(map(len, parts)), strict=True):
            of_reply = logits[last_row - len(part) : last_row]
            if level == ANSWERS and part:
                (logit,) = self._calibrations[ANSWERS](np.array([[all_right(of_reply)]]))
                records.append((reply.id, 0, len(reply.text), reply.text, expit(logit)))
            elif level == SEGMENTS:
                for segment, logit in zip(part, of_reply, strict=True):
                    start = segment.start if isinstance(segment, Segment) and segment is not reply else 0
                    records.append((reply.id, start, start + len(segment.text), segment.text, expit(logit)))
        return records


def _token_records(replies: Sequence[Answer], texts: Sequence[ScoredText]) -> Iterator[tuple[Any, ...]]:
    """Yield a row for each token. A character that takes several tokens goes with the first, so the texts join up."""
    for reply, scored in zip(replies, texts, strict=True):
        start = 0
        for (_, end), probability in zip(scored.ranges, scored.probabilities, strict=True):
            yield reply.id, start, end, reply.text[start:end], probability
            start = end


def _warn_of_unscored(noun: str, reasons: Sequence[str]) -> None:
    if reasons:
        message = f"{len(reasons)} {noun} were not scored: {'; '.join(sorted(set(reasons)))}."
        warnings.warn(message, AnchorLensWarning, stacklevel=4)


def load_either(folder: Path) -> Detector | TokenDetector:
    return TokenDetector.load(folder) if scores_tokens(folder) else Detector.load(folder)
