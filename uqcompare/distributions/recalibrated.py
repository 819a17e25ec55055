"""A distribution whose CDF has been passed through an increasing map."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import ndtr

from uqcompare._support.arrays import Array
from uqcompare.distributions.continuous import Continuous
from uqcompare.distributions.quantiles import Quantiles

_GRID = np.linspace(-4, 4, 65)


class Recalibrated(Continuous):
    """A base distribution whose normal score is itself given a distribution.

    Quantiles, the CDF and the density are exact. Moments and the CRPS come from 65 of the
    quantiles. The variance is split between noise and model as the base splits it.

    Args:
        base: The predictions before calibration.
        scores: The distribution of the base's normal scores: one row, with the base's outputs.
    """

    def __init__(self, base: Continuous, scores: Quantiles) -> None:
        self.base = base
        self.scores = scores
        self._scores = scores[np.zeros(len(base), dtype=int)]

    @cached_property
    def _table(self) -> Quantiles:
        return Quantiles(ndtr(_GRID), np.stack([self.from_score(z) for z in _GRID], axis=-1))

    @property
    def mean(self) -> Array:  # type: ignore[override]
        return self._table.mean

    @property
    def variance(self) -> Array:
        return self._table.variance

    @property
    def aleatoric_variance(self) -> Array:
        return self.base.aleatoric_variance * self.variance / self.base.variance

    @property
    def epistemic_variance(self) -> Array | None:
        if self.base.epistemic_variance is None:
            return None
        return self.base.epistemic_variance * self.variance / self.base.variance

    def to_score(self, y: Array) -> Array:
        return self._scores.to_score(self.base.to_score(y))

    def from_score(self, z: Array | float) -> Array:
        return self.base.from_score(self._scores.from_score(z))

    def marginal_log_prob(self, y: Array) -> Array:
        z = self.base.to_score(y)
        log_stretch = self.base.marginal_log_prob(y) + 0.5 * (z * z + np.log(2 * np.pi))
        return self._scores.marginal_log_prob(z) + log_stretch

    def absolute_error(self, y: Array) -> Array:
        return self._table.absolute_error(y)

    def mean_difference(self) -> Array:
        return self._table.mean_difference()

    def affine(self, scale: Array | float, shift: Array | float) -> Self:
        return type(self)(self.base.affine(scale, shift), self.scores)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.base.shape

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.base[rows], self.scores)
