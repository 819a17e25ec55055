"""What a method is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import torch
from sklearn.base import BaseEstimator
from torch import Tensor

from uqcompare.distributions import Categorical, Continuous
from uqcompare.errors import DivergenceError, InputError
from uqcompare.limits import LM_PARAMETERS, check_limit
from uqcompare.networks.adam import train_adam
from uqcompare.networks.base import Network
from uqcompare.networks.levenberg import LevenbergMarquardt, State
from uqcompare.networks.likelihoods import Likelihood, Pinball
from uqcompare.networks.rows import Rows
from uqcompare.networks.slices import Problem, Slices
from uqcompare.networks.training import Training

Distribution = Continuous | Categorical
SETTLING_ROWS = 4096


class Predictor(ABC):
    """A fitted method, on the network's own scale."""

    @abstractmethod
    def predict(self, x: Tensor) -> Distribution: ...

    @abstractmethod
    def networks(self) -> list[torch.nn.Module]:
        """The trained networks, as ordinary modules."""


@dataclass
class Setup:
    """The network, likelihood and training that a stack of problems share."""

    network: Network
    likelihood: Likelihood
    training: Training

    def __post_init__(self) -> None:
        if self.training.optimizer == "lm":
            cure = "Use Training(optimizer='adam')."
            check_limit(
                self.network.size, LM_PARAMETERS, "parameters for Levenberg-Marquardt", cure
            )

    def train(self, data: Slices, decay: float, dropout: Sequence[float] | None = None) -> Tensor:
        """Train every slice with the chosen optimiser, under a method's default weight decay."""
        decay = self.weight_decay(decay)
        lm = self.training.optimizer == "lm"
        if lm and (dropout or isinstance(self.likelihood, Pinball)):
            raise needs_adam()
        theta = train_adam(self.network, self.likelihood, data, self.training, decay, dropout)
        if not lm:
            return theta
        start = State(theta, torch.full_like(theta, decay), self.residual_noise(theta, data))
        refine = LevenbergMarquardt(self.network, self.likelihood, self.training.lm_steps)
        return refine.run(start, data.x[data.rows], data.y[data.rows]).theta.to(theta)

    def weight_decay(self, default: float) -> float:
        return default if self.training.weight_decay is None else self.training.weight_decay

    def residual_noise(self, theta: Tensor, data: Slices) -> Tensor:
        """Mean squared residuals (S, 1, K) on the validation rows, or else the training rows."""
        rows = data.held if data.held.numel() else data.rows
        return self.likelihood.squared_error(
            self.network.outputs(theta, data.x, rows), data.y[rows]
        )

    def noise(self, theta: Tensor, data: Slices) -> Tensor:
        """The noise (S, 1, K) that each slice predicts with."""
        rows = data.rows[:, :SETTLING_ROWS]  # they are in random order
        outputs = self.network.outputs(theta, data.x, rows)
        return torch.stack(
            list(
                map(self.likelihood.settle, self.residual_noise(theta, data), outputs, data.y[rows])
            )
        )


@dataclass
class Trained:
    """Networks that a user trained, with their rows."""

    networks: list[tuple[Network, Tensor]]
    likelihood: Likelihood
    rows: Rows
    validation: Rows | None
    training: Training = field(default_factory=Training)
    seed: int = 0

    def only(self) -> tuple[Network, Tensor]:
        """The one network of a method that takes no list."""
        if len(self.networks) > 1:
            raise InputError(
                "This method takes one network. For a list of them, use method='deep_ensemble', "
                "'dropout_ensemble' or 'fisher_ensemble'."
            )
        return self.networks[0]


@dataclass
class Method(BaseEstimator, ABC):
    """The settings of an uncertainty method. It keeps no fitted state."""

    name: ClassVar[str]
    needs_dropout: ClassVar[bool] = False

    def check(self) -> None:
        """Refuse settings that make no sense."""

    def default_likelihood(self) -> str:
        """The likelihood for regression, where the user names none."""
        return "heteroscedastic"

    def default_training(self, network: Network, likelihood: Likelihood, rows: int) -> Training:
        """The training where the user gives none."""
        return Training()

    def slices(self) -> int:
        """About how many networks one problem adds to a stack."""
        return 1

    @abstractmethod
    def fit(self, problems: Sequence[Problem], setup: Setup) -> Sequence[Predictor]:
        """Fit problems of one shape as one stack."""

    def attach(self, trained: Trained) -> Predictor:
        """Add uncertainty to networks that are already trained."""
        raise InputError(
            f"{self.name!r} has to train its own network. Use uq.Regressor({self.name!r}, "
            "network=...), or another method with from_trained."
        )


def check_converged(values: Tensor) -> None:
    """Refuse weights that training left infinite or NaN."""
    if not values.isfinite().all():
        raise DivergenceError(
            "Training diverged: the weights are no longer finite. Lower "
            "Training(learning_rate=...), or look for a step in the network that can give NaN."
        )


def needs_adam() -> InputError:
    return InputError(
        "Levenberg-Marquardt needs a smooth loss with no randomness, so it cannot train dropout, "
        "variational or quantile networks. Use Training(optimizer='adam'), or other methods."
    )
