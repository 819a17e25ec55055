"""Split conformal prediction."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

import numpy as np

from uqcompare._support.arrays import Array, match_shape
from uqcompare._support.errors import InputError, check_choice, check_range
from uqcompare.calibration.base import Calibrator
from uqcompare.distributions import Categorical, Continuous, Quantiles, Warped
from uqcompare.distributions.continuous import Wrapper
from uqcompare.metrics.inputs import as_categorical, as_continuous


@dataclass
class Conformal(Calibrator):
    """Intervals and label sets that cover with at least the stated probability.

    The guarantee is on average over rows that are exchangeable with the calibration rows, and for
    each output by itself. The bound is the ⌈(n + 1) · level⌉-th smallest calibration score.

    Args:
        score: For regression. ``"normalised"`` is the error over the predicted standard deviation;
            ``"absolute"`` is the error; ``"quantile"`` is the distance outside the model's own
            interval (conformalised quantile regression). ``"auto"`` is ``"quantile"`` for
            predicted quantiles and warped targets, and ``"normalised"`` otherwise.
            Classes use 1 - P(label).

    Examples:
        >>> from uqcompare import Normal
        >>> conformal = Conformal().fit(Normal(np.zeros(19), 1.0), np.arange(1, 20))
        >>> conformal.interval(Normal([0.0], 1.0), 0.8)
        (array([-16.]), array([16.]))
    """

    score: str = "auto"
    on_latent_scale = False

    def check(self) -> None:
        check_choice("score", self.score, ["auto", "normalised", "absolute", "quantile"])

    def interval(self, p: Any, level: float = 0.95) -> tuple[Array, Array]:
        """The lower and upper ends of each row's interval."""
        p = self._like_fitted(as_continuous(p))
        lower, upper = self._interval(p, level)
        if isinstance(p, Warped):  # no possible value is lost by this
            return p.support.nearest(lower), p.support.nearest(upper)
        return lower, upper

    def _interval(self, p: Continuous, level: float) -> tuple[Array, Array]:
        rank, outputs = self._rank(level), p.mean.shape[1:]
        if self.score_ != "quantile":
            half = self.scores_[rank].reshape(outputs) * (
                p.std if self.score_ == "normalised" else 1
            )
            return p.mean - half, p.mean + half
        lower, upper = self.held_out_.interval(level)
        margin = np.sort(np.maximum(lower - self.targets_, self.targets_ - upper), axis=0)[rank]
        lower, upper = p.interval(level)
        middle = (lower + upper) / 2
        return np.minimum(lower - margin, middle), np.maximum(upper + margin, middle)

    def label_sets(self, p: Any, level: float = 0.95) -> Array:
        """Which classes are in each row's set: booleans ``(n, classes)``. A set may be empty."""
        p = self._like_fitted(as_categorical(p))
        return 1 - p.probs <= self.scores_[self._rank(level)]

    def _fit(self, p: Categorical | Continuous, y: Any) -> None:
        if isinstance(p, Categorical):
            self.scores_ = np.sort(1 - p.probs[np.arange(len(p)), p.columns(y)])
            return
        automatic = "quantile" if isinstance(p, Quantiles | Warped) else "normalised"
        self.score_ = automatic if self.score == "auto" else self.score
        y = match_shape(y, p.mean.shape, "y")
        errors = np.abs(y - p.mean)
        self.scores_ = np.sort(errors / p.std if self.score_ == "normalised" else errors, axis=0)
        if self.score_ == "quantile":  # this score depends on the level, which comes later
            self.held_out_, self.targets_ = p, y.copy()

    def _transform(self, p: Categorical | Continuous) -> "Categorical | Conformalised":
        return p if isinstance(p, Categorical) else Conformalised(p, self)

    def _rank(self, level: float) -> int:
        check_range("level", level, 0, 1)
        exact = Fraction(float(level)).limit_denominator(10**7)  # 20 × 0.95 must not round up to 20
        rank = math.ceil((len(self.scores_) + 1) * exact)
        if rank > len(self.scores_):
            raise InputError(
                f"No finite bound is valid at level {level:g} with {len(self.scores_)} calibration "
                f"rows. Use at least {math.ceil(exact / (1 - exact))} rows, or a lower level."
            )
        return rank - 1


class Conformalised(Wrapper):
    """Predictions whose ``interval`` is conformal. All else is the model's own."""

    def __init__(self, base: Continuous, conformal: Conformal) -> None:
        super().__init__(base)
        self.conformal = conformal

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        return self.conformal.interval(self.base, level)

    def affine(self, scale: Array | float, shift: Array | float) -> Self:
        raise InputError("Rescaling would void the conformal guarantee. Apply Conformal last.")

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.base[rows], self.conformal)
