"""The weighted least-squares problem that a linearised network and its rows make."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor

from uqcompare.curvature.gram import gram_of
from uqcompare.curvature.jacobian import Jacobian
from uqcompare.curvature.linearised import Linearised
from uqcompare.networks.likelihoods import Gaussian, Likelihood, Softmax
from uqcompare.networks.rows import BLOCK, Rows
from uqcompare.progress import track


class Part(NamedTuple):
    """A block of rows with the network's outputs (n, W) and unwhitened Jacobian."""

    x: Tensor
    y: Tensor
    outputs: Tensor
    jacobian: Jacobian


@dataclass
class Design:
    """Streams Jacobian rows, whitened so that JᵀJ is the Fisher information at λ = 1.

    With a variance head, each row's noise counts as known and only the means are differentiated.
    """

    model: Linearised
    likelihood: Likelihood
    noise: Tensor
    rows: Rows
    count: int
    """How many rows there are."""

    @cached_property
    def sample(self) -> Jacobian:
        """The outline of one row's whitened Jacobian. C logits inform C - 1 directions."""
        return self.model.outline(self.model.width - (type(self.likelihood) is Softmax))

    @property
    def size(self) -> int:
        """d, the number of uncertain parameters."""
        return sum(self.sample.sizes)

    @property
    def equations(self) -> int:
        """N, the number of rows of the whitened Jacobian."""
        return self.count * self.sample.blocks[0].shape[2]

    @property
    def stored(self) -> int:
        """How many numbers one row's Jacobian takes, with dense layers in factors."""
        return self.sample.stored()

    def whiten(self, outputs: Tensor, jacobian: Jacobian) -> Jacobian:
        return whiten(self.likelihood, self.noise, outputs, jacobian)

    def residuals(self, part: Part) -> Tensor:
        """Whitened regression residuals (K, n)."""
        assert isinstance(self.likelihood, Gaussian)
        variance = self.likelihood.variance(part.outputs, self.noise)
        return ((part.y - self.likelihood.mean(part.outputs)) * variance.rsqrt()).T

    def parts(self, extra: int = 0, rows: Rows | None = None) -> Iterator[Part]:
        """Go through the rows, in blocks that leave room for ``extra`` numbers per output."""
        per_row = self.model.network.row_cost + self.stored + extra * self.model.width
        total = None if rows else 1 + int(self.count * per_row // BLOCK)
        for x, y in track((rows or self.rows).blocks(per_row), "Curvature", total):
            yield Part(x, y, *self.model(x))

    def whitened(self, extra: int = 0) -> Iterator[Jacobian]:
        """Go through the whitened Jacobian of the training rows."""
        return (self.whiten(part.outputs, part.jacobian) for part in self.parts(extra))

    def gram(self) -> Tensor:
        """The lower triangle of G = JᵀJ, which is all that its factorisations read."""
        return gram_of(self.whitened(self.size), self.noise.new_zeros(self.size, self.size))


def whiten(likelihood: Likelihood, noise: Tensor, outputs: Tensor, jacobian: Jacobian) -> Jacobian:
    """Weight a Jacobian by the root of each row's Fisher information."""
    if isinstance(likelihood, Gaussian):
        weights = likelihood.variance(outputs, noise).rsqrt()[..., None]
        return jacobian.mixed(partial(torch.mul, other=weights))
    return jacobian.mixed(partial(likelihood.whiten, outputs, noise))
