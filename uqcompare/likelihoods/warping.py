"""The scale of a target that is skewed, bounded or whole."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import boxcox, expit

from uqcompare._support.arrays import Array
from uqcompare.distributions import Continuous, Support, Warped
from uqcompare.distributions.warped import Warp
from uqcompare.likelihoods.targets import Scaling, Target

POWERS = (1.0, 0.75, 0.5, 0.35, 0.2, 0.1, 0.0)
KNOTS = 200
NARROWEST_CELL = 0.005  # on the latent scale; a narrower one counts as a point
OPEN = 30.0  # how far a cell at a bound reaches


@dataclass
class Warping(Target):
    """Brings a skewed or bounded target nearer to normal, and keeps answers to its possible values.

    The distance from each bound gets a Box-Cox power between 0 and 1: a logarithm for prices, a
    logit for shares, nothing where that suits best. Beyond the training values the map is linear.
    """

    warp: Warp

    @classmethod
    def fit(cls, y: Array, weight: Array) -> Self:
        Scaling.fit(y)  # refuses a constant
        support, columns = Support.of(y), y.reshape(len(y), -1).T
        bounds = zip(columns, support.low.ravel(), support.high.ravel(), strict=True)
        latent, values = zip(*(_knots(*each, weight) for each in bounds), strict=True)
        return cls(Warp(np.stack(latent), np.stack(values), support))

    @property
    def size(self) -> int:
        return len(self.warp.latent)

    def encode(self, y: Array) -> Array:
        """The latent values (n, K); or where some are known only to lie in a cell, its two ends."""
        exact = self.warp.to_latent(y).reshape(len(y), -1)
        lower, upper = (
            self.warp.to_latent(e).reshape(exact.shape) for e in self.warp.support.cells(y)
        )
        cell = upper - lower > NARROWEST_CELL
        if not cell.any():
            return exact.astype(np.float32)
        ends = [
            np.where(cell, end.clip(exact - OPEN, exact + OPEN), exact) for end in (lower, upper)
        ]
        return np.hstack(ends).astype(np.float32)

    def decode(self, p: Any) -> Continuous:
        return Warped(p, self.warp)

    def describe(self) -> list[str]:
        support, found = self.warp.support, []
        for low, high, whole in np.broadcast(support.low, support.high, support.whole):
            words = [
                f"{word} {end:g}"
                for word, end in (("from", low), ("up to", high))
                if np.isfinite(end)
            ]
            found.append(
                " ".join(["whole numbers" if whole else "values" if words else "any value", *words])
            )
        return list(dict.fromkeys(found))


def _knots(y: Array, low: float, high: float, weight: Array) -> tuple[Array, Array]:
    """Knots of the map whose power makes the values within the bounds most nearly normal."""
    ends = [(sign, bound) for sign, bound in ((1, low), (-1, high)) if np.isfinite(bound)]
    offsets = [np.quantile(d[d > 0], 0.05) / 2 for d in (s * (y - bound) for s, bound in ends)]

    def bent(values: Array, power: float) -> tuple[Array, Array]:
        """The map, and its slope."""
        if not ends:
            return values, np.ones_like(values)
        gaps = [
            (sign * (values - bound) + c) / y.std()
            for (sign, bound), c in zip(ends, offsets, strict=True)
        ]
        mapped = sum(sign * boxcox(gap, power) for (sign, _), gap in zip(ends, gaps, strict=True))
        return np.asarray(mapped), np.sum([gap ** (power - 1) for gap in gaps], axis=0)

    def misfit(power: float) -> float:
        mapped, slope = bent(inside, power)
        return float(np.log(mapped.std()) - np.log(slope).mean())

    inside = y[(low < y) & (y < high)]
    power = min(POWERS, key=misfit) if len(np.unique(inside)) > 2 else 1.0
    shares = expit(np.linspace(-20, 20, 4000))
    dense = np.unique(np.r_[y.min(), y.min() + np.ptp(y) * shares, y.max()])
    mapped = bent(dense, power)[0]
    latent = np.linspace(mapped[0], mapped[-1], KNOTS)
    scaling = Scaling.fit(bent(y, power)[0], weight)
    return (latent - scaling.shift) / scaling.scale, np.interp(latent, mapped, dense)
