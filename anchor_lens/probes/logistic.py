"""L2 logistic regression for many sets of labels at once.

The controls refit each probe on dozens of shuffled labels. Those fits share one design matrix, so solving them together
turns many matrix-vector products into a few matrix products. Each column of every array here is one fit.

1. Standardise the features.
2. Choose how a probe is held: as weights (`_Features`), or with fewer rows than features as a sum of rows (`_Rows`).
3. Take Newton steps until the gradient is negligible. A step that raises the loss is halved.
4. Find each step by conjugate gradients, roughly and in float32. Damping the few axes that hold most of the variance
   saves most of those iterations.
5. Undo the standardisation.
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
_LEAST_FREE_BYTES = 4e9
_LARGE = 2**21
"""From this many features in all, a GPU pays for the copying, and on a processor float32 for its rounding."""


def fit_logistic(
    features: Float[ndarray, "row feature"],
    labels: Bool[ndarray, "row fit"],
    c: Float[ndarray, " fit"] | float,
    importance: Float[ndarray, "row fit"] | float = 1.0,
    device: str | None = None,
) -> Float[ndarray, "term fit"]:
    """Return the weights for the raw features and then the intercept, fitted on standardised features.

    `c` is the inverse strength of the penalty, as in scikit-learn. The intercept has no penalty. `importance` is how
    much each row counts. A large fit does its products on `device`, or by default on a GPU if there is one.
    """
    is_large = features.size >= _LARGE
    is_wide = len(features) < features.shape[1]
    gpu = _usable_gpu(device) if is_large else None
    precision = np.float32 if is_wide and is_large and not gpu else np.float64
    mean = features.mean(axis=0, dtype=float).astype(np.result_type(precision, features))
    standard = (features - mean).astype(precision, copy=False)
    scale = np.sqrt(_dot(standard, standard) / len(features))
    scale[scale < 1e-12] = 1  # a constant feature
    standard /= scale

    targets = labels.astype(float)
    strength = np.ones(labels.shape[1]) / c
    terms = _among_rows(standard, targets, strength, importance, gpu) if is_wide else None
    if terms is None:
        terms = _newton(_Features(standard, gpu), targets, strength, importance)
    if terms is None:
        raise AnchorLensError("A probe did not converge; use a smaller probe C.")
    weights = terms[:-1] / scale[:, None].astype(float)
    return np.vstack([weights, terms[-1] - mean @ weights])


def _among_rows(
    standard: ndarray, labels: ndarray, strength: ndarray, importance: ndarray | float, gpu: str | None
) -> ndarray | None:
    """Fit as `_Rows`, or return None. Many equal rows can defeat that way, so the features check its logits."""
    n_rows = len(standard)
    with np.errstate(all="ignore"):
        probes = _newton(_Rows(standard, gpu), labels, strength, importance)
        if probes is None:
            return None
        weights = standard.T @ probes[:n_rows].astype(standard.dtype)
        agrees = np.abs(standard @ weights - probes[n_rows:-1]).max() < _AGREEMENT
    return np.vstack([weights, probes[-1]]) if agrees else None


def _usable_gpu(device: str | None) -> str | None:
    """Return the device if it is a CUDA GPU here, with room to spare. A fit needs float64, which MPS lacks."""
    torch = sys.modules.get("torch")  # a program that has loaded no model need not wait for torch
    device = device or "cuda"
    if not (torch and device.startswith("cuda") and torch.cuda.is_available()):
        return None
    return device if torch.cuda.mem_get_info(device)[0] > _LEAST_FREE_BYTES else None


class _Matrix:
    """A matrix that multiplies in the precision of the other factor, on a GPU if it is given one."""

    def __init__(self, values: ndarray, gpu: str | None) -> None:
        self._gpu = gpu
        self._by_itemsize: dict[int, Any]
        if gpu:
            sent = sys.modules["torch"].from_numpy(values).to(gpu)
            self._by_itemsize = {8: sent.double(), 4: sent.float()}
        else:
            self._by_itemsize = {8: values.astype(float, copy=False), 4: values.astype(np.float32, copy=False)}

    def times(self, other: ndarray, transposed: bool = False) -> ndarray:
        matrix = self._by_itemsize[other.itemsize]
        if transposed:
            matrix = matrix.T
        if self._gpu:
            return np.asarray((matrix @ sys.modules["torch"].from_numpy(other).to(self._gpu)).cpu())
        return np.asarray(matrix @ other)


class _Features:
    """Probes as columns of weights, with the intercept last."""

    def __init__(self, standard: ndarray, gpu: str | None) -> None:
        self._matrix = _Matrix(standard, gpu)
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

    def __init__(self, standard: ndarray, gpu: str | None) -> None:
        self._count = len(standard)
        products = _Matrix(standard, gpu).times(standard.T) if gpu else standard @ standard.T
        self._matrix = _Matrix(products, gpu)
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
            array[:, active].astype(np.float32)
            for array in (importance * probability * (1 - probability), penalty, -gradient)
        )
        step = np.zeros_like(probes)
        step[:, active] = space.refreshed(_solve(space, leading, *rough).astype(float))
        moved = space.logits(step)
        length = np.ones(labels.shape[1])
        while True:
            trial = loss(logits + length * moved, probes + length * step)
            is_worse = trial > current + 1e-9
            if not is_worse.any():
                break
            length[is_worse] /= 2
        probes = probes + length * step
        logits = logits + length * moved
        current = trial
    return None


def _leading_axes(space: _Features, n_rows: int) -> tuple[ndarray, ndarray, ndarray]:
    """Estimate the few directions that hold most of the variance, their partners, and each one's sum of squares."""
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
        partner = space.partner(residual)
        active = _dot(residual, partner) > goal
        if not active.any():
            break
        damped = residual - axes @ (damping * (partners @ residual))
        size = _dot(partner, damped)
        active_size = np.where(active, size, 0)  # a fit that has reached its goal stays where it is
        direction = damped + active_size / np.maximum(previous, 1e-30) * direction
        product = space.summed(curvature * space.logits(direction)) + penalty * direction
        length = active_size / np.maximum(_dot(direction, space.partner(product)), 1e-30)
        solution += length * direction
        residual -= length * product
        previous = size
    return solution


def _dot(left: ndarray, right: ndarray) -> ndarray:
    return np.asarray(np.einsum("ij,ij->j", left, right))
