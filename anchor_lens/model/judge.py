"""A local language model as grader."""

from collections.abc import Sequence
from pathlib import Path

from anchor_lens.data.encoder import Encoder
from anchor_lens.data.grading import Grade, grade
from anchor_lens.data.prompts import Prompt
from anchor_lens.data.questions import Question
from anchor_lens.errors import AnchorLensError
from anchor_lens.model.generation import encode_all, score_replies
from anchor_lens.model.lens import Lens
from anchor_lens.model.sharding import SHARD_QUESTIONS

_EXAMPLES = (
    ("Who painted The Night Watch?", ["Rembrandt van Rijn"], "It was Rembrandt.", "yes"),
    ("Which river flows through Cairo?", ["Nile"], "The Niger", "no"),
    ("In which year did the Berlin Wall fall?", ["1989"], "It fell in 1991.", "no"),
    ("How many legs does a spider have?", ["8"], "eight", "yes"),
)


def _case(question: str, gold: Sequence[str], prediction: str) -> str:
    return f"Question: {question}\nReference: {'; '.join(gold)}\nCandidate: {' '.join(prediction.split())}"


class ModelJudge:
    """A grader that asks a model whether an answer agrees with the gold ones, and compares yes with no.

    Empty answers and refusals are told apart by the lexical grader, and never reach the model.

    Args:
        model: The judge: a `Lens`, a hub name or a folder.
    """

    def __init__(self, model: Lens | str | Path) -> None:
        self._lens = model if isinstance(model, Lens) else Lens.load(model)
        shots = "".join(f"{_case(*example[:3])}\nSame answer: {example[3]}\n\n" for example in _EXAMPLES)
        instruction = "Decide whether each candidate gives the same answer as the reference."
        self._encoder = Encoder(self._lens.tokenizer, Prompt(f"{instruction}\n\n{shots}{{question}}\nSame answer:"))
        self._calls = 0

    def _fingerprinted(self) -> object:
        return self._lens

    def __call__(self, prediction: str, gold: Sequence[str], question: str = "") -> Grade:
        lexical = grade(prediction, gold, question)
        if lexical in (Grade.EMPTY, Grade.ABSTAINED):
            return lexical
        case = Question(_case(question, [gold] if isinstance(gold, str) else gold, prediction))
        examples, skipped = encode_all(self._encoder, [case], self._lens.context_length, reply="yes")
        if skipped:
            raise AnchorLensError(f"The judge cannot grade the answer to {question!r}: {skipped[case.id]}.")
        if self._calls % SHARD_QUESTIONS == 0:  # a cache spares the examples; a new one bounds its size
            self._workspace = self._lens.runner.workspace()
        self._calls += 1
        yes, no = score_replies(self._workspace, self._encoder, [(examples[0], "yes"), (examples[0], "no")])
        return Grade.CORRECT if sum(yes.logprobs) > sum(no.logprobs) else Grade.INCORRECT
