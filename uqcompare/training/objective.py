"""What training minimises: each slice's weighted sum of losses, plus its prior's penalty."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from uqcompare._support.arrays import Array, blocks
from uqcompare._support.linalg import mirrored
from uqcompare.curvature.design import whiten
from uqcompare.curvature.gram import Gram
from uqcompare.curvature.jacobian import Jacobian
from uqcompare.data.batches import BLOCK
from uqcompare.likelihoods.base import Likelihood, Noise, row_mean, take
from uqcompare.networks.base import Network, cast
from uqcompare.training.slices import Selection, Slices


class Quadratic(NamedTuple):
    """The summed loss around some parameters, without the prior."""

    curvature: Tensor
    """The Gauss-Newton matrix (S, d, d)."""
    gradient: Tensor
    outputs: Tensor


@dataclass
class Objective:
    """Step rules read it, and may move its prior and its noise as they go."""

    network: Network
    likelihood: Likelihood
    data: Slices
    prior: Tensor
    """The precision of a normal prior: (S, 1), or (S, d) for each trainable parameter."""
    noise: Noise
    final: bool = True
    """False while a part of the loss is still to come, so that no iterate is worth keeping."""

    def take(self, slices: Array | slice) -> Self:
        data, noise = self.data.take(slices), take(self.noise, slices)
        return replace(self, data=data, prior=self.prior[slices], noise=noise)

    def outputs(self, theta: Tensor, rows: Selection) -> Tensor:
        return self.network.outputs(theta, self.data.x, rows.numbers)

    def targets(self, rows: Selection, like: Tensor) -> Tensor:
        return cast(self.data.y[rows.numbers], like.dtype)

    def value(self, theta: Tensor, outputs: Tensor | None = None) -> Tensor:
        """The objective (S,), given the training rows' outputs if they are at hand."""
        kept = self.data.kept
        outputs = self.outputs(theta, kept) if outputs is None else outputs
        losses = self.likelihood.loss(outputs, self.targets(kept, theta), self.noise)
        penalty = self.prior * theta[:, : self.network.size].square()
        return (losses * kept.weight).sum(dim=1) + penalty.sum(dim=1) / 2

    def quadratic(self, theta: Tensor) -> Quadratic:
        """Linearise the network on all training rows, a block at a time."""
        kept, size, parts = self.data.kept, self.network.size, []
        gram, gradient = (
            Gram(theta.new_zeros(len(theta), size, size)),
            theta.new_zeros(len(theta), size),
        )
        y = self.targets(kept, theta)
        for rows in blocks(y.shape[1], len(theta) * self.likelihood.width * size, BLOCK):
            x, weight = cast(self.data.x[kept.numbers[:, rows]], theta.dtype), kept.weight[:, rows]
            outputs, factors = self.network.derivatives(theta, x)
            jacobian = Jacobian.of_factors(factors)
            slopes = self.likelihood.gradient(outputs, y[:, rows], self.noise)
            gradient += jacobian.pull(slopes.mT * weight[:, None])
            gram.add(whiten(self.likelihood, self.noise, outputs, jacobian).weighted(weight))
            parts.append(outputs)
        return Quadratic(mirrored(gram.lower()), gradient, torch.cat(parts, dim=1))

    def assess(self, theta: Tensor) -> tuple[Tensor, Noise]:
        """The mean loss (S,) of the held-out rows at the noise that suits them, and that noise.

        With none held out, the training rows stand in.
        """
        rows = self.data.held or self.data.kept
        outputs, y = self.outputs(theta, rows), self.targets(rows, theta)
        noise = self.likelihood.fit_noise(outputs, y, rows.weight)
        losses = self.likelihood.loss(outputs, y, noise)
        return row_mean(losses[..., None], rows.weight).flatten(), noise
