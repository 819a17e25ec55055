"""Likelihoods: the loss, its output curvature, and the map from outputs to a distribution.

Outputs have shape (S, n, W) and targets (S, n, K). In training, ``noise`` (S, 1, K) is the mean
squared residual of each target. ``settle`` turns it into the noise that a fitted model keeps.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor
from torch.nn import functional

from uqcompare.distributions import Categorical, Continuous, Mixture, Normal, Quantiles

LEAST_STD = 1e-4  # in units of the target's standard deviation
BETA = 0.5  # of the β-NLL: see Heteroscedastic.training_gradient
FLOOR_QUANTILE = 0.2  # see least_variance


@dataclass
class Likelihood(ABC):
    """How outputs describe ``size`` targets, or ``size`` classes."""

    size: int
    name: ClassVar[str]
    per_target: ClassVar[int] = 1

    @property
    def width(self) -> int:
        """How many outputs the network needs."""
        return self.size * self.per_target

    @abstractmethod
    def loss(self, outputs: Tensor, y: Tensor, noise: Tensor) -> Tensor:
        """The loss of each row, up to a constant."""

    @abstractmethod
    def gradient(self, outputs: Tensor, y: Tensor, noise: Tensor) -> Tensor:
        """The derivative of each row's loss for its outputs."""

    @abstractmethod
    def distribution(self, outputs: Tensor, noise: Tensor) -> Continuous | Categorical:
        """Pool the outputs of S members, for the same rows, into one prediction."""

    def training_gradient(self, outputs: Tensor, y: Tensor, noise: Tensor) -> Tensor:
        """The direction that Adam follows."""
        return self.gradient(outputs, y, noise)

    def settle(self, noise: Tensor, outputs: Tensor, y: Tensor) -> Tensor:
        """The noise (1, K) to predict with, from the residuals' and one slice's training rows."""
        return noise

    def whiten(self, outputs: Tensor, noise: Tensor, derivatives: Tensor) -> Tensor:
        """Multiply derivatives (..., W, d) by R, where RᵀR is the outputs' Fisher information."""
        raise NotImplementedError

    def mean(self, outputs: Tensor) -> Tensor:
        """The point prediction."""
        return outputs[..., : self.size]

    def squared_error(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The mean squared residual of each target (S, 1, K), over rows (S, n, W)."""
        error = (y - self.mean(outputs)).square().mean(dim=-2, keepdim=True)
        return error.clamp_min(torch.finfo(error.dtype).eps ** 2)

    def held_out_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The mean loss (S,) of validation rows, at the noise that suits them best."""
        return self.loss(outputs, y, self.squared_error(outputs, y)).mean(dim=-1)


class Gaussian(Likelihood):
    """A mean for each target, and one noise variance for all rows."""

    name = "gaussian"

    def loss(self, outputs: Tensor, y: Tensor, noise: Tensor) -> Tensor:
        return 0.5 * ((outputs - y).square() / noise + noise.log()).sum(dim=-1)

    def gradient(self, outputs: Tensor, y: Tensor, noise: Tensor) -> Tensor:
        return (outputs - y) / noise

    def whiten(self, outputs: Tensor, noise: Tensor, derivatives: Tensor) -> Tensor:
        return derivatives * noise.rsqrt()[..., None]

    def variance(self, outputs: Tensor, noise: Tensor) -> Tensor:
        """The aleatoric variance of each row and target."""
        return noise.expand_as(outputs)

    def distribution(self, outputs: Tensor, noise: Tensor) -> Continuous:
        mean, variance = _array(self.mean(outputs)), _array(self.variance(outputs, noise))
        stack = Normal._unchecked(mean, variance, None)
        return Mixture._of(stack) if len(mean) > 1 else stack._take(0)


class Heteroscedastic(Gaussian):
    """The means, then as many numbers whose softplus is each row's noise standard deviation."""

    name = "heteroscedastic"
    per_target = 2

    def std(self, outputs: Tensor) -> Tensor:
        return functional.softplus(outputs[..., self.size :]) + LEAST_STD

    def loss(self, outputs: Tensor, y: Tensor, noise: Tensor) -> Tensor:
        return super().loss(self.mean(outputs), y, self.std(outputs).square())

    def gradient(self, outputs: Tensor, y: Tensor, noise: Tensor) -> Tensor:
        return self._gradient(outputs, y, noise, 0)

    def training_gradient(self, outputs: Tensor, y: Tensor, noise: Tensor) -> Tensor:
        """Weight each row by its variance to the power β (the β-NLL).

        Under the plain loss a network explains hard rows away as noise and stops fitting them.
        """
        return self._gradient(outputs, y, noise, BETA)

    def _gradient(self, outputs: Tensor, y: Tensor, noise: Tensor, beta: float) -> Tensor:
        std = self.std(outputs)
        z = (self.mean(outputs) - y) / std
        for_std = (1 - z * z) * outputs[..., self.size :].sigmoid()
        divisor = std ** (1 - 2 * beta) * noise**beta
        return torch.cat([(z / divisor).mT, (for_std / divisor).mT], dim=-2).mT

    def settle(self, noise: Tensor, outputs: Tensor, y: Tensor) -> Tensor:
        return least_variance(noise, self.std(outputs)[..., None], y)[..., 0]

    def whiten(self, outputs: Tensor, noise: Tensor, derivatives: Tensor) -> Tensor:
        precision = 1 / self.std(outputs)
        for_std = 2**0.5 * precision * outputs[..., self.size :].sigmoid()
        return derivatives * torch.cat([precision, for_std], dim=-1)[..., None]

    def variance(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return self.std(outputs).square().maximum(noise)


class Softmax(Likelihood):
    """One logit for each class. Targets are class numbers (..., 1)."""

    name = "categorical"

    def loss(self, outputs: Tensor, y: Tensor, noise: Tensor) -> Tensor:
        return -outputs.log_softmax(dim=-1).gather(-1, y)[..., 0]

    def gradient(self, outputs: Tensor, y: Tensor, noise: Tensor) -> Tensor:
        # Classes on the middle axis: the built-in network lays its outputs out that way.
        return outputs.mT.softmax(dim=-2).scatter_(-2, y.mT, -1.0, reduce="add").mT

    def whiten(self, outputs: Tensor, noise: Tensor, derivatives: Tensor) -> Tensor:
        """diag p - ppᵀ has rank C - 1, so a Householder reflection drops one of the C rows."""
        root = outputs.softmax(dim=-1).sqrt()[..., None]
        rows = root * (derivatives - (root.square() * derivatives).sum(dim=-2, keepdim=True))
        return rows[..., :-1, :] - root[..., :-1, :] / (1 + root[..., -1:, :]) * rows[..., -1:, :]

    def squared_error(self, outputs: Tensor, y: Tensor) -> Tensor:
        return outputs.new_ones(*outputs.shape[:-2], 1, 1)

    def distribution(self, outputs: Tensor, noise: Tensor) -> Categorical:
        return Categorical.from_logits(outputs.cpu().numpy())


class Logistic(Softmax):
    """The single logit of a network trained on two classes: the log odds of the second."""

    def loss(self, outputs: Tensor, y: Tensor, noise: Tensor) -> Tensor:
        return super().loss(functional.pad(outputs, (1, 0)), y, noise)

    def gradient(self, outputs: Tensor, y: Tensor, noise: Tensor) -> Tensor:
        return outputs.sigmoid() - y

    def whiten(self, outputs: Tensor, noise: Tensor, derivatives: Tensor) -> Tensor:
        return derivatives * (outputs.sigmoid() * (-outputs).sigmoid()).sqrt()[..., None]

    def distribution(self, outputs: Tensor, noise: Tensor) -> Categorical:
        return super().distribution(functional.pad(outputs, (1, 0)), noise)


@dataclass
class Pinball(Likelihood):
    """Quantiles of each target: the median, then the softplus steps between levels."""

    levels: Sequence[float] = (0.025, 0.16, 0.5, 0.84, 0.975)
    name = "quantile"

    def __post_init__(self) -> None:
        count, middle = len(self.levels), len(self.levels) // 2
        self._z = torch.from_numpy(ndtri(self.levels))
        above = torch.arange(count)[:, None] > torch.arange(count - 1)
        # Quantile i is the middle one plus or minus the steps that lie between them.
        self._steps = (above.double() - above[middle].double()) * self._z.diff()
        self._weights = (self._z.square() / 2).exp() * (2 * np.pi) ** 0.5 / count

    @property
    def width(self) -> int:
        return self.size * len(self.levels)

    def slopes(self, outputs: Tensor) -> Tensor:
        """The rise per unit of normal score between levels (..., K, levels - 1)."""
        return (
            functional.softplus(outputs[..., self.size :].unflatten(-1, (self.size, -1)))
            + LEAST_STD
        )

    def quantiles(self, outputs: Tensor, least_slopes: Tensor | float = 0) -> Tensor:
        """The quantiles (S, n, K, levels)."""
        slopes = self.slopes(outputs).clamp_min(least_slopes)
        return self.mean(outputs)[..., None] + slopes @ self._steps.to(outputs).T

    def settle(self, noise: Tensor, outputs: Tensor, y: Tensor) -> Tensor:
        return least_variance(noise, self.slopes(outputs), y)

    def distribution(self, outputs: Tensor, noise: Tensor) -> Quantiles:
        values = self.quantiles(outputs, noise.sqrt()).mean(dim=0)
        return Quantiles(self.levels, values.squeeze(1).double().cpu().numpy())

    def _signs(self, excess: Tensor) -> Tensor:
        return ((excess > 0).to(excess) - excess.new_tensor(self.levels)) * self._weights.to(excess)

    def loss(self, outputs: Tensor, y: Tensor, noise: Tensor) -> Tensor:
        excess = self.quantiles(outputs) - y[..., None]
        return ((self._signs(excess) * excess).sum(-1) / noise.sqrt() + 0.5 * noise.log()).sum(-1)

    def gradient(self, outputs: Tensor, y: Tensor, noise: Tensor) -> Tensor:
        signs = self._signs(self.quantiles(outputs) - y[..., None]) / noise.sqrt()[..., None]
        for_steps = (signs @ self._steps.to(outputs)).flatten(-2) * outputs[
            ..., self.size :
        ].sigmoid()
        return torch.cat([signs.sum(-1), for_steps], dim=-1)


def least_variance(noise: Tensor, stds: Tensor, y: Tensor) -> Tensor:
    """The least square that each of a row's spreads (n, K, ·) may have: the greater of two floors.

    A network's smallest variances are its most overfitted, and fall further on new rows. So one
    floor is a low quantile of those on the training rows. And on a target that comes in steps
    (whole numbers, say), a density could earn any score by piling up on one step. So the other is
    the variance of rounding to the finest step, capped for a grid that the network resolves.
    """
    gaps = y.sort(dim=0).values.diff(dim=0)
    step = gaps.where(gaps > 0, torch.inf).amin(dim=0)
    rounding = (step.square() / 12).minimum(noise / 4)
    return rounding[..., None].maximum(stds.quantile(FLOOR_QUANTILE, dim=0).square()).to(noise)


def _array(values: Tensor) -> np.ndarray:
    """To NumPy, without the last axis if there is one target."""
    return values.squeeze(-1).cpu().numpy().astype(np.float64)
