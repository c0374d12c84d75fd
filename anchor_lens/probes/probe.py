"""The probe: a classifier that tells two classes apart by their activations, and the kinds that can be fitted."""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray
from scipy.special import logit

from anchor_lens.display import name_of
from anchor_lens.errors import AnchorLensError, AnchorLensWarning, UndefinedError
from anchor_lens.fingerprints import fingerprint
from anchor_lens.probes.logistic import fit_logistic

MIN_SHUFFLES = 39
BALANCED_KINDS = ("logistic", "mass-mean")
"""The kinds that are balanced by default. `unscaled` and a user's classifier are fitted as their authors made them."""


UNSAID: Mapping[str, Any] = {"probe": "logistic", "balance": False}
"""What a stored record of `ProbeSettings` means where it has no entry."""


@dataclass(frozen=True, kw_only=True)
class ProbeSettings:
    """How probes are fitted and tested. Changing these needs no model."""

    probe: Any = "logistic"
    """One of `KINDS`, or a user's classifier."""
    probe_c: float = 0.01
    balance: bool | None = None
    """Whether both classes count equally in a fit. None becomes the default for the kind."""
    folds: int = 5
    shuffles: int = MIN_SHUFFLES
    device: str | None = field(default=None, compare=False)
    """Where large fits of our own solver run; by default on a GPU if there is one. This is not stored."""

    def __post_init__(self) -> None:
        if not (self.probe in KINDS if isinstance(self.probe, str) else _is_classifier(self.probe)):
            raise AnchorLensError(
                f"Unknown probe {self.probe!r}; choose from {', '.join(KINDS)}, "
                "or give a classifier with fit and decision_function or predict_proba."
            )
        if self.balance is None:
            object.__setattr__(self, "balance", isinstance(self.probe, str) and self.probe in BALANCED_KINDS)
        if self.folds < 3:
            raise AnchorLensError(f"Choosing a layer inside the training folds needs 3 folds, not {self.folds}.")
        if not 0 < self.probe_c < float("inf"):
            raise AnchorLensError(f"The probe's C must be a positive number, not {self.probe_c}.")
        if self.shuffles < MIN_SHUFFLES:
            raise AnchorLensError(f"The test on truth needs at least {MIN_SHUFFLES} shuffles, not {self.shuffles}.")
        if self.probe != "logistic" and self.probe_c != ProbeSettings.probe_c:
            warnings.warn(f"probe_c applies to logistic alone, not to {self.name}.", AnchorLensWarning, stacklevel=4)
        if not isinstance(self.probe, str):
            _untrained(self.probe, bool(self.balance))

    @property
    def name(self) -> str:
        return str(self.probe if isinstance(self.probe, str) else name_of(self.probe))

    def record(self) -> dict[str, Any]:
        """What a run stores, and keys its analyses by. A record that does not say otherwise means `UNSAID`."""
        kind = self.probe if isinstance(self.probe, str) else f"{self.name}@{fingerprint(_untrained(self.probe)[0])}"
        settings = vars(self) | {"probe": kind}
        del settings["device"]
        return {name: value for name, value in settings.items() if (name, value) not in UNSAID.items()}

    def check_for_detection(self, *spans: object) -> None:
        if not all(isinstance(span, str) for span in spans):
            raise AnchorLensError("A detector records its spans by name, so `at` and `keys` must be names.")
        if self.folds < 4:
            raise AnchorLensError(f"Choosing a detector inside the training folds needs 4 folds, not {self.folds}.")


@dataclass(frozen=True)
class Probe:
    """A fitted probe. Calling it on features gives each row's log-odds."""

    linear: Float[ndarray, " term"] | None
    """A weight for each feature and then the intercept, or None for a classifier that is not linear."""
    scorers: tuple[Callable[[ndarray], ndarray], ...] = ()
    """For such a classifier, the functions whose mean is the log-odds."""

    @classmethod
    def fit(cls, features: ndarray, labels: Bool[ndarray, " row"], settings: ProbeSettings | None = None) -> "Probe":
        """Fit one probe. Without `settings` it is logistic with C = 1, which suits a few scores as features.

        That default is not balanced, so its probabilities are calibrated.
        """
        return fit_probes(features, labels[:, None], settings or ProbeSettings(probe_c=1.0, balance=False))[0]

    @classmethod
    def mean(cls, probes: Sequence["Probe"]) -> "Probe":
        if any(probe.linear is None for probe in probes):
            return cls(None, tuple(probes))
        return cls(np.mean([probe.coefficients for probe in probes], axis=0))

    @property
    def coefficients(self) -> Float[ndarray, " term"]:
        if self.linear is None:
            raise UndefinedError("This needs the probe's weight vector, but the classifier is not linear and has none.")
        return self.linear

    def __call__(self, features: Float[ndarray, "row feature"]) -> Float[ndarray, " row"]:
        if self.linear is None:
            return np.asarray(np.mean([score(features) for score in self.scorers], axis=0) if len(features) else [])
        return np.asarray(features @ self.linear[:-1] + self.linear[-1])


def fit_probes(
    features: Float[ndarray, "row feature"],
    labels: Bool[ndarray, "row fit"],
    settings: ProbeSettings,
    strengths: Float[ndarray, " fit"] | float = 1.0,
) -> list[Probe]:
    """Fit a probe for each column of labels, with C multiplied by its strength.

    Without both classes there is no direction to find, and the probe gives their smoothed share.
    """
    both = np.asarray(labels.any(axis=0) & ~labels.all(axis=0))
    c = np.broadcast_to(settings.probe_c * strengths, both.shape)[both]
    fit = KINDS[settings.probe] if isinstance(settings.probe, str) else partial(_classifier, settings.probe)
    fitted = iter(fit(features, labels[:, both], c, settings) if both.any() else ())
    shares = logit((labels.sum(axis=0) + 0.5) / (len(labels) + 1))
    return [
        next(fitted) if known else Probe(np.append(np.zeros(features.shape[1]), share))
        for known, share in zip(both, shares, strict=True)
    ]


def logits_of(probes: Sequence[Probe], features: Float[ndarray, "row feature"]) -> Float[ndarray, "row fit"]:
    """Several probes' log-odds, in one product where they are linear."""
    if any(probe.linear is None for probe in probes):
        return np.column_stack([probe(features) for probe in probes])
    terms = np.column_stack([probe.coefficients for probe in probes])
    return np.asarray(features @ terms[:-1] + terms[-1])


def _logistic(features: ndarray, labels: ndarray, c: ndarray, settings: ProbeSettings) -> list[Probe]:
    """L2 logistic regression on standardised features."""
    importance = _balanced(labels) if settings.balance else 1.0
    return [Probe(terms) for terms in fit_logistic(features, labels, c, importance, settings.device).T.copy()]


def _unscaled(features: ndarray, labels: ndarray, c: ndarray, settings: ProbeSettings) -> list[Probe]:
    """scikit-learn's default logistic regression on raw features, which is the field's usual probe."""
    from sklearn.linear_model import LogisticRegression

    return _classifier(LogisticRegression(), features, labels, c, settings)


def _mass_mean(features: ndarray, labels: ndarray, c: ndarray, settings: ProbeSettings) -> list[Probe]:
    """The difference between the classes' means. The log-odds are those of two Gaussians of one spread along it."""
    upper, lower = (side.T @ features.astype(float) / side.sum(axis=0)[:, None] for side in (labels, ~labels))
    direction = (upper - lower).T
    high, low = ((mean.T * direction).sum(axis=0) for mean in (upper, lower))
    variance = ((features @ direction - np.where(labels, high, low)) ** 2).mean(axis=0)
    # The floor keeps the log-odds finite where the classes have no spread at all.
    slope = (high - low) / np.maximum(variance, 1e-4 * (high - low) ** 2 + 1e-300)
    prior = 0 if settings.balance else logit(labels.mean(axis=0))
    return [Probe(terms) for terms in np.vstack([slope * direction, prior - slope * (high + low) / 2]).T]


KINDS = {"logistic": _logistic, "unscaled": _unscaled, "mass-mean": _mass_mean}
"""Each takes features, columns of labels, their C and the settings, and gives a probe for each column."""


def _balanced(labels: ndarray) -> ndarray:
    """Weights for the rows, under which each class counts as half of them."""
    return np.asarray(0.5 / np.where(labels, labels.mean(axis=0), 1 - labels.mean(axis=0)))


def _is_classifier(thing: object) -> bool:
    return hasattr(thing, "fit") and (hasattr(thing, "decision_function") or hasattr(thing, "predict_proba"))


def _untrained(classifier: Any, balance: bool = False) -> tuple[Any, str | None]:
    """Return a fresh, seeded copy of a classifier, and the argument of its `fit` that takes the rows' weights.

    The argument is None unless the classifier is to be balanced and has no `class_weight` to do that with.
    """
    from sklearn.base import clone

    fresh = classifier() if isinstance(classifier, type) else clone(classifier, safe=False)
    parameters = fresh.get_params() if hasattr(fresh, "set_params") else {}
    wanted = {name: 0 for name, value in parameters.items() if name.endswith("random_state") and value is None}
    by_class = {name: "balanced" for name in parameters if balance and name.endswith("class_weight")}
    if wanted or by_class:
        fresh.set_params(**wanted, **by_class)
    if not balance or by_class:
        return fresh, None
    step, last = fresh.steps[-1] if hasattr(fresh, "steps") else ("", fresh)
    if "sample_weight" not in inspect.signature(last.fit).parameters:
        raise AnchorLensError(
            f"{type(last).__name__} takes neither class_weight nor sample_weight, so cannot be balanced."
        )
    return fresh, f"{step}__sample_weight" if step else "sample_weight"


def _classifier(
    classifier: Any, features: ndarray, labels: ndarray, c: ndarray, settings: ProbeSettings
) -> list[Probe]:
    probes = []
    for column in labels.T:
        fresh, argument = _untrained(classifier, bool(settings.balance))
        fresh.fit(features.copy(), column.astype(int), **{argument: _balanced(column)} if argument else {})
        probes.append(_linear_if_possible(fresh, features))
    return probes


def _log_odds(fitted: Any, dtype: np.dtype, features: ndarray) -> ndarray:
    """Score features with a classifier. They get the `dtype` of its fit, since a torch classifier takes no other."""
    given = features.astype(dtype)
    if hasattr(fitted, "decision_function"):
        scores = _as_floats(fitted.decision_function(given))
    else:
        probabilities = _as_floats(fitted.predict_proba(given)).reshape(len(features), -1)
        scores = logit(np.clip(probabilities[:, -1], 1e-6, 1 - 1e-6))
    if scores.size != len(features) or not np.isfinite(scores).all():
        raise AnchorLensError(f"{type(fitted).__name__} must give one finite score for each row.")
    return np.asarray(scores.reshape(len(features)))


def _as_floats(scores: Any) -> ndarray:
    """Convert an array, a list, or a tensor that may be on a GPU and carry gradients."""
    return np.array(scores.tolist() if hasattr(scores, "detach") else scores, dtype=float)


def _linear_if_possible(fitted: Any, features: ndarray) -> Probe:
    """Wrap a fitted classifier as a probe, with a weight vector if its scores prove linear in the features."""
    score = partial(_log_odds, fitted, features.dtype)
    centre = features.mean(axis=0, dtype=float)
    rows = features[:: max(1, len(features) // 16)].astype(float)
    trial = np.vstack([rows, 2 * centre - rows, centre])
    scores = score(trial)
    tolerance = 1e-4 * np.ptp(scores)
    # Mirrored at the centre, a linear score is mirrored too. That is quick to try, and most others fail it.
    if not tolerance or np.abs(scores[:-1].reshape(2, -1).mean(axis=0) - scores[-1]).max() > tolerance:
        return Probe(None, (score,))
    steps = features.std(axis=0, dtype=float)
    steps[steps == 0] = 1
    if hasattr(fitted, "decision_function"):
        steps *= 2**16  # long steps drown the rounding of float32, but would saturate a probability
    weights = (score(centre + np.diag(steps)) - scores[-1]) / steps
    linear = Probe(np.append(weights, scores[-1] - centre @ weights))
    return linear if np.abs(linear(trial) - scores).max() <= tolerance else Probe(None, (score,))
