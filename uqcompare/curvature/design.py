"""The weighted least-squares problem that a linearised network and its rows make."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor

from uqcompare._support.progress import track
from uqcompare.curvature.gram import Gram
from uqcompare.curvature.jacobian import Jacobian
from uqcompare.curvature.linearised import Linearised
from uqcompare.data.batches import BLOCK, Batches
from uqcompare.data.rows import Rows
from uqcompare.likelihoods.base import Likelihood, Noise


class Part(NamedTuple):
    """A block of rows with the network's outputs (n, W) and unwhitened Jacobian."""

    rows: Rows
    outputs: Tensor
    jacobian: Jacobian


@dataclass
class Design:
    """Streams Jacobian rows, whitened so that JᵀJ is the Fisher information at λ = 1."""

    model: Linearised
    likelihood: Likelihood
    noise: Noise
    batches: Batches
    count: int
    """How many rows there are."""
    total_weight: float

    @cached_property
    def sample(self) -> Jacobian:
        """The outline of one row's whitened Jacobian."""
        return self.model.outline(self.likelihood.rank)

    @property
    def size(self) -> int:
        """d, the number of uncertain parameters."""
        return sum(self.sample.sizes)

    @property
    def equations(self) -> int:
        """The number of rows of the whitened Jacobian."""
        return self.count * self.likelihood.rank

    @property
    def observations(self) -> float:
        """N: how many values the rows hold, each counted by its weight."""
        return self.total_weight * self.likelihood.rank

    @property
    def stored(self) -> int:
        """How many numbers one row's Jacobian takes, with dense layers in factors."""
        return self.sample.stored()

    def zeros(self, *shape: int) -> Tensor:
        return self.model.theta.new_zeros(shape, dtype=torch.float64)

    def whiten(self, part: Part) -> Jacobian:
        """The part's rows of the least-squares problem."""
        jacobian = whiten(self.likelihood, self.noise, part.outputs, part.jacobian)
        return jacobian.weighted(part.rows.weight)

    def residuals(self, rows: Rows, outputs: Tensor) -> Tensor:
        """The residuals (K, n) that go with :meth:`whiten`."""
        return self.likelihood.residuals(outputs, rows.y, self.noise).T * rows.weight.sqrt()

    def parts(self, extra: int = 0, batches: Batches | None = None) -> Iterator[Part]:
        """Go through the rows, in blocks that leave room for ``extra`` numbers per output."""
        per_row = self.model.network.row_cost + self.stored + extra * self.model.width
        total = None if batches else 1 + int(self.count * per_row // BLOCK)
        for rows in track((batches or self.batches).blocks(per_row), "Curvature", total):
            yield Part(rows, *self.model(rows.x))

    def whitened(self, extra: int = 0) -> Iterator[Jacobian]:
        """Go through the whitened Jacobian of the training rows."""
        return map(self.whiten, self.parts(extra))

    def gram(self) -> Tensor:
        """The lower triangle of G = JᵀJ, which is all that its factorisations read."""
        gram = Gram(self.zeros(self.size, self.size))
        for jacobian in self.whitened(self.size):
            gram.add(jacobian)
        return gram.lower()


def whiten(likelihood: Likelihood, noise: Noise, outputs: Tensor, jacobian: Jacobian) -> Jacobian:
    """Weight a Jacobian by the root of each row's Fisher information."""
    return jacobian.mixed(partial(likelihood.whiten, outputs, noise))
