"""How often each claim is made when it is false, and when it is true: `python benchmarks/calibration.py`."""

import argparse
from collections.abc import Callable

import numpy as np
from scipy.special import expit

import anchor_lens as al
from anchor_lens.core.analysis import analyse
from anchor_lens.core.claims import (
    groups_claim,
    information_claim,
    only_where_testable,
    tokens_claim,
    truth_claim,
)
from anchor_lens.core.cohort import Cohort, pathway_gaps
from anchor_lens.core.cuts import Cut, knockout_of
from anchor_lens.core.information import Information
from anchor_lens.core.layer_probes import beats_chance, fit_and_score, probe_quality
from anchor_lens.core.shards import Measured, Shard
from anchor_lens.passages.sources import Arms, tabulate_sources
from anchor_lens.probes.probe import ProbeSettings
from anchor_lens.results.settings import MeasureSettings

SPANS = ("question", "exact_question", "answer", "exact_answer")
Knockout = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]

# From the clean logits [row, layer] and each row's hidden trait to the logits after the knockout.
KNOCKOUTS: dict[str, Knockout] = {
    "uniform shift": lambda clean, trait, rng: clean - 2,
    "uniform shift with noise": lambda clean, trait, rng: clean - 2 + rng.normal(size=clean.shape),
    "proportional shrinkage": lambda clean, trait, rng: 0.3 * clean - 0.5 + 0.5 * rng.normal(size=clean.shape),
    "unequal noise": lambda clean, trait, rng: (
        clean - 1 + rng.lognormal(0.3, 0.7, (len(clean), 1)) * rng.normal(size=clean.shape)
    ),
    "two real groups": lambda clean, trait, rng: clean - 4 * (trait[:, None] > 0) + rng.normal(size=clean.shape),
}


def simulated_answers(correct: np.ndarray, relations: np.ndarray, texts: np.ndarray | None = None) -> al.Answers:
    grades = [al.Grade.CORRECT if right else al.Grade.INCORRECT for right in correct]
    questions = [al.Question(f"q{row}", id=str(row), relation=str(r)) for row, r in enumerate(relations)]
    return al.Answers(
        tuple(
            al.Answer(q, (0,), {}, str(text), grade, (0.0,)).with_spans(**dict.fromkeys(SPANS, (0,)))
            for q, grade, text in zip(questions, grades, ["a"] * len(grades) if texts is None else texts, strict=True)
        )
    )


def claims_two_groups(knockout: Knockout, seed: int, rows: int = 600, layers: int = 8) -> bool:
    """Every outcome follows the model's knowledge, which the clean logits measure with noise."""
    rng = np.random.default_rng(seed)
    relations = rng.integers(0, 4, rows)
    trait = rng.normal(size=rows)
    knowledge = 2 * rng.normal(size=rows) + relations - 1.5
    clean = knowledge[:, None] + rng.normal(size=(rows, layers))
    correct = rng.random(rows) < expit(1.5 * knowledge)
    refusal = expit(-knowledge + trait)
    outcomes = {
        "accuracy": 100.0 * correct,
        "idk_rate": 100.0 * (rng.random(rows) < refusal),
        "idk_probability": 100 * refusal,
        "log_popularity": 0.3 * knowledge + relations + rng.normal(size=rows),
    }
    cohort = Cohort(
        simulated_answers(correct, relations), tuple(range(layers)), clean, knockout(clean, trait, rng), seed
    )
    return bool(groups_claim(cohort, pathway_gaps(cohort, outcomes, "pathways"))["supported"].any())


def simulated_activations(
    seed: int, real_size: float, signal: float, kept: float = 0.0, letter: float = 0.0, rows: int = 200, layers: int = 3
) -> Measured:
    """The activations tell truth by `signal` and the answer's first letter by `letter`. The knockout leaves the share
    `kept` of the first and all of the second, and adds noise of `real_size`, where the random cut adds 0.5.
    """
    rng = np.random.default_rng(seed)
    correct = rng.random(rows) < 0.5
    noise = rng.normal(size=(4, layers, rows, 16))
    early = rng.random(rows) < 0.5
    truth = signal * correct[:, None]
    rest = noise[0] + letter * early[:, None] * (-1) ** np.arange(16)
    arrays = {
        "clean": rest + truth,
        "prompt": noise[3],
        "knockout": rest + kept * truth + real_size * noise[1],
        "random_0": rest + truth + noise[2] / 2,
    }
    arrays |= {name: np.zeros((layers, rows)) for name in ("knockout.attention", "random_0.attention")}
    answers = simulated_answers(correct, np.zeros(rows), np.where(early, "a", "z"))
    return Measured([Shard(answers, arrays)], tuple(range(layers)), MeasureSettings(seed=seed))


def passage_is_a_source(seed: int, *case: float, **sizes: int) -> bool:
    """Whether `sources` calls the passage one, if its cut and its control act as the knockout and the random cut do."""
    measured = simulated_activations(seed, *case, **sizes)
    result = analyse(measured, ProbeSettings())
    arms = {Cut("passage", "exact_question", "mask", draws=1): Arms(measured, knockout_of(measured.settings))}
    return bool(tabulate_sources(result, result.examples, arms)["sources"]["is_source"].item())


def claims_on_activations(seed: int, *case: float, **more: float) -> tuple[bool, bool, bool]:
    """Claims 1, 2 and 4, from `simulated_activations` on."""
    measured = simulated_activations(seed, *case, **more)
    scores = fit_and_score(measured, ProbeSettings())
    cohort = Cohort(measured.answers, measured.layers, scores.clean, scores.knockout.cut, seed)
    surface = measured.read("prompt", 0)[:, :1]
    tests = (
        tokens_claim(cohort, scores.knockout),
        truth_claim(cohort, scores.knockout, scores.shuffled_excess),
        information_claim(cohort, Information.of(cohort, scores.refitted, surface, scores.folds)),
    )
    _, headline = probe_quality(cohort, scores)
    testable = beats_chance(cohort, scores, headline["auc_low"])
    return tuple(bool(only_where_testable(claim, testable)["supported"].any()) for claim in tests)


ON_ACTIVATIONS = {
    "labels unrelated, cuts of equal size": (0.5, 0.0, 0.0, 0.5),
    "labels unrelated, the knockout moves further": (2.0, 0.0, 0.0, 0.5),
    "a real signal that both cuts leave": (0.5, 0.4, 1.0, 0.5),
    "a real signal, and the knockout blurs everything": (1.5, 0.4, 1.0, 0.5),
    "the knockout takes a quarter of a real signal": (0.5, 0.4, 0.75, 0.5),
    "the knockout takes half": (0.5, 0.4, 0.5, 0.5),
    "the knockout takes half, and blurs everything": (1.5, 0.4, 0.5, 0.5),
    "the knockout takes all": (0.5, 0.4, 0.0, 0.5),
}

PASSAGES = {
    "beside the point, and its cut disturbs as much as the control": (0.5, 0.4, 1.0, 0.5),
    "beside the point, and its cut disturbs three times as much": (1.5, 0.4, 1.0, 0.5),
    "it carries half of the signal": (0.5, 0.4, 0.5, 0.5),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--passages", action="store_true", help="simulate only the cuts of a passage")
    options = parser.parse_args()
    seeds = range(options.trials)
    for name, case in PASSAGES.items():
        called = sum(passage_is_a_source(seed, *case) for seed in seeds)
        print(f"a passage, {name}: a source in {called} of {len(seeds)}", flush=True)
    if options.passages:
        return
    for name, knockout in KNOCKOUTS.items():
        print(f"claim 3, {name}: {np.mean([claims_two_groups(knockout, seed) for seed in seeds]):.1%}", flush=True)
    for name, case in ON_ACTIVATIONS.items():
        tokens, truth, information = np.mean([claims_on_activations(seed, *case) for seed in seeds], axis=0)
        print(f"{name}: claim 1 {tokens:.1%}, claim 2 {truth:.1%}, claim 4 {information:.1%}", flush=True)


if __name__ == "__main__":
    main()
