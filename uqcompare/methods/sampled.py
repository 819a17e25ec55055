"""Predictors that pool the outputs of many parameter vectors or dropout masks."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from uqcompare.distributions import Categorical, Mixture, Normal
from uqcompare.errors import InputError, UncertaintyWarning
from uqcompare.methods.base import Distribution, Predictor, Trained, check_converged
from uqcompare.networks.base import Network
from uqcompare.networks.likelihoods import Gaussian, Likelihood
from uqcompare.networks.modules import ModuleNetwork


@dataclass
class Sampled(Predictor):
    """One architecture at several parameter vectors (M, d), each with its noise (M or 1, 1, K).

    Ensemble members, posterior draws and the built-in network's dropout masks all come to this.
    """

    network: Network
    likelihood: Likelihood
    theta: Tensor
    noise: Tensor
    centre: Tensor | None = None
    """The trained vectors, if ``theta`` holds random draws around them."""

    def __post_init__(self) -> None:
        check_converged(self.theta)

    def outputs(self, x: Tensor) -> Tensor:
        """The outputs (members, n, W)."""
        return self.network.outputs(self.theta, x)

    def predict(self, x: Tensor) -> Distribution:
        return self.likelihood.distribution(check_outputs(self.outputs(x)), self.noise)

    def networks(self) -> list[nn.Module]:
        return [
            self.network.module(v) for v in (self.theta if self.centre is None else self.centre)
        ]


@dataclass
class Dropped(Sampled):
    """A user's module with its dropout on, under one seed for each member."""

    rate: float = 0.0
    seeds: Sequence[int] = ()

    def outputs(self, x: Tensor) -> Tensor:
        assert isinstance(self.network, ModuleNetwork)
        return self.network.dropped(self.theta[0], x, self.rate, self.seeds)


@dataclass
class Pooled(Predictor):
    """An equal mixture of predictors that have equally many members."""

    parts: Sequence[Predictor]

    def predict(self, x: Tensor) -> Distribution:
        answers = [part.predict(x) for part in self.parts]
        if len(answers) == 1:
            return answers[0]
        logits: list[Any] = [p.member_logits for p in answers if isinstance(p, Categorical)]
        if logits:
            return Categorical.from_logits(np.concatenate(logits))
        members: list[Normal] = []
        for answer in answers:
            assert isinstance(answer, Mixture | Normal)
            members += answer.members if isinstance(answer, Mixture) else [answer]
        return Mixture(members)

    def networks(self) -> list[nn.Module]:
        return [network for part in self.parts for network in part.networks()]


def check_outputs(outputs: Tensor) -> Tensor:
    """Refuse outputs (..., n, W) that overflowed."""
    if not math.isfinite(outputs.abs().max()):
        row = int((~outputs.isfinite()).nonzero()[0, -2])
        raise InputError(
            f"The network's output is not finite for row {row} (counting from 0). Check that row "
            "for values far outside the training data."
        )
    return outputs


def with_fitted_noise(parts: list[Sampled], trained: Trained) -> Pooled:
    """Pool members that predict only means, under the noise that suits held-out rows best."""
    if not isinstance(trained.likelihood, Gaussian):
        return Pooled(parts)
    if trained.validation is None:
        warnings.warn(
            "These intervals may be too narrow, because the noise comes from the training rows. "
            "Pass rows that the network was not trained on, as validation=(X_val, y_val).",
            UncertaintyWarning,
            stacklevel=2,
        )
    blocks = (trained.validation or trained.rows).blocks(parts[0].network.row_cost)
    errors = [torch.cat([part.outputs(x) for part in parts]).double() - y for x, y in blocks]
    squares = check_outputs(torch.cat(errors, dim=1)).square()
    noise = squares.mean(dim=(0, 1))
    for _ in range(50):  # expectation-maximisation, each target by itself
        noise = ((-0.5 * squares / noise.clamp_min(1e-30)).softmax(dim=0) * squares).sum(0).mean(0)
    for part in parts:
        part.noise = noise.clamp_min(1e-30)[None, None]
    return Pooled(parts)
