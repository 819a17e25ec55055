"""Predictors that pool the outputs of many parameter vectors or dropout masks."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from uqcompare._support.errors import InputError, UncertaintyWarning
from uqcompare.data.rows import Rows
from uqcompare.distributions import Distribution, pool
from uqcompare.likelihoods.base import Likelihood, Noise, stacked
from uqcompare.methods.base import Predictor, Trained
from uqcompare.networks.base import Network
from uqcompare.networks.modules import ModuleNetwork
from uqcompare.training.setup import check_converged


@dataclass
class Sampled(Predictor):
    """One architecture at several parameter vectors (M, d), with a noise each or one for all.

    Ensemble members, posterior draws and the built-in network's dropout masks all come to this.
    """

    network: Network
    likelihood: Likelihood
    theta: Tensor
    noise: Noise
    centre: Tensor | None = None
    """The trained vectors, if ``theta`` holds random draws around them."""

    def __post_init__(self) -> None:
        check_converged(self.theta)

    def outputs(self, x: Tensor) -> Tensor:
        """The outputs (members, n, W)."""
        return self.network.outputs(self.theta, x)

    def predict(self, x: Tensor) -> Distribution:
        return self.likelihood.distribution(check_outputs(self.outputs(x)), self.noise)

    def loss(self, rows: Rows) -> Tensor:
        """Each row's loss under the prediction, up to a constant."""
        return self.likelihood.pooled_loss(self.outputs(rows.x), rows.y, self.noise)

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
        return pool([part.predict(x) for part in self.parts])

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
    if not trained.likelihood.noisy:
        return Pooled(parts)
    if trained.validation is None:
        warnings.warn(
            "These intervals may be too narrow, because the noise comes from the training rows. "
            "Pass rows that the network was not trained on, as validation=(X_val, y_val).",
            UncertaintyWarning,
            stacklevel=2,
        )
    blocks = (trained.validation or trained.batches).blocks(parts[0].network.row_cost)
    found = [(torch.cat([part.outputs(rows.x) for part in parts]), rows.y) for rows in blocks]
    outputs = check_outputs(torch.cat([outputs for outputs, _ in found], dim=1)).double()
    noise = trained.likelihood.pooled_noise(outputs, torch.cat([y for _, y in found]))
    for part in parts:
        part.noise = stacked([noise])
    return Pooled(parts)
