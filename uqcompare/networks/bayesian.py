"""Networks whose every weight has a normal posterior, trained on the evidence lower bound."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uqcompare.networks.base import POOL, Network, Pass, Pullback, Randomness, windows
from uqcompare.networks.mlp import ACTIVATIONS, StackedMLP

START_STD = 0.01
LEAST_MOPED_STD = 1e-4


def kl_divergence(
    mean: Tensor, variance: Tensor, prior_mean: Tensor, prior_variance: float
) -> Tensor:
    """KL of independent normal weights from their prior, summed over the last axis."""
    ratio = variance / prior_variance
    return ((mean - prior_mean).square() / prior_variance + ratio - 1 - ratio.log()).sum(-1) / 2


class MeanField(Network):
    """A parameter vector here is the base network's (the means), then the log variances.

    The objective is the summed loss of all rows plus :func:`kl_divergence`. Subclasses differ in
    how they estimate its gradient.

    Args:
        base: The architecture.
        prior_std: The prior standard deviation of every weight.
        moped: Trained parameters (d,) and δ. They become the prior mean and the starting mean, and
            δ times their size the starting standard deviation.
    """

    # Under the full KL term from the start, the weights go back to the prior before they have
    # learnt anything, and on few rows the network stays a flat line.
    penalty_warm_up = 0.5
    random = True

    def __init__(
        self, base: Network, prior_std: float, moped: tuple[Tensor, float] | None = None
    ) -> None:
        self.base, self.moped, self.prior_variance = base, moped, prior_std**2
        self.sizes, self.row_cost = base.sizes, base.row_cost
        self.learning_rate = base.learning_rate * (0.1 if moped else 0.4)
        self.least_steps = base.least_steps
        self.prior_mean = moped[0][: self.size].clone() if moped else torch.zeros(())

    def parts(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """View the base network's vector and the log variances."""
        return theta[..., : -self.size], theta[..., -self.size :]

    def initial(self, streams: Sequence[np.random.Generator]) -> Tensor:
        if self.moped:
            trained, delta = self.moped
            mean = trained.repeat(len(streams), 1)
            std = (delta * mean[:, : self.size].abs()).clamp_min(LEAST_MOPED_STD)
        else:
            mean = self.base.initial(streams)
            std = torch.full_like(mean[:, : self.size], START_STD)
        return torch.cat([mean, 2 * std.log()], dim=1)

    def forward(self, theta: Tensor, x: Tensor) -> Tensor:
        return self.base.forward(self.parts(theta)[0], x)

    @abstractmethod
    def training_pass(self, theta: Tensor, randomness: Randomness, batch: int) -> Pass: ...

    def penalty_gradient(self, theta: Tensor, precision: Tensor | float) -> Tensor:
        """The gradient of the KL term, which takes the place of weight decay."""
        gradient = torch.zeros_like(theta)
        gradient[:, : self.size] = (theta[:, : self.size] - self.prior_mean) / self.prior_variance
        gradient[:, -self.size :] = theta[:, -self.size :].exp() * (0.5 / self.prior_variance) - 0.5
        return gradient

    def std(self, theta: Tensor) -> Tensor:
        """The posterior standard deviation of each trainable parameter."""
        return (self.parts(theta)[1] / 2).exp()

    def draw(self, theta: Tensor, count: int, stream: np.random.Generator) -> Tensor:
        """Draw base vectors (count, d) from one posterior, in mirrored pairs to cut the error."""
        half = torch.from_numpy(stream.standard_normal(((count + 1) // 2, self.size), np.float32))
        draws = self.parts(theta)[0].repeat(count, 1)
        draws[:, : self.size].addcmul_(torch.cat([half, -half])[:count].to(theta), self.std(theta))
        return draws


class SampledWeights(MeanField):
    """One draw of all weights per step, which suits any module."""

    def training_pass(self, theta: Tensor, randomness: Randomness, batch: int) -> Pass:
        mean = self.parts(theta)[0]
        drawn = mean.clone()
        run_base = self.base.training_pass(drawn, randomness, batch)

        def run(x: Tensor) -> tuple[Tensor, Pullback]:
            z = np.stack(
                [stream.standard_normal(self.size, np.float32) for stream in randomness.streams]
            )
            shift = torch.from_numpy(z).to(theta) * self.std(theta)
            drawn[:, : self.size] = mean[:, : self.size] + shift
            outputs, pullback_base = run_base(x)
            mean[:, self.size :] = drawn[:, self.size :]  # running statistics have moved

            def pullback(gradient: Tensor) -> Tensor:
                for_mean = pullback_base(gradient)
                return torch.cat([for_mean, for_mean[:, : self.size] * shift / 2], dim=1)

            return outputs, pullback

        return run


class LocalReparameterisation(MeanField):
    """Draws each row's pre-activations instead of the weights, which has far less variance."""

    base: StackedMLP

    def training_pass(self, theta: Tensor, randomness: Randomness, batch: int) -> Pass:
        mean, log_variance = self.parts(theta)
        variance = torch.empty_like(log_variance)
        layers = list(zip(self.base.layers(mean), self.base.layers(variance), strict=True))
        activation, units = ACTIVATIONS[self.base.activation], self.base.widths[1:]
        shape = (sum(units), POOL + batch)
        pool = np.stack(
            [stream.standard_normal(shape, np.float32) for stream in randomness.streams]
        )
        draws = windows(torch.from_numpy(pool).to(theta), batch)

        def run(x: Tensor) -> tuple[Tensor, Pullback]:
            torch.exp(log_variance, out=variance)
            saved: list[Any] = []
            before: Tensor | None = None
            for ((w, b), (w_var, b_var)), z in zip(
                layers, next(draws).split(units, 1), strict=True
            ):
                h = x.mT if before is None else activation.forward(before)
                squares = h.square()
                std = torch.baddbmm(b_var, w_var, squares).sqrt_()
                saved.append((w, w_var, before, h, squares, z / std))
                before = torch.baddbmm(b, w, h).addcmul_(std, z)
            assert before is not None

            def pullback(gradient: Tensor) -> Tensor:
                g, for_mean, for_variance = gradient.mT, [], []
                for w, w_var, before, h, squares, ratio in saved[::-1]:
                    g_var = g * ratio  # twice the gradient for the pre-activation's variance
                    for_mean += [g.sum(-1), torch.bmm(g, h.mT).flatten(1)]
                    for_variance += [g_var.sum(-1), torch.bmm(g_var, squares.mT).flatten(1)]
                    if before is not None:
                        g = torch.bmm(w.mT, g).addcmul_(h, torch.bmm(w_var.mT, g_var))
                        g = activation.backward(g, before, h)
                whole = torch.cat(for_mean[::-1] + for_variance[::-1], dim=1)
                whole[:, self.size :].mul_(variance).mul_(0.5)
                return whole

            return before.mT, pullback

        return run
