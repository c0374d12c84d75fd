"""Our logistic solver beside scikit-learn's, on one fold's fits: `python benchmarks/probes.py`.

With `ROWS WIDTH` it times one layer of a pathway analysis instead, with all its controls.
"""

import resource
import sys
import time

import numpy as np
from calibration import simulated_answers
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from anchor_lens.core.layer_probes import fit_and_score
from anchor_lens.core.shards import Measured, Shard
from anchor_lens.probes.logistic import fit_logistic
from anchor_lens.probes.probe import ProbeSettings
from anchor_lens.results.settings import MeasureSettings

C = 0.01
LABELLINGS = 40
SIZES = [(480, 576), (1600, 4096)]


def activations(rows: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Features whose variance falls off like a residual stream's, with true labels and then shuffled ones."""
    chance = np.random.default_rng(0)
    causes = chance.normal(size=(rows, 256)) / np.arange(1, 257) ** 0.7
    features = causes @ chance.normal(size=(256, width)) + chance.normal(size=(rows, width))
    truth = causes[:, 3] + 0.2 * chance.normal(size=rows) > 0
    return features.astype(np.float32), np.column_stack(
        [truth, *(chance.permutation(truth) for _ in range(LABELLINGS - 1))]
    )


def ours(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    terms = fit_logistic(features, labels, C)
    return features @ terms[:-1] + terms[-1]


def theirs(features: np.ndarray, labels: np.ndarray, **options: object) -> np.ndarray:
    scaled = StandardScaler().fit_transform(features)
    fits = (LogisticRegression(C=C, max_iter=1000, **options).fit(scaled, column) for column in labels.T)
    return np.column_stack([fit.decision_function(scaled) for fit in fits])


def timed(solve, *arguments, **options) -> tuple[float, np.ndarray]:
    started = time.perf_counter()
    logits = solve(*arguments, **options)
    return time.perf_counter() - started, logits


def one_layer(rows: int, width: int) -> None:
    features, labels = activations(rows, width)
    arrays = dict.fromkeys(("clean", "prompt", "knockout", "random_0"), features[None])
    arrays |= dict.fromkeys(("knockout.attention", "random_0.attention"), np.zeros((1, rows)))
    measured = Measured([Shard(simulated_answers(labels[:, 0], np.zeros(rows)), arrays)], (0,), MeasureSettings())
    seconds, _ = timed(fit_and_score, measured, ProbeSettings())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{rows} × {width}: {seconds:.1f} s a layer, {peak:.1f} GB at the peak")


def beside_scikit_learn() -> None:
    for rows, width in SIZES:
        features, labels = activations(rows, width)
        exact = theirs(features.astype(float), labels[:, :1], solver="newton-cg", tol=1e-10)[:, 0]
        for count in (LABELLINGS, 1):
            seconds, logits = min(
                (timed(ours, features, labels[:, :count]) for _ in range(3)), key=lambda timing: timing[0]
            )
            print(
                f"{rows} × {width}, {count} fits: ours {seconds:.3f} s, error {np.abs(logits[:, 0] - exact).max():.0e}"
            )
            for solver in ("lbfgs", "newton-cg"):
                tries = (timed(theirs, features, labels[:, :count], solver=solver) for _ in range(3))
                other, logits = min(tries, key=lambda timing: timing[0])
                print(
                    f"  {solver}: {other / seconds:.1f} times as long, error {np.abs(logits[:, 0] - exact).max():.0e}",
                    flush=True,
                )


if __name__ == "__main__":
    one_layer(*map(int, sys.argv[1:])) if sys.argv[1:] else beside_scikit_learn()
