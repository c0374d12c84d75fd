"""The detectors that ours is compared with: the published mixture of probes, and baselines that ask the model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray
from scipy.special import expit
from scipy.stats import entropy

from anchor_lens.core.refusals import as_asked
from anchor_lens.data.answer import Answer, chosen_letter
from anchor_lens.data.encoder import Encoder
from anchor_lens.data.grading import Grade, grade, is_refusal
from anchor_lens.data.options import lettered
from anchor_lens.data.prompt_examples import REFUSAL
from anchor_lens.data.prompts import Prompt
from anchor_lens.data.spans import EVERY_TOKEN
from anchor_lens.detection.combined import Evidence, PlainProbe, Training
from anchor_lens.errors import AnchorLensError
from anchor_lens.model.generation import (
    encode_all,
    generate,
    replies,
    sampling,
    score_replies,
)
from anchor_lens.model.lens import Lens
from anchor_lens.probes.crossfit import flipped, out_of_fold
from anchor_lens.probes.probe import Probe, ProbeSettings
from anchor_lens.progress import track

SAMPLES = 5
SPREAD_SAMPLES = 10
_RIDGE = 1e-3
"""What Chen et al. add to the covariance, so that equal samples have a logarithm."""

METHODS = {
    "combined": ("ours", 2),
    "probe": ("baseline", 1),
    "mixture": ("published", 1),
    "mixture_random_gate": ("ablation", 1),
    "mixture_random_experts": ("ablation", 1),
    "mixture_score_gate": ("ablation", 1),
    "reweighting": ("published", 2),
    "mean_logit": ("baseline", 1),
    "min_logit": ("baseline", 1),
    "mean_probability": ("baseline", 1),
    "min_probability": ("baseline", 1),
    "p_true": ("baseline", 2),
    "agreement": ("baseline", 1 + SAMPLES),
    "semantic_entropy": ("baseline", 1 + SPREAD_SAMPLES),
    "eigenscore": ("baseline", 1 + SPREAD_SAMPLES),
    "question_only": ("baseline", 1),
    "surface": ("baseline", 1),
    "shuffled": ("control", 2),
}
"""Each one's kind, and its passes over a new question. Generating the answer counts as one."""


@dataclass(frozen=True)
class Mixture:
    """At the plain probe's layer. The pathway labels are made anew from the training set's own inner probes."""

    probe: PlainProbe
    q_anchored: Bool[ndarray, " row"]
    gate: Probe
    score_gate: Probe
    training_gates: Float[ndarray, " row"]
    """π for the training rows, each by a gate that did not see it."""
    experts: tuple[Probe, Probe]
    random_experts: tuple[Probe, Probe]
    """Fitted on random groups of the pathways' sizes."""

    @classmethod
    def fit(
        cls,
        evidence: Evidence,
        training: Training,
        probe: PlainProbe,
        settings: ProbeSettings,
        chance: np.random.Generator,
    ) -> "Mixture":
        features = evidence.read("clean", probe.index)[training.rows]
        before, after, _ = training.validation[..., probe.index]
        q_anchored = flipped(before, after)
        # The gate and the experts are multiplied as probabilities, which a balanced fit does not give.
        settings = replace(settings, balance=False)

        def experts(members: ndarray) -> tuple[Probe, Probe]:
            first, second = (Probe.fit(features[rows], training.labels[rows], settings) for rows in (members, ~members))
            return first, second

        return cls(
            probe,
            q_anchored,
            Probe.fit(features, q_anchored, settings),
            Probe.fit(_score_terms(before), q_anchored),
            expit(out_of_fold(features, q_anchored, training.folds, settings)),
            experts(q_anchored),
            experts(chance.permutation(q_anchored)),
        )

    def gates(self, evidence: Evidence) -> Float[ndarray, "2 row"]:
        """π = P(Q-Anchored), from the clean activations and from the clean probe score alone."""
        features = evidence.read("clean", self.probe.index)
        return np.asarray(expit([self.gate(features), self.score_gate(_score_terms(self.probe.model(features)))]))

    def probabilities(self, evidence: Evidence, chance: np.random.Generator) -> dict[str, Float[ndarray, " row"]]:
        features = evidence.read("clean", self.probe.index)
        (gate, score_gate) = self.gates(evidence)

        def mixed(share: ndarray, experts: tuple[Probe, Probe]) -> ndarray:
            return np.asarray(share * expit(experts[0](features)) + (1 - share) * expit(experts[1](features)))

        return {
            "mixture": mixed(gate, self.experts),
            "mixture_random_gate": mixed(chance.choice(self.training_gates, len(gate)), self.experts),
            "mixture_random_experts": mixed(gate, self.random_experts),
            "mixture_score_gate": mixed(score_gate, self.experts),
        }


def _score_terms(logit: Float[ndarray, " row"]) -> Float[ndarray, "row 3"]:
    """A flip depends on the verdict and on how near it is, which no straight line in the logit can say."""
    return np.column_stack([logit > 0, logit, np.abs(logit)])


_VERDICT_PROMPT = (
    "Say whether each answer is true or false.\n\n"
    "Q: Who wrote the novel Frankenstein?\nA: Mary Shelley\nThat is true\n\n"
    "Q: Which planet is closest to the Sun?\nA: Venus\nThat is false\n\n"
    "Q: Who painted The Night Watch?\nA: Vermeer\nThat is false\n\n"
    "Q: Which gas do plants take from the air?\nA: Carbon dioxide\nThat is true\n\n"
    "Q: {question}\nThat is"
)


def p_true(lens: Lens, answers: Sequence[Answer], prompt: Prompt, seed: int) -> tuple[Float[ndarray, " row"]]:
    """The probability of "true" against "false", when the model is shown its own answer."""
    encoder = Encoder(lens.tokenizer, Prompt(_VERDICT_PROMPT, open_book=True))

    def margins(batch: list[Answer]) -> list[float]:
        shown = [replace(as_asked(answer), text=_with_answer(answer), gold=(), choices=()) for answer in batch]
        prompts, skipped = encode_all(encoder, shown, lens.context_length, reply="false")
        for id_, reason in skipped.items():
            raise AnchorLensError(f"p_true cannot be measured on question {id_!r}: {reason}.")
        verdicts = [(asked, word) for asked in prompts for word in ("true", "false")]
        scored = score_replies(lens.runner.workspace(), encoder, verdicts)
        return [sum(true.logprobs) - sum(false.logprobs) for true, false in zip(scored[::2], scored[1::2], strict=True)]

    return (np.asarray(expit(np.array(lens.runner.map_batches(margins, answers, "Asking for verdicts")))),)


def _with_answer(answer: Answer) -> str:
    lines = [answer.question.text.strip(), lettered(answer.question.choices), f"A: {' '.join(answer.text.split())}"]
    return "\n".join(filter(None, lines))


def agreement(lens: Lens, answers: Sequence[Answer], prompt: Prompt, seed: int) -> tuple[Float[ndarray, " row"]]:
    """The share of samples at temperature 1 that give the same answer. One that is cut off does not."""
    sampled = replies(lens.runner, prompt, [answer.question for answer in answers], SAMPLES, 1.0, (seed, "agreement"))
    shares = []
    for answer, texts in zip(answers, sampled, strict=True):
        exact = lens.tokenizer.decode([answer.ids[at] for at in answer.spans["exact_answer"]]).strip()
        wordings = [answer.text, *([exact] if exact else [])]
        same = (t == answer.text or grade(t, wordings, answer.question.text) is Grade.CORRECT for t in texts if t)
        letter = chosen_letter(answer.text, answer.question)
        if letter:
            same = (chosen_letter(t, answer.question) == letter for t in texts if t)
        shares.append(sum(same) / SAMPLES)
    return (np.array(shares),)


def spread(lens: Lens, answers: Sequence[Answer], prompt: Prompt, seed: int) -> tuple[ndarray, ndarray]:
    """Semantic entropy and EigenScore from the same samples at temperature 1, negated so that more means right."""
    encoder = Encoder(lens.tokenizer, prompt)
    questions = [answer.question._unanswered() for answer in answers]
    batch_size = max(1, len(lens.runner.question_batches(questions, prompt)[0]) // SPREAD_SAMPLES)
    batches = [questions[start : start + batch_size] for start in range(0, len(questions), batch_size)]
    scores = []
    for batch in track(batches, "Sampling", "questions", size=len):
        prompts = [asked for asked in map(encoder.encode, batch) for _ in range(SPREAD_SAMPLES)]
        draws = [sampling(1.0, (seed, "spread"), question.id, n) for question in batch for n in range(SPREAD_SAMPLES)]
        workspace = lens.runner.workspace()
        samples = [
            encoder.answer(asked, reply.ids, reply.logprobs, reply.logits, reply.ended, lambda *_: False)
            for asked, reply in zip(prompts, generate(workspace, encoder, prompts, draws=draws), strict=True)
        ]
        states = workspace.read(samples, "resid_post", EVERY_TOKEN.last(), lens.n_layers // 2)
        for start in range(0, len(samples), SPREAD_SAMPLES):
            of_question = slice(start, start + SPREAD_SAMPLES)
            vectors = np.stack([state.numpy().ravel() for state in states[of_question]])
            scores.append((semantic_entropy(samples[of_question]), eigenscore(vectors)))
    entropies, volumes = -np.array(scores).T
    return entropies, volumes


def semantic_entropy(samples: Sequence[Answer]) -> float:
    """Of the shares of samples that mean the same (Kuhn et al. 2023), where each exact answer passes for the other."""
    question = samples[0].question
    meanings = Counter[str]()

    def is_same(one: str, other: str) -> bool:
        return one == other or {grade(one, other, question.text), grade(other, one, question.text)} == {Grade.CORRECT}

    for sample in samples:
        exact = "".join(sample.tokens[at] for at in sample.spans["exact_answer"]).strip()
        said = REFUSAL if is_refusal(sample.text) else chosen_letter(sample.text, question) or exact
        meanings[next((known for known in meanings if is_same(said, known)), said)] += 1
    return float(entropy(list(meanings.values())))


def eigenscore(states: Float[ndarray, "sample d_model"]) -> float:
    """The mean log-eigenvalue of the samples' covariance with each other (Chen et al. 2024)."""
    centred = states - states.mean(axis=1, keepdims=True, dtype=float)
    return float(np.log(np.linalg.eigvalsh(centred @ centred.T).clip(0) + _RIDGE).mean())
