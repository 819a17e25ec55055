"""Predictions of a target that is skewed, bounded or whole."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import ndtr, ndtri

from uqcompare._support.arrays import Array, blocks
from uqcompare.distributions.continuous import FAR, NODES, Continuous
from uqcompare.distributions.quantiles import Quantiles
from uqcompare.distributions.support import Support, log_between, score_at

BLOCK = 2**16


@dataclass
class Warp:
    """A rising, piecewise linear map for each output, given at knots ``(outputs, knots)``.

    The end pieces go on without end. The result is then moved to the nearest value in the support.
    """

    latent: Array
    values: Array
    support: Support

    def to_values(self, latent: Array) -> Array:
        return self.support.nearest(self._map(latent, self.latent, self.values)[0])

    def to_latent(self, y: Array) -> Array:
        return self._map(y, self.values, self.latent)[0]

    def log_slope(self, y: Array) -> Array:
        """Of the latent value for the target."""
        return np.log(self._map(y, self.values, self.latent)[1])

    def _map(self, x: Array, knots: Array, images: Array) -> tuple[Array, Array]:
        columns = x.reshape(-1, len(knots))
        mapped, slopes = np.empty(columns.shape), np.empty(columns.shape)
        for k, (a, b) in enumerate(zip(knots, images, strict=True)):
            piece = np.searchsorted(a[1:-1], columns[:, k])
            slopes[:, k] = (np.diff(b) / np.diff(a))[piece]
            mapped[:, k] = b[piece] + slopes[:, k] * (columns[:, k] - a[piece])
        return mapped.reshape(x.shape), slopes.reshape(x.shape)


class _Cells(NamedTuple):
    """A distribution as masses (NODES, ...), each spread evenly between two rising values."""

    mass: Array
    lower: Array
    upper: Array

    @property
    def centre(self) -> Array:
        return (self.lower + self.upper) / 2

    def expect(self, values: Array) -> Array:
        return (self.mass * values).sum(axis=0)

    def summary(self) -> Array:
        """The mean, the variance and the mean difference."""
        mean, width = self.expect(self.centre), self.upper - self.lower
        offsets, below = self.centre - mean, self.mass.cumsum(axis=0) - self.mass / 2
        apart = 2 * offsets * (2 * below - 1) + self.mass * width / 3
        return np.stack([mean, self.expect(offsets**2 + width**2 / 12), self.expect(apart)])

    def absolute_error(self, y: Array) -> Array:
        inside = (np.clip(y, self.lower, self.upper) - self.lower, self.upper - self.lower)
        within = (inside[0] ** 2 + (inside[1] - inside[0]) ** 2) / (2 * inside[1] + 1e-300)
        return self.expect(within + np.maximum(self.lower - y, 0) + np.maximum(y - self.upper, 0))


class Warped(Continuous):
    """A prediction on a latent scale, passed through a rising map, bounded and perhaps rounded.

    What lies beyond a bound becomes a probability at it. ``log_prob`` is a probability at a bound
    and for whole numbers, and a density elsewhere; outside the bounds it stays finite. Quantiles
    and the CDF are exact, and the moments and the CRPS come from a quadrature, to about 1%.
    """

    def __init__(self, latent: Continuous, warp: Warp) -> None:
        self.latent, self.warp, self.support = latent, warp, warp.support

    def around(self, latent: Continuous) -> Self:
        """The same warp of another latent prediction."""
        return type(self)(latent, self.warp)

    def unwarped(self, y: Any) -> tuple[Continuous, Array]:
        """The latent prediction with targets for it, drawn from it where ``y`` leaves them open."""
        y = self._matched(y)
        lower, upper = (ndtr(score) for score in self._cell_scores(y))
        drawn = ndtri(np.random.default_rng(0).uniform(lower, upper).clip(1e-12, 1 - 1e-12))
        exact = self.warp.to_latent(y)
        return self.latent, np.where(upper - lower > 1e-9, self.latent.from_score(drawn), exact)

    @property
    def members(self) -> list[Self]:
        """Each member's own prediction, if the method has members."""
        return [self.around(member) for member in self.latent.members]  # type: ignore[attr-defined]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.latent.shape

    @property
    def mean(self) -> Array:  # type: ignore[override]
        return self._summary[0]

    @cached_property
    def variance(self) -> Array:
        return np.maximum(self._summary[1], 1e-300)

    @cached_property
    def epistemic_variance(self) -> Array | None:
        """The variance of the members' means, plus their own as it moves those means."""
        if self.latent.epistemic_variance is None:
            return None
        members, own = getattr(self, "members", [self]), []
        for member in members:
            if (variance := member.latent.epistemic_variance) is not None:
                step = 0.2 * np.sqrt(variance)
                up, down = (self.around(member.latent.affine(1, shift)) for shift in (step, -step))
                own.append(((up.mean - down.mean) / 0.4) ** 2)
        spread = np.var([member.mean for member in members], axis=0) + sum(own) / len(members)
        return np.minimum(spread, self.variance)

    @property
    def aleatoric_variance(self) -> Array:
        epistemic = self.epistemic_variance
        return self.variance if epistemic is None else self.variance - epistemic

    @property
    def covariance(self) -> Array:
        factor = (self.std / self.latent.std).reshape(len(self), -1)
        return self.latent.covariance * factor[:, :, None] * factor[:, None]

    def mean_interval(self, level: float = 0.95) -> tuple[Array, Array]:
        lower, upper = super().mean_interval(level)
        return np.maximum(lower, self.support.low), np.minimum(upper, self.support.high)

    def to_score(self, y: Array) -> Array:
        scores = self.latent.to_score(self._top_of(y))
        return np.where(y < self.support.low, -FAR, np.where(y >= self.support.high, FAR, scores))

    def from_score(self, z: Array | float) -> Array:
        return self.warp.to_values(self.latent.from_score(z))

    def marginal_log_prob(self, y: Array) -> Array:
        density = self.latent.marginal_log_prob(self.warp.to_latent(y)) + self.warp.log_slope(y)
        lower, upper = self.support.cells(y)
        return density if (lower == upper).all() else log_between(*self._cell_scores(y), density)

    def absolute_error(self, y: Array) -> Array:
        return self._by_cells(lambda cells, rows: cells.absolute_error(y[rows])[None])[0]

    def mean_difference(self) -> Array:
        return self._summary[2]

    def affine(self, scale: Array | float, shift: Array | float) -> Continuous:  # type: ignore[override]
        """As quantiles, since the values may no longer be whole."""
        levels = np.linspace(0.005, 0.995, 100)
        values = self._at_scores(ndtri(levels))
        return Quantiles(levels, np.moveaxis(values, 0, -1)).affine(scale, shift)

    def __getitem__(self, rows: Any) -> Self:
        return self.around(self.latent[rows])

    def _joint_log_prob(self, y: Array) -> Array:
        alone = super()._joint_log_prob(y)
        if len(self.shape) == 1:
            return alone
        latent = self.warp.to_latent(y)
        return alone + self.latent.log_prob(latent) - self.latent.marginal_log_prob(latent).sum(1)

    def _sample(self, count: int, rng: np.random.Generator) -> Array:
        return self.warp.to_values(self.latent._sample(count, rng))

    def _top_of(self, y: Array) -> Array:
        """The greatest latent value that gives at most y."""
        return self.warp.to_latent(np.where(self.support.whole, np.floor(y) + 0.5, y))

    def _cell_scores(self, y: Array) -> tuple[Array, Array]:
        lower, upper = (
            score_at(self.latent, self.warp.to_latent(end), self.latent.mean)
            for end in self.support.cells(y)
        )
        return lower, upper

    @cached_property
    def _summary(self) -> Array:
        return self._by_cells(lambda cells, _: cells.summary())

    def _by_cells(self, compute: Callable[[_Cells, slice], Array]) -> Array:
        parts = blocks(len(self), NODES * int(np.prod(self.shape[1:])), BLOCK)
        return np.concatenate([compute(self._cells(rows), rows) for rows in parts], axis=1)

    def _cells(self, rows: slice) -> _Cells:
        latent, support = self.latent[rows], self.support
        upper = self.warp.to_values(latent._nodes())
        # What lies just below the upper bound must not take that bound's own mass.
        at_top = upper >= support.high
        below_top = np.where(support.whole, upper - 1, upper)
        cdf = latent._cdf_at(self._top_of(np.where(at_top, below_top, upper)))
        upper = np.concatenate([np.where(at_top, below_top, upper), upper[-1:]])
        lower = np.minimum(np.concatenate([upper[:1], upper[:-1] + support.whole]), upper)
        return _Cells(np.diff(cdf, axis=0, prepend=0, append=1), lower, upper)
