"""An equal mixture of normal distributions: the answer of ensembles and sampling methods."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtri_exp

from uqcompare.arrays import Array
from uqcompare.distributions.continuous import LOG_ROOT_TWO_PI, Continuous
from uqcompare.distributions.normal import Normal, folded_mean
from uqcompare.errors import InputError


class Mixture(Continuous):
    """An equal mixture of normal predictions for the same rows.

    The aleatoric variance is the mean of the members' own. The epistemic variance is the variance
    of their means plus the mean of their own epistemic variances. Densities, quantiles and scores
    use the mixture itself, never a normal with the same moments.

    Examples:
        >>> p = Mixture([Normal([0.0], 2.0), Normal([2.0], 4.0)])
        >>> p.aleatoric_variance, p.epistemic_variance
        (array([10.]), array([1.]))
    """

    def __init__(self, members: Sequence[Normal]) -> None:
        self.members = list(members)
        if not self.members or not all(isinstance(member, Normal) for member in self.members):
            raise InputError("A Mixture takes a list of one or more Normal predictions.")
        shapes = {member.mean.shape for member in self.members}
        if len(shapes) > 1:
            raise InputError(f"The members' shapes differ: {sorted(shapes)}. Pass the same rows.")
        self._means = np.stack([member.mean for member in self.members])
        self._stds = np.stack([member.std for member in self.members])
        self.mean = self._means.mean(axis=0)

    @cached_property
    def variance(self) -> Array:
        return self.aleatoric_variance + self.epistemic_variance

    @property
    def aleatoric_variance(self) -> Array:
        return np.mean([member.aleatoric_variance for member in self.members], axis=0)

    @property
    def epistemic_variance(self) -> Array:
        own = (member.epistemic_variance for member in self.members)
        total = sum(variance for variance in own if variance is not None)
        return self._means.var(axis=0) + total / len(self.members)

    @property
    def covariance(self) -> Array:
        spread = (self._means - self.mean).reshape(len(self.members), len(self), -1)
        within = sum(member.covariance for member in self.members)
        return (np.einsum("mni,mnj->nij", spread, spread) + within) / len(self.members)

    def to_score(self, y: Array) -> Array:
        z = (y - self._means) / self._stds
        # Summing whichever tail is the smaller one keeps the precision.
        side = np.where(np.sign(z).sum(axis=0) > 0, -1.0, 1.0)
        return side * ndtri_exp(self._log_mean(log_ndtr(side * z)))

    def from_score(self, z: Array | float) -> Array:
        """Newton's method on the score, kept between the members' own quantiles by bisection."""
        guesses = self._means + self._stds * z
        low, high, y = guesses.min(axis=0), guesses.max(axis=0), guesses.mean(axis=0)
        for _ in range(100):
            score = self.to_score(y)
            pending = (np.abs(score - z) > 1e-11) & (high - low > 4 * np.spacing(np.abs(y)))
            if not pending.any():
                break
            low, high = np.where(score < z, y, low), np.where(score < z, high, y)
            log_slope = self.marginal_log_prob(y) + 0.5 * score**2 + LOG_ROOT_TWO_PI
            step = y - (score - z) * np.exp(np.minimum(-log_slope, 300))
            step = np.where((low < step) & (step < high), step, (low + high) / 2)
            y = np.where(pending, step, y)
        return y

    def marginal_log_prob(self, y: Array) -> Array:
        z = (y - self._means) / self._stds
        return self._log_mean(-0.5 * z * z - np.log(self._stds)) - LOG_ROOT_TWO_PI

    def absolute_error(self, y: Array) -> Array:
        return folded_mean(y - self._means, self._stds).mean(axis=0)

    def mean_difference(self) -> Array:
        total = sum(member.mean_difference() for member in self.members)
        variances = self._stds**2
        for i in range(1, len(self.members)):
            spread = np.sqrt(variances[:i] + variances[i])
            total = total + 2 * folded_mean(self._means[:i] - self._means[i], spread).sum(axis=0)
        return np.asarray(total) / len(self.members) ** 2

    def affine(self, scale: Array | float, shift: Array | float) -> Self:
        return type(self)([member.affine(scale, shift) for member in self.members])

    def __getitem__(self, rows: Any) -> Self:
        return type(self)([member[rows] for member in self.members])

    def _joint_log_prob(self, y: Array) -> Array:
        return self._log_mean(np.stack([member._joint_log_prob(y) for member in self.members]))

    def _sample(self, count: int, rng: np.random.Generator) -> Array:
        chosen = rng.integers(len(self.members), size=(count, len(self)))
        draws = np.empty((count, *self.mean.shape))
        for i, member in enumerate(self.members):
            draws[chosen == i] = member._sample(count, rng)[chosen == i]
        return draws

    def _log_mean(self, logs: Array) -> Array:
        return logsumexp(logs, axis=0) - np.log(len(self.members))
