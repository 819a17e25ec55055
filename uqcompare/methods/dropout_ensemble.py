"""Ensembles of dropout networks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from uqcompare.arrays import Array
from uqcompare.errors import InputError, check_count, check_range
from uqcompare.methods.base import Method, Predictor, Setup, Trained
from uqcompare.methods.sampled import Dropped, Pooled, Sampled, with_fitted_noise
from uqcompare.networks.base import Network, Noise, next_seed
from uqcompare.networks.likelihoods import Likelihood
from uqcompare.networks.mlp import StackedMLP
from uqcompare.networks.slices import Problem, Slices

RATES = (0.001, 0.006, 0.03, 0.1, 0.25)
WEIGHT_DECAY = 1.0


@dataclass
class DropoutEnsemble(Method):
    """Several networks, each sampled with its dropout left on.

    Args:
        members: How many networks.
        rate: The share of hidden units dropped, or ``"auto"`` to choose it by the NLL of
            validation rows. With ``from_trained``, ``"auto"`` keeps the module's own rates.
        samples: How many masks, over all members. Every row is predicted with the same ones.
    """

    members: int = 5
    rate: float | str = "auto"
    samples: int = 50
    name = "dropout_ensemble"
    needs_dropout = True

    def check(self) -> None:
        check_count("members", self.members)
        check_count("samples", self.samples, 2)
        if self.rate != "auto":
            check_range("rate, unless it is 'auto',", self.rate, 0, 1)

    def slices(self) -> int:
        return max(self.members, len(RATES))

    def fit(self, problems: Sequence[Problem], setup: Setup) -> Sequence[Predictor]:
        if isinstance(setup.network, StackedMLP) and len(setup.network.widths) == 2:
            raise InputError("Dropout needs hidden units. Give the network a hidden layer.")
        rates = self._rates(problems, setup)
        data = Slices.of(problems, self.members, setup.training.validation_fraction)
        parts = self._train(data, setup, np.repeat(rates, self.members).tolist(), self.members)
        return [Pooled(parts[i : i + self.members]) for i in range(0, len(parts), self.members)]

    def attach(self, trained: Trained) -> Predictor:
        rate = 0.0 if isinstance(self.rate, str) else self.rate
        count, stream = (
            math.ceil(self.samples / len(trained.networks)),
            np.random.default_rng(trained.seed),
        )
        parts = [
            _sample(network, trained.likelihood, theta, theta.new_ones(1, 1), rate, count, stream)
            for network, theta in trained.networks
        ]
        for part in parts:
            outputs = part.outputs(trained.rows.first[:8])
            if (outputs == outputs[0]).all():
                raise InputError(
                    "The network has no active dropout, so its samples would all be the same. "
                    "Train it with nn.Dropout layers, or use method='fisher'."
                )
        return with_fitted_noise(parts, trained)

    def _rates(self, problems: Sequence[Problem], setup: Setup) -> list[float]:
        """Train one network for each candidate rate along the stack, and take the best of each."""
        if not isinstance(self.rate, str):
            return [self.rate] * len(problems)
        data = Slices.of(problems, 1, setup.training.validation_fraction or 0.1)
        data = data.take(np.repeat(range(len(problems)), len(RATES)).tolist())
        parts = self._train(data, setup, list(RATES) * len(problems), 1)
        scores = [
            part.predict(data.x[held]).log_prob(data.y[held].cpu())
            for part, held in zip(parts, data.held, strict=True)
        ]
        # An ensemble's members already guard against outliers, so it takes the best rate as it is.
        errors = 1 if self.members == 1 else 0
        tables = np.reshape(scores, (len(problems), len(RATES), -1))
        return [_highest_as_good(table, errors) for table in tables]

    def _train(self, data: Slices, setup: Setup, rates: list[float], members: int) -> list[Sampled]:
        theta = setup.train(data, WEIGHT_DECAY, rates)
        count = math.ceil(self.samples / members)
        each = zip(theta, setup.noise(theta, data), rates, data.streams(1), strict=True)
        return [
            _sample(setup.network, setup.likelihood, vector, noise, rate, count, stream)
            for vector, noise, rate, stream in each
        ]


def _highest_as_good(scores: Array, errors: int) -> float:
    """The highest rate whose rows score within so many paired standard errors of the best's.

    A few validation rows seldom hold the outlier that too low a rate would be punished by.
    """
    gaps = scores - scores[scores.mean(axis=1).argmax()]
    as_good = gaps.mean(axis=1) + errors * gaps.std(axis=1) / math.sqrt(gaps.shape[1]) >= 0
    return RATES[np.flatnonzero(as_good)[-1]]


def _sample(
    network: Network,
    likelihood: Likelihood,
    theta: Tensor,
    noise: Tensor,
    rate: float,
    count: int,
    stream: np.random.Generator,
) -> Sampled:
    """Fix the masks that one trained network will predict with."""
    if isinstance(network, StackedMLP):
        masks = network.dropout_masks(Noise([stream], [rate]), count)[0]
        return Sampled(network, likelihood, network.thinned(theta, masks), noise[None], theta[None])
    seeds = [next_seed(stream) for _ in range(count)]
    return Dropped(network, likelihood, theta[None], noise[None], rate=rate, seeds=seeds)
