"""An equal mixture of normal distributions: the answer of ensembles and sampling methods."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtri_exp

from uqcompare.arrays import Array
from uqcompare.distributions.continuous import LOG_ROOT_TWO_PI, Continuous, with_diagonal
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
        members = list(members)
        if not members or not all(isinstance(member, Normal) for member in members):
            raise InputError("A Mixture takes a list of one or more Normal predictions.")
        shapes = {member.mean.shape for member in members}
        if len(shapes) > 1:
            raise InputError(f"The members' shapes differ: {sorted(shapes)}. Pass the same rows.")
        noise = np.stack([member.aleatoric_variance for member in members])
        means = np.stack([member.mean for member in members])
        self._hold(Normal._unchecked(means, noise, _stacked_epistemic(members)))

    @classmethod
    def _of(cls, stack: Normal) -> Self:
        """Build from one normal whose arrays have a leading axis of members."""
        mixture = cls.__new__(cls)
        mixture._hold(stack)
        return mixture

    def _hold(self, stack: Normal) -> None:
        self._stack, self._means, self._count = stack, stack.mean, len(stack.mean)
        self.mean = self._means.sum(axis=0) / self._count

    @property
    def _stds(self) -> Array:
        return self._stack.std

    @property
    def members(self) -> list[Normal]:
        """Each member's own prediction."""
        return [self._stack._take(i) for i in range(self._count)]

    @cached_property
    def variance(self) -> Array:
        return self.aleatoric_variance + self.epistemic_variance

    @property
    def aleatoric_variance(self) -> Array:
        return self._stack.aleatoric_variance.sum(axis=0) / self._count

    @property
    def epistemic_variance(self) -> Array:
        spread, own = (self._means - self.mean) ** 2, self._stack.epistemic_variance
        return (spread if own is None else spread + own).sum(axis=0) / self._count

    @property
    def covariance(self) -> Array:
        spread = (self._means - self.mean).reshape(self._count, len(self), -1)
        within = sum(member.covariance for member in self.members)
        return (np.einsum("mni,mnj->nij", spread, spread) + within) / self._count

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
        total = self._stack.mean_difference().sum(axis=0)
        variances = self._stds**2
        for i in range(1, self._count):
            spread = np.sqrt(variances[:i] + variances[i])
            total = total + 2 * folded_mean(self._means[:i] - self._means[i], spread).sum(axis=0)
        return np.asarray(total) / self._count**2

    def affine(self, scale: Array | float, shift: Array | float) -> Self:
        return self._of(self._stack.affine(scale, shift))

    def __getitem__(self, rows: Any) -> Self:
        return self._of(self._stack._take(np.s_[:, self._rows(rows)]))

    def _joint_log_prob(self, y: Array) -> Array:
        return self._log_mean(np.stack([member._joint_log_prob(y) for member in self.members]))

    def _sample(self, count: int, rng: np.random.Generator) -> Array:
        chosen = rng.integers(self._count, size=(count, len(self)))
        draws = np.empty((count, *self.mean.shape))
        for i, member in enumerate(self.members):
            draws[chosen == i] = member._sample(count, rng)[chosen == i]
        return draws

    def _log_mean(self, logs: Array) -> Array:
        return logsumexp(logs, axis=0) - np.log(self._count)


def _stacked_epistemic(members: list[Normal]) -> Array | None:
    """Stack the members' own epistemic parts, in the most general form that any of them has."""
    if all(member.epistemic is None for member in members):
        return None
    parts = [np.zeros(m.mean.shape) if m.epistemic is None else m.epistemic for m in members]
    if any(part.ndim == 3 for part in parts):
        parts = [part if part.ndim == 3 else with_diagonal(np.zeros(()), part) for part in parts]
    return np.stack(parts)
