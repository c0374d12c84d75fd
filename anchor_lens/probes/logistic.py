"""L2 logistic regression for many sets of labels at once.

The controls refit each probe on dozens of shuffled labels. They share one design matrix, so solving
them together turns many matrix-vector products into a few matrix products.
"""

import sys
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray
from scipy.special import expit

from anchor_lens.errors import AnchorLensError

_TOLERANCE = 1e-6
_MAX_NEWTON_STEPS = 100
_MAX_CG_STEPS = 200
_PRECONDITIONER_RANK = 64
_AGREEMENT = 1e-3
_LARGE = 2**21
"""From this many features in all, a GPU pays for the copying, and on a processor float32 for its rounding."""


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
    device = _accelerator() if features.size >= _LARGE else None
    in_rows = len(features) < features.shape[1]
    precision = np.float32 if in_rows and features.size >= _LARGE and not device else np.float64
    mean = features.mean(axis=0, dtype=float).astype(np.result_type(precision, features))
    standard = (features - mean).astype(precision, copy=False)
    scale = np.sqrt(_dot(standard, standard) / len(features))
    scale[scale < 1e-12] = 1
    standard /= scale
    targets = labels * 1.0
    strength = np.ones(labels.shape[1]) / c
    found = _among_rows(standard, targets, strength, importance, device) if in_rows else None
    if found is None and (found := _newton(_Features(standard, device), targets, strength, importance)) is None:
        raise AnchorLensError("A probe did not converge; use a smaller probe C.")
    weights = found[:-1] / scale[:, None].astype(float)
    return np.vstack([weights, found[-1] - mean @ weights])


def _among_rows(
    standard: ndarray, labels: ndarray, strength: ndarray, importance: ndarray | float, device: Any
) -> ndarray | None:
    """The faster way for wide features. Many equal rows can defeat it, so its logits are checked by the features."""
    with np.errstate(all="ignore"):
        found = _newton(_Rows(standard, device), labels, strength, importance)
        if found is None:
            return None
        weights = standard.T @ found[: len(standard)].astype(standard.dtype)
        agrees = np.abs(standard @ weights - found[len(standard) : -1]).max() < _AGREEMENT
    return np.vstack([weights, found[-1]]) if agrees else None


def _accelerator() -> Any:
    torch = sys.modules.get("torch")
    return "cuda" if torch and torch.cuda.is_available() and torch.cuda.mem_get_info()[0] > 4e9 else None


class _Matrix:
    """Multiplies in the precision of what it is given, and on a device if it has one."""

    def __init__(self, values: ndarray, device: Any) -> None:
        self._torch = device and sys.modules["torch"]
        held: Any = self._torch.from_numpy(values).to(device) if device else values
        self._held = {8: held.double() if device else held.astype(float, copy=False)}
        self._held[4] = held.float() if device else held.astype(np.float32, copy=False)

    def times(self, other: ndarray, transposed: bool = False) -> ndarray:
        own = self._held[other.itemsize].T if transposed else self._held[other.itemsize]
        return np.asarray((own @ self._torch.from_numpy(other).to(own.device)).cpu() if self._torch else own @ other)


class _Features:
    """Probes as columns of weights, with the intercept last."""

    def __init__(self, standard: ndarray, device: Any) -> None:
        self._matrix = _Matrix(standard, device)
        self.penalised = np.append(np.ones(standard.shape[1]), 0)

    def logits(self, probes: ndarray) -> ndarray:
        return np.asarray(self._matrix.times(probes[:-1]) + probes[-1])

    def summed(self, shares: ndarray) -> ndarray:
        """For each column, the probe that is the sum of the rows in those shares."""
        return np.vstack([self._matrix.times(shares, transposed=True), shares.sum(axis=0)])

    def partner(self, probes: ndarray) -> ndarray:
        """What another probe is multiplied by, term for term, to give its inner product with this one."""
        return probes

    def refreshed(self, probes: ndarray) -> ndarray:
        return probes


class _Rows(_Features):
    """With fewer rows than features, the best weights are a sum of the rows, and only the rows' products matter.

    A probe is then held as each row's share in that sum, followed by each row's logit, and the intercept.
    """

    def __init__(self, standard: ndarray, device: Any) -> None:
        self._count = len(standard)
        products = _Matrix(standard, device).times(standard.T) if device else standard @ standard.T
        self._matrix = _Matrix(products, device)
        self.penalised = np.append(np.ones(2 * len(standard)), 0)

    def logits(self, probes: ndarray) -> ndarray:
        return np.asarray(probes[self._count : -1] + probes[-1])

    def summed(self, shares: ndarray) -> ndarray:
        return np.vstack([shares, self._matrix.times(shares), shares.sum(axis=0)])

    def partner(self, probes: ndarray) -> ndarray:
        return np.vstack([probes[self._count : -1], np.zeros_like(probes[: self._count]), probes[-1]])

    def refreshed(self, probes: ndarray) -> ndarray:
        """With the logits made again from the shares, since the two drift apart in float32."""
        return np.vstack([self.summed(probes[: self._count])[:-1], probes[-1]])


def _newton(space: _Features, labels: ndarray, strength: ndarray, importance: ndarray | float) -> ndarray | None:
    def loss(logits: ndarray, probes: ndarray) -> ndarray:
        errors = importance * (np.logaddexp(0, logits) - labels * logits)
        return np.asarray(errors.sum(0) + _dot(penalty * probes, space.partner(probes)) / 2)

    leading = _leading_axes(space, len(labels))
    penalty = space.penalised[:, None] * strength
    probes = np.zeros_like(penalty)
    logits = np.zeros_like(labels)
    current = loss(logits, probes)
    goal = _TOLERANCE * len(labels)
    for _ in range(_MAX_NEWTON_STEPS):
        probability = expit(logits)
        gradient = space.summed(importance * (probability - labels)) + penalty * probes
        active = _dot(gradient, space.partner(gradient)) > goal**2
        if not active.any():
            return np.asarray(probes)
        # Only the search directions are found in float32, so the solution keeps float64's accuracy.
        rough = (
            own[:, active].astype(np.float32)
            for own in (importance * probability * (1 - probability), penalty, -gradient)
        )
        step = np.zeros_like(probes)
        step[:, active] = space.refreshed(_solve(space, leading, *rough).astype(float))
        moved = space.logits(step)
        length = np.ones(labels.shape[1])
        while (worse := (trial := loss(logits + length * moved, probes + length * step)) > current + 1e-9).any():
            length[worse] /= 2
        probes = probes + length * step
        logits = logits + length * moved
        current = trial
    return None


def _leading_axes(space: _Features, n_rows: int) -> tuple[ndarray, ndarray, ndarray]:
    """Roughly the few directions that hold most of the variance, their partners, and each one's sum of squares."""
    rows = np.arange(0, n_rows, max(1, n_rows // _PRECONDITIONER_RANK))
    chosen = (np.arange(n_rows)[:, None] == rows).astype(np.float32)
    sketch = space.refreshed(space.summed(space.logits(space.summed(chosen))).astype(float))
    sizes, rotation = np.linalg.eigh(sketch.T @ space.partner(sketch))
    kept = sizes > 1e-10 * sizes[-1]
    axes = (sketch @ (rotation[:, kept] / np.sqrt(sizes[kept]))).astype(np.float32)
    projected = space.logits(axes)
    sizes, rotation = np.linalg.eigh(projected.T @ projected)
    return axes @ rotation, space.partner(axes @ rotation).T, np.maximum(sizes, 0)[:, None]


def _solve(
    space: _Features, leading: tuple[ndarray, ndarray, ndarray], curvature: ndarray, penalty: ndarray, target: ndarray
) -> ndarray:
    """Conjugate gradients on each column's Hessian, roughly: Newton's next step corrects the rest."""
    # Activations vary far more along a few axes than along the rest. Damping those saves most steps.
    axes, partners, sizes = leading
    stiffness = penalty[0] + curvature.mean(axis=0) * sizes
    damping = 1 - stiffness[0] / stiffness

    solution = np.zeros_like(target)
    residual = target.copy()
    direction = np.zeros_like(target)
    goal = 0.05**2 * _dot(target, space.partner(target))
    previous = np.ones(target.shape[1], dtype=np.float32)
    for _ in range(_MAX_CG_STEPS):
        active = _dot(residual, partner := space.partner(residual)) > goal
        if not active.any():
            break
        damped = residual - axes @ (damping * (partners @ residual))
        size = _dot(partner, damped)
        direction = damped + active * size / np.maximum(previous, 1e-30) * direction
        product = space.summed(curvature * space.logits(direction)) + penalty * direction
        length = active * size / np.maximum(_dot(direction, space.partner(product)), 1e-30)
        solution += length * direction
        residual -= length * product
        previous = size
    return solution


def _dot(left: ndarray, right: ndarray) -> ndarray:
    return np.asarray(np.einsum("ij,ij->j", left, right))
