"""Some questions as they are about to be put to a model. `lens.answer` and `lens.generate` both start from this."""

import math
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from anchor_lens import progress
from anchor_lens.data.answer import Answer
from anchor_lens.data.answers import Answers
from anchor_lens.data.encoder import Encoder
from anchor_lens.data.grading import Grader
from anchor_lens.data.language import language_notes
from anchor_lens.data.prompts import passage_notes
from anchor_lens.data.questions import Question, Questions
from anchor_lens.data.spans import Example
from anchor_lens.data.verdicts import grader_for
from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.hooks.hook import AnyHook, bind_hooks
from anchor_lens.model.generation import DrawsFor, answer_what_fits, encode_each, sampling
from anchor_lens.model.runner import Runner


@dataclass(frozen=True)
class Batch:
    """The questions that go through the model together."""

    prompts: Mapping[int, Example]
    """By each question's place among all that were given."""
    unaskable: Mapping[str, str]
    """By the id of each other question, the reason why it has no prompt."""


class Inquiry:
    def __init__(
        self,
        runner: Runner,
        model: str,
        questions: Sequence[Question],
        encoder: Encoder,
        grader: Grader | str | None,
        hooks: Iterable[AnyHook],
        temperature: float,
        seed: int,
    ) -> None:
        """Encode the questions, and raise or warn of all that can be known before the model runs."""
        if temperature is None or not 0 <= temperature < math.inf:
            raise AnchorLensError(f"A temperature is 0 for greedy answers, or a number above that, not {temperature}.")
        temperature = float(temperature)  # NumPy's numbers cannot be stored
        seed = int(seed)
        self.runner = runner
        self.questions = questions
        self.encoder = encoder
        self.grader = grader_for(questions, grader)
        self._model = model
        self._sampling = {"temperature": temperature, "seed": seed} if temperature else None
        self._cautions = [*encoder.notes, *language_notes(questions)]
        for note in [*self._cautions, *passage_notes(encoder.prompt, questions)]:
            warnings.warn(note, AnchorLensWarning, stacklevel=4)

        self.batches = []
        first_place = 0
        for batch in runner.question_batches(questions, encoder.prompt):
            encoded = dict(enumerate(encode_each(encoder, batch, runner.adapter.context_length), first_place))
            prompts = {place: each for place, each in encoded.items() if isinstance(each, Example)}
            unaskable = {questions[place].id: each for place, each in encoded.items() if isinstance(each, str)}
            self.batches.append(Batch(prompts, unaskable))
            first_place += len(batch)
        all_prompts = [prompt for batch in self.batches for prompt in batch.prompts.values()]
        runner.refuse_unknown_tokens(all_prompts)
        self.hooks = bind_hooks(hooks, all_prompts)
        self.draws_for = _draws_for(all_prompts, temperature, seed) if temperature else None

    def answer_all(self) -> Answers:
        answers: list[Answer] = []
        excluded: dict[str, str] = {}
        with progress.bar("Answering", len(self.questions)):
            for batch in self.batches:
                prompts = list(batch.prompts.values())
                with progress.share((len(prompts) + len(batch.unaskable)) / len(self.questions)):
                    _, answered, too_long = answer_what_fits(
                        self.runner, self.encoder, prompts, self.grader, self.hooks, draws_for=self.draws_for
                    )
                answers += answered
                excluded |= {**batch.unaskable, **too_long}
        return self.collected(answers, excluded)

    def collected(self, answers: Iterable[Answer], excluded: Mapping[str, str]) -> Answers:
        """Give the answers their names and notes, and warn of the questions that have none."""
        if excluded:
            reasons = "; ".join(sorted(set(excluded.values())))
            warnings.warn(f"{len(excluded)} questions were skipped: {reasons}.", AnchorLensWarning, stacklevel=4)
        rows = tuple(map(self._with_sampling_recorded, answers))
        if isinstance(self.questions, Questions):
            notes = (*self.questions._all_notes(), *self._cautions)
            return Answers(rows, self._model, self.questions.name, excluded, notes)
        return Answers(rows, self._model, excluded=excluded, notes=tuple(self._cautions))

    def _with_sampling_recorded(self, answer: Answer) -> Answer:
        if not self._sampling or not answer._methods or answer.question.prediction is not None:
            return answer
        return replace(answer, _methods=replace(answer._methods, sampling=self._sampling))


def _draws_for(prompts: Sequence[Example], temperature: float, seed: int) -> DrawsFor:
    """A sample depends on the seed and its question's id, and on how often that question came before."""
    times_asked = Counter[str]()
    number_of = {}
    for prompt in prompts:
        number_of[id(prompt)] = times_asked[prompt.id]
        times_asked[prompt.id] += 1
    return lambda prompt: sampling(temperature, seed, prompt.id, number_of[id(prompt)])
