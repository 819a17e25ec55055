"""Quantiles, fitted by the pinball loss."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor
from torch.nn import functional

from uqcompare.distributions import Quantiles
from uqcompare.likelihoods.base import Likelihood, Noise, mean_square
from uqcompare.likelihoods.floors import LEAST_STD, least_variance
from uqcompare.likelihoods.gaussian import normal_loss

WIDEST_CELL = 1.5


@dataclass
class Pinball(Likelihood):
    """Quantiles of each target: the median, then the softplus steps between levels.

    In training the noise is the mean squared ``error``, which scales the loss to be about a
    negative log-likelihood. Once settled, it is a ``floor`` under the square of each step's
    slope, and a ``factor`` on that.
    """

    levels: Sequence[float] = (0.025, 0.16, 0.5, 0.84, 0.975)
    name = "quantile"
    about = "quantiles, with no assumed shape"
    offered = False
    smooth = False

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
        raw = outputs[..., self.size :].unflatten(-1, (self.size, -1))
        return functional.softplus(raw) + LEAST_STD

    def quantiles(self, outputs: Tensor, noise: Noise) -> Tensor:
        """The quantiles (..., n, K, levels)."""
        slopes = self.slopes(outputs)
        if "floor" in noise:
            slopes = slopes.maximum(noise["floor"].sqrt()) * noise["factor"].sqrt()[..., None]
        return outputs[..., : self.size, None] + slopes @ self._steps.to(outputs).T

    def loss(self, outputs: Tensor, y: Tensor, noise: Noise) -> Tensor:
        lower, upper = (end[..., None] for end in self._ends(y))
        quantiles, error = self.quantiles(outputs, noise), noise["error"]
        inside = quantiles.clamp(lower, upper) - lower
        above = (quantiles - upper).relu() + inside.square() / (2 * (upper - lower) + 1e-30)
        each = above - outputs.new_tensor(self.levels) * (quantiles - (lower + upper) / 2)
        return (each @ self._weights.to(outputs) / error.sqrt() + 0.5 * error.log()).sum(-1)

    def gradient(self, outputs: Tensor, y: Tensor, noise: Noise) -> Tensor:
        lower, upper = (end[..., None] for end in self._ends(y))
        below = ((self.quantiles(outputs, noise) - lower) / (upper - lower + 1e-30)).clamp(0, 1)
        signs = (below - outputs.new_tensor(self.levels)) * self._weights.to(outputs)
        signs = signs / noise["error"].sqrt()[..., None]
        for_steps = (signs @ self._steps.to(outputs)).flatten(-2)
        return torch.cat([signs.sum(-1), for_steps * outputs[..., self.size :].sigmoid()], dim=-1)

    def fit_noise(self, outputs: Tensor, y: Tensor, weight: Tensor) -> Noise:
        return {"error": mean_square(self._errors(outputs, y), weight)}

    def settle(self, noise: Noise, outputs: Tensor, y: Tensor, weight: Tensor) -> Noise:
        def settled(floor: Tensor) -> Noise:
            return {"floor": floor, "factor": torch.ones_like(floor[..., 0])}

        def mean_loss(floor: Tensor) -> Tensor:
            """As a normal's, since the pinball loss hardly feels a quiet region."""
            variance = self.slopes(outputs).square().maximum(floor).mean(dim=-1)
            return normal_loss(self._errors(outputs, y), variance) @ weight.to(y) / weight.sum()

        return settled(least_variance(noise["error"], self.slopes(outputs), y, mean_loss))

    def rescale(self, noise: Noise, factor: Tensor | float) -> Noise:
        return noise | {"factor": noise["factor"] * factor}

    def residuals(self, outputs: Tensor, y: Tensor, noise: Noise) -> Tensor:
        """The targets' normal scores."""
        values = self.quantiles(outputs, noise).flatten(0, -3).double().cpu().numpy()
        y = self._errors(outputs, y) + outputs[..., : self.size]
        scores = Quantiles(self.levels, values).to_score(y.flatten(0, -2).cpu().numpy())
        return torch.from_numpy(scores).to(outputs).view_as(y)

    def distribution(self, outputs: Tensor, noise: Noise) -> Quantiles:
        values = self.quantiles(outputs, noise).mean(dim=0)
        return Quantiles(self.levels, values.squeeze(1).double().cpu().numpy())

    def _ends(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """A target that is known only to lie in a cell counts as spread evenly over it."""
        lower, upper = y[..., : self.size], y[..., -self.size :]
        if y.shape[-1] == self.size:
            return y, y
        cut = (upper - lower - WIDEST_CELL).relu()  # off the open end, which is the far one
        return lower + cut * (lower + upper < 0), upper - cut * (lower + upper > 0)

    def _errors(self, outputs: Tensor, y: Tensor) -> Tensor:
        lower, upper = self._ends(y)
        return (lower + upper) / 2 - outputs[..., : self.size]
