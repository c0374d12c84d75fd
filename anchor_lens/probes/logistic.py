"""L2 logistic regression for many sets of labels at once.

The controls refit each probe on dozens of shuffled labels. They share one design matrix, so solving
them together turns many matrix-vector products into a few matrix products.
"""

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray
from scipy.special import expit

from anchor_lens.errors import AnchorLensError

_TOLERANCE = 1e-6
_MAX_NEWTON_STEPS = 100
_MAX_CG_STEPS = 200
_PRECONDITIONER_RANK = 64


def fit_logistic(
    features: Float[ndarray, "row feature"],
    labels: Bool[ndarray, "row fit"],
    c: Float[ndarray, " fit"] | float,
    importance: Float[ndarray, "row fit"] | float = 1.0,
) -> Float[ndarray, "term fit"]:
    """Weights for the raw features and then the intercept, fitted on standardised features.

    `c` is the inverse strength of the penalty, as in scikit-learn. The intercept has no penalty.
    `importance` is how much each row counts.
    """
    mean, design = features.mean(axis=0, dtype=float), np.ones((len(features), features.shape[1] + 1))
    centred = np.subtract(features, mean, out=design[:, :-1])
    scale = np.sqrt(_dot(centred, centred) / len(features))
    scale[scale < 1e-12] = 1
    centred /= scale
    penalty = np.ones((design.shape[1], labels.shape[1])) / c
    penalty[-1] = 0
    solution = _newton(design, labels * 1.0, penalty, importance)
    weights = solution[:-1] / scale[:, None]
    return np.vstack([weights, solution[-1] - mean @ weights])


def _newton(design: ndarray, labels: ndarray, penalty: ndarray, importance: ndarray | float) -> ndarray:
    def loss(logits: ndarray, weights: ndarray) -> ndarray:
        errors = importance * (np.logaddexp(0, logits) - labels * logits)
        return np.asarray(errors.sum(0) + _dot(penalty * weights, weights) / 2)

    # Only the search directions are found in float32, so the solution keeps float64's accuracy.
    design32, penalty32 = design.astype(np.float32), penalty.astype(np.float32)
    leading = _leading_axes(design32)
    weights, logits = np.zeros_like(penalty), np.zeros_like(labels)
    current, goal = loss(logits, weights), _TOLERANCE * len(design)
    for _ in range(_MAX_NEWTON_STEPS):
        probability = expit(logits)
        gradient = design.T @ (importance * (probability - labels)) + penalty * weights
        active = np.sqrt(_dot(gradient, gradient)) > goal
        if not active.any():
            return weights
        curvature = (importance * probability * (1 - probability))[:, active].astype(np.float32)
        step = np.zeros_like(weights)
        downhill = -gradient[:, active].astype(np.float32)
        step[:, active] = _solve(design32, leading, curvature, penalty32[:, active], downhill)
        moved, length = design @ step, np.ones(labels.shape[1])
        while (worse := (trial := loss(logits + length * moved, weights + length * step)) > current + 1e-9).any():
            length[worse] /= 2
        weights, logits, current = weights + length * step, logits + length * moved, trial
    raise AnchorLensError("A probe did not converge; use a smaller probe C.")


def _leading_axes(design: ndarray) -> tuple[ndarray, ndarray]:
    """Roughly the few directions that hold most of the variance, and each one's sum of squares."""
    rows = design[:: max(1, len(design) // _PRECONDITIONER_RANK)]
    sketch = (design.T @ (design @ rows.T)).astype(float)
    sizes, rotation = np.linalg.eigh(sketch.T @ sketch)
    kept = sizes > 1e-10 * sizes[-1]
    axes = (sketch @ (rotation[:, kept] / np.sqrt(sizes[kept]))).astype(np.float32)
    projected = design @ axes
    sizes, rotation = np.linalg.eigh(projected.T @ projected)
    return axes @ rotation, np.maximum(sizes, 0)[:, None]


def _solve(
    design: ndarray, leading: tuple[ndarray, ndarray], curvature: ndarray, penalty: ndarray, target: ndarray
) -> ndarray:
    """Conjugate gradients on each column's Hessian, roughly: Newton's next step corrects the rest."""
    # Activations vary far more along a few axes than along the rest. Damping those saves most steps.
    axes, sizes = leading
    stiffness = penalty[0] + curvature.mean(axis=0) * sizes
    damping = 1 - stiffness[0] / stiffness

    solution, residual, direction = np.zeros_like(target), target.copy(), np.zeros_like(target)
    goal, previous = 0.05**2 * _dot(target, target), np.ones(target.shape[1], dtype=np.float32)
    for _ in range(_MAX_CG_STEPS):
        active = _dot(residual, residual) > goal
        if not active.any():
            break
        damped = residual - axes @ (damping * (axes.T @ residual))
        size = _dot(residual, damped)
        direction = damped + active * size / np.maximum(previous, 1e-30) * direction
        product = design.T @ (curvature * (design @ direction)) + penalty * direction
        length = active * size / np.maximum(_dot(direction, product), 1e-30)
        solution += length * direction
        residual -= length * product
        previous = size
    return solution


def _dot(left: ndarray, right: ndarray) -> ndarray:
    return np.asarray(np.einsum("ij,ij->j", left, right))
