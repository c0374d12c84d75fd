"""Find the exact answer with an extractive question-answering model.

1. The model reads the answer as a passage, in windows, and gives its likeliest spans of tokens with their logits.
2. Each span is widened to whole words, and its logit is lowered for each word.
3. A softmax turns the logits into votes. The candidates of the rule-based extractor add theirs, at a lower weight.
4. The span with the most votes is the exact answer.
"""

from collections.abc import Iterator
from pathlib import Path

import torch
from jaxtyping import Float
from torch import Tensor
from transformers import AutoModelForQuestionAnswering, AutoTokenizer

from anchor_lens.data.extraction import CharRange
from anchor_lens.data.extraction.cues import candidates
from anchor_lens.data.extraction.exact_answer import final_span
from anchor_lens.data.extraction.words import Passage, cover
from anchor_lens.errors import AnchorLensError
from anchor_lens.model.loading import choose_device

_WINDOW = 384
_LONGEST_SPAN = 20
_SPANS_PER_WINDOW = 10
# Models trained on SQuAD are overconfident, and like longer spans than a key entity.
_MODEL_TEMPERATURE = 2.0
_COST_PER_WORD = 0.5
_RULE_WEIGHT = 0.6


class QAExtractor:
    """Finds an answer's key words with a question-answering model. Give it to `al.Extractors(answer=...)`.

    It reads the answer as a passage and asks it the question. The model's likeliest spans are weighed together with
    the rule's candidates. A bare answer is taken whole, as the rule takes it.

    Spans are widened to whole words, and shorter ones are favoured. A long answer is read in overlapping windows of 384
    tokens, and a question longer than half a window keeps its end.

    Args:
        model: The hub name or folder of an extractive question-answering model.
        device: A torch device; by default a GPU if there is one.
    """

    def __init__(
        self,
        model: str = "distilbert/distilbert-base-cased-distilled-squad",
        *,
        device: str | torch.device | None = None,
    ) -> None:
        model = str(Path(model).expanduser())
        try:
            self._model, loading = AutoModelForQuestionAnswering.from_pretrained(
                model, trust_remote_code=False, output_loading_info=True
            )
            self._tokenizer = AutoTokenizer.from_pretrained(model, trust_remote_code=False)
        except (OSError, ValueError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise AnchorLensError(f"Cannot load {model!r} as a question-answering model: {reason}") from error
        if loading["missing_keys"]:
            raise AnchorLensError(
                f"{model!r} has no trained question-answering head; choose a model fine-tuned on SQuAD."
            )
        self._model.to(choose_device(device)).eval()
        positions = getattr(self._model.config, "max_position_embeddings", _WINDOW)
        self._window: int = min(_WINDOW, positions, self._tokenizer.model_max_length)

    def _fingerprinted(self) -> object:
        return self._model.state_dict(), self._tokenizer

    def __call__(self, question: str, answer: str) -> CharRange | None:
        """The part of `answer` that answers `question`, or None if `answer` has no word at all."""
        return final_span(question, answer, self._most_voted)

    def _most_voted(self, question: str, passage: Passage) -> CharRange:
        scores: dict[CharRange, float] = {}
        for (start, end), logit in self._spans(question, passage.text):
            words = [word for word in passage.words if word.start < end and start < word.end]
            if words:
                # Several spans of tokens may widen to the same words, which get the best of their scores.
                span = cover(words)
                score = logit - _COST_PER_WORD * len(words)
                scores[span] = max(score, scores.get(span, score))

        votes = _softmax(scores, _MODEL_TEMPERATURE)
        for span, share in _softmax(candidates(question, passage), temperature=1.0).items():
            votes[span] = votes.get(span, 0) + _RULE_WEIGHT * share
        return max(votes, key=lambda span: votes[span], default=cover(passage.words))

    def _spans(self, question: str, answer: str) -> Iterator[tuple[CharRange, float]]:
        """Yield the model's likeliest spans of `answer`, with their logits. A long answer is read in windows."""
        windows = self._tokenizer(
            self._shortened(question),
            answer,
            truncation="only_second",
            max_length=self._window,
            stride=self._window // 4,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
        )
        names = [name for name in self._tokenizer.model_input_names if name in windows]
        for index, offsets in enumerate(windows["offset_mapping"]):
            inputs = {name: torch.tensor([windows[name][index]], device=self._model.device) for name in names}
            with torch.inference_mode():
                output = self._model(**inputs)
            # A window's sequence 0 is the question, and its sequence 1 is a piece of the answer.
            in_answer = [position for position, sequence in enumerate(windows.sequence_ids(index)) if sequence == 1]
            for first, last, logit in _best_pairs(output.start_logits[0, in_answer], output.end_logits[0, in_answer]):
                start, _ = offsets[in_answer[first]]
                _, end = offsets[in_answer[last]]
                yield (start, end), logit

    def _shortened(self, question: str) -> str:
        """Cut a question down to half a window. It keeps its end, which is where a long question asks."""
        encoded = self._tokenizer(question, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        excess = len(encoded["input_ids"]) - self._window // 2
        if excess <= 0:
            return question
        start, _ = encoded["offset_mapping"][excess]
        return question[start:]


def _best_pairs(starts: Float[Tensor, " pos"], ends: Float[Tensor, " pos"]) -> list[tuple[int, int, float]]:
    """Return the first token, last token and logit of each of the likeliest spans."""
    logits = (starts[:, None] + ends[None, :]).float().cpu()
    # A span is a pair of tokens whose last is not before its first, nor too far after it.
    pairs = torch.ones_like(logits).triu().tril(_LONGEST_SPAN - 1).nonzero()
    best = logits[pairs[:, 0], pairs[:, 1]].topk(min(_SPANS_PER_WINDOW, len(pairs)))
    firsts, lasts = pairs[best.indices].T.tolist()
    return list(zip(firsts, lasts, best.values.tolist(), strict=True))


def _softmax(scores: dict[CharRange, float], temperature: float) -> dict[CharRange, float]:
    shares = (torch.tensor(list(scores.values())) / temperature).softmax(dim=0)
    return dict(zip(scores, shares.tolist(), strict=True))
