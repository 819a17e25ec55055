"""What all predictive distributions of a continuous target share."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import ndtr, ndtri

from uqcompare._support.arrays import Array, Seed, match_shape
from uqcompare._support.errors import InputError, check_count, check_range

LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)


def normal_pdf(z: Array) -> Array:
    """The standard normal density."""
    return np.exp(-0.5 * z * z - LOG_ROOT_TWO_PI)


def with_diagonal(matrices: Array, diagonal: Array) -> Array:
    """Add one diagonal to each of a batch of square matrices."""
    return matrices + diagonal[..., None] * np.eye(diagonal.shape[-1])


class Continuous(ABC):
    """One distribution per row, of shape ``(n,)`` or ``(n, outputs)``.

    A subclass gives the increasing map between a value and its normal score
    ``z = Φ⁻¹(F(y))``. Unlike the CDF itself, that map keeps its precision far into the tails.
    Index a distribution as you would an array to take some of its rows.
    """

    mean: Array
    """The predictive mean."""

    @property
    @abstractmethod
    def variance(self) -> Array:
        """The predictive variance, of noise and model uncertainty together."""

    @abstractmethod
    def to_score(self, y: Array) -> Array:
        """Map values, shaped as the mean, to normal scores."""

    @abstractmethod
    def from_score(self, z: Array | float) -> Array:
        """Map normal scores (one number, or shaped as the mean) to values."""

    @abstractmethod
    def marginal_log_prob(self, y: Array) -> Array:
        """The log density of each output by itself."""

    @abstractmethod
    def absolute_error(self, y: Array) -> Array:
        """``E|Y - y|`` for each output."""

    @abstractmethod
    def mean_difference(self) -> Array:
        """``E|Y - Y'|`` for two independent draws of each output."""

    @abstractmethod
    def affine(self, scale: Array | float, shift: Array | float) -> Self:
        """The distribution of ``scale * Y + shift``, for a positive scale."""

    @abstractmethod
    def __getitem__(self, rows: Any) -> Self: ...

    def __len__(self) -> int:
        return len(self.mean)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.mean.shape})"

    @cached_property
    def std(self) -> Array:
        """The predictive standard deviation."""
        return np.sqrt(self.variance)

    @property
    def epistemic_variance(self) -> Array | None:
        """The part of the variance that more data would remove; None if the method has none."""
        return None

    @property
    def aleatoric_variance(self) -> Array:
        """The part of the variance that is noise in the target."""
        return self.variance

    @property
    def covariance(self) -> Array:
        """The predictive covariance across outputs, of shape ``(n, outputs, outputs)``."""
        return with_diagonal(np.zeros(()), self.variance.reshape(len(self), -1))

    def cdf(self, y: Any) -> Array:
        """The probability that each output is at most ``y``."""
        return ndtr(self.to_score(match_shape(y, self.mean.shape, "y")))

    def quantile(self, level: float) -> Array:
        """The value that each output stays below with probability ``level``."""
        check_range("level", level, 0, 1)
        return self.from_score(ndtri(level))

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The central interval that holds a new observation with probability ``level``."""
        check_range("level", level, 0, 1)
        z = ndtri(0.5 + level / 2)
        return self.from_score(-z), self.from_score(z)

    def mean_interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The confidence interval for the function itself, without the noise.

        It is the normal interval that the epistemic variance gives.
        """
        check_range("level", level, 0, 1)
        if self.epistemic_variance is None:
            raise InputError(
                "These predictions have no epistemic variance, so there is no interval for the "
                "mean. Use interval(), or a method such as 'fisher' or 'deep_ensemble'."
            )
        half = ndtri(0.5 + level / 2) * np.sqrt(self.epistemic_variance)
        return self.mean - half, self.mean + half

    def log_prob(self, y: Any) -> Array:
        """The log density of each row, joint over its outputs."""
        return self._joint_log_prob(match_shape(y, self.mean.shape, "y"))

    def sample(self, count: int = 1, random_state: Seed = None) -> Array:
        """Draw new observations, stacked along a new first axis."""
        check_count("count", count)
        return self._sample(count, np.random.default_rng(random_state))

    def _joint_log_prob(self, y: Array) -> Array:
        return self.marginal_log_prob(y).reshape(len(self), -1).sum(axis=1)

    def _sample(self, count: int, rng: np.random.Generator) -> Array:
        return np.stack([self.from_score(z) for z in rng.normal(size=(count, *self.mean.shape))])

    def _rows(self, rows: Any) -> Array:
        """Turn any index into row numbers, so that one row stays a distribution of one row."""
        return np.atleast_1d(np.arange(len(self))[rows])
