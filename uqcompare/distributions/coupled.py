"""Several outputs whose noise is correlated."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from uqcompare._support.arrays import Array
from uqcompare.distributions.continuous import Continuous, Wrapper

NEAR = 0.25  # an epistemic variance up to this share of the noise's is that of a row near the data


class Coupled(Wrapper):
    """Each output keeps its own distribution, and a normal copula joins them.

    For normal predictions this is the multivariate normal.

    Args:
        base: Predictions of shape ``(n, outputs)``.
        correlation: That of the noise, ``(outputs, outputs)``.
    """

    def __init__(self, base: Continuous, correlation: Array) -> None:
        super().__init__(base)
        self.correlation = correlation

    @property
    def members(self) -> list[Self]:
        """Each member's own prediction, if the base has members."""
        return [type(self)(member, self.correlation) for member in self.base.members]  # type: ignore[attr-defined]

    @cached_property
    def covariance(self) -> Array:
        """Near the data, a model's error comes from the noise, and is correlated as that is."""
        epistemic = self.variance - self.aleatoric_variance
        near = (
            NEAR * self.aleatoric_variance / np.maximum(epistemic, NEAR * self.aleatoric_variance)
        )
        far = 1 - near.min(axis=1, keepdims=True)
        std = np.sqrt(self.variance - far * epistemic)
        own = far[..., None] * self.base._model_covariance()
        return std[:, :, None] * self.correlation * std[:, None] + own

    def affine(self, scale: Array | float, shift: Array | float) -> Self:
        return type(self)(self.base.affine(scale, shift), self.correlation)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.base[rows], self.correlation)

    @cached_property
    def _root(self) -> Array:
        return np.linalg.cholesky(self.covariance / (self.std[:, :, None] * self.std[:, None]))

    def _joint_log_prob(self, y: Array) -> Array:
        z = self.to_score(y)
        white = np.linalg.solve(self._root, z[..., None])[..., 0]
        copula = (z * z - white * white) / 2 - np.log(self._root.diagonal(axis1=1, axis2=2))
        return (self.marginal_log_prob(y) + copula).sum(axis=1)

    def _sample(self, count: int, rng: np.random.Generator) -> Array:
        scores = np.einsum("nij,snj->sni", self._root, rng.normal(size=(count, *self.mean.shape)))
        return self._at_scores(scores)
