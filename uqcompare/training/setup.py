"""Putting an objective, step rules and a collector together, as the settings say."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from uqcompare._support.arrays import blocks
from uqcompare._support.errors import DivergenceError, InputError
from uqcompare._support.limits import LM_PARAMETERS, check_limit
from uqcompare.curvature.noise import widening
from uqcompare.data.holdout import FOLDS
from uqcompare.likelihoods.base import Likelihood, Noise, mean_square, stacked, take
from uqcompare.networks.base import Network
from uqcompare.networks.mlp import StackedMLP
from uqcompare.networks.table import DECAY_SHARE, Gated
from uqcompare.training.adam import Adam
from uqcompare.training.collectors import EarlyStopping, Last
from uqcompare.training.levenberg import refine
from uqcompare.training.loop import train
from uqcompare.training.objective import Objective
from uqcompare.training.settings import Training
from uqcompare.training.slices import Problem, Selection, Slices
from uqcompare.training.stochastic import BatchGradients

SETTLING_ROWS = 4096


class Members(NamedTuple):
    """Trained slices: each problem's members in turn."""

    data: Slices
    theta: Tensor
    noise: list[Noise]
    cross_validated: bool
    """Whether the noise is that of several folds."""


@dataclass
class Setup:
    """The network, likelihood and training that a stack of problems share."""

    network: Network
    likelihood: Likelihood
    training: Training

    def __post_init__(self) -> None:
        wanted = self.training.calibration_loss
        if wanted not in (None, self.likelihood.calibration_loss):
            raise InputError(
                f"calibration_loss={wanted!r} does not suit the {self.likelihood.name} likelihood. "
                "Use 'avuc' for classes, and 'eauc' with likelihood='heteroscedastic' otherwise."
            )
        if self.training.optimizer == "lm":
            if not self.likelihood.smooth or self.network.random:
                raise needs_adam()
            cure = "Use Training(optimizer='adam')."
            check_limit(
                self.network.size, LM_PARAMETERS, "parameters for Levenberg-Marquardt", cure
            )

    def slices(self, problems: Sequence[Problem], members: int = 1) -> Slices:
        """Give each problem some slices, each with its own rows held out."""
        return Slices.of(problems, members, self.training.validation_fraction or 0)

    def objective(self, data: Slices, decay: float = 0.0) -> Objective:
        """The objective under a method's weight decay, unless the user has set one."""
        decay *= DECAY_SHARE if self.network.gated else 1
        decay = decay if self.training.weight_decay is None else self.training.weight_decay
        prior = torch.full((len(data), 1), decay, dtype=torch.float64, device=data.x.device)
        return Objective(self.network, self.likelihood, data, prior, {})

    def descend(self, objective: Objective, dropout: Sequence[float] | None = None) -> Tensor:
        """Train with Adam, and leave the objective with the noise that suits the result."""
        network = self.network
        if isinstance(network, StackedMLP) and network.gated:
            data = objective.data
            rows = (data.rows(data.kept, i) for i in range(len(data)))
            network = Gated(network, torch.from_numpy(data.columns).to(data.x.device), rows)
        trained = replace(objective, network=network)
        source = BatchGradients(trained, self.training, dropout)
        rule = Adam(source, self.training.learning_rate or network.learning_rate)
        stopping = EarlyStopping(trained, source.theta) if trained.data.held else Last()
        theta = check_converged(train(rule, stopping))
        theta = network.fold(theta) if isinstance(network, Gated) else theta
        objective.noise = objective.assess(theta)[1]
        return theta

    def train(
        self,
        problems: Sequence[Problem],
        members: int,
        decay: float,
        dropout: Sequence[float] | None = None,
    ) -> Members:
        """Train some networks for each problem, at that problem's dropout rate.

        One hold-out of few units gives an erratic stopping point and too low a noise. So such
        problems get five folds, which stop together and share the noise of all held-out rows.
        """
        lm = self.training.optimizer == "lm"
        if lm and dropout:
            raise needs_adam()
        few = bool(self.training.validation_fraction) and problems[0].few
        each = max(members, FOLDS) if few else members
        data = replace(self.slices(problems, each), folds=each if few else 1)
        objective = self.objective(data, decay)
        theta = self.descend(objective, dropout and np.repeat(dropout, each).tolist())
        theta = refine(objective, theta, self.training.lm_steps).to(theta) if lm else theta
        if few:
            folds = zip(problems, blocks(len(data), 1, each), strict=True)
            noise = [
                n for p, own in folds for n in self._shared_noise(p, theta[own], data.take(own))
            ]
        else:
            noise = self.noise(theta, data)
        wanted = np.flatnonzero(np.arange(len(data)) % each < members)
        return Members(data.take(wanted), theta[wanted], [noise[i] for i in wanted], few)

    def noise(self, theta: Tensor, data: Slices, fitted: Noise | None = None) -> list[Noise]:
        """The noise that each slice predicts with, from that of its held-out rows."""
        objective = self.objective(data)
        own = objective.assess(theta)[1] if fitted is None else stacked([fitted] * len(data))
        some = Selection(*(part[:, :SETTLING_ROWS] for part in data.kept))
        outputs, y = objective.outputs(theta, some), objective.targets(some, theta)
        return [
            self.likelihood.settle(take(own, i), outputs[i, :n], y[i, :n], some.weight[i, :n])
            for i, n in enumerate(some.sizes)
        ]

    def _shared_noise(self, problem: Problem, theta: Tensor, folds: Slices) -> list[Noise]:
        """Fit the noise to all the folds' held-out rows, and allow for how few they are."""
        likelihood, held, objective = self.likelihood, folds.held, self.objective(folds)
        if not likelihood.noisy or held is None:
            return [{}] * len(folds)
        outputs, y = objective.outputs(theta, held), objective.targets(held, theta)
        weight = held.weight.flatten()
        pooled = likelihood.fit_noise(outputs.flatten(0, 1), y.flatten(0, 1), weight)
        noises = self.noise(theta, folds, pooled)
        errors = likelihood.residuals(outputs, y, stacked(noises)).flatten(0, 1)
        count = problem.units_held(self.training.validation_fraction or 0, len(folds))
        factor = mean_square(errors, weight).clamp_min(1) * widening(count * likelihood.rank)
        return [likelihood.rescale(noise, factor) for noise in noises]


def check_converged(values: Tensor) -> Tensor:
    """Refuse weights that training left infinite or NaN."""
    if not values.isfinite().all():
        raise DivergenceError(
            "Training diverged: the weights are no longer finite. Lower "
            "Training(learning_rate=...), or look for a step in the network that can give NaN."
        )
    return values


def needs_adam() -> InputError:
    return InputError(
        "Levenberg-Marquardt needs a smooth loss with no randomness, so it cannot train dropout, "
        "variational or quantile networks. Use Training(optimizer='adam'), or other methods."
    )
