"""Deep ensembles."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from uqcompare.errors import InputError, check_count
from uqcompare.methods.base import Method, Predictor, Setup, Trained
from uqcompare.methods.sampled import Sampled, with_fitted_noise
from uqcompare.networks.base import Network
from uqcompare.networks.slices import Problem, Slices

WEIGHT_DECAY = 1.0


@dataclass
class DeepEnsemble(Method):
    """Networks trained from different random starts, each with a mean and a variance head.

    Each member holds out different validation rows, so together they learn from all of them.

    Args:
        members: How many networks.
    """

    members: int = 5
    name = "deep_ensemble"

    def check(self) -> None:
        check_count("members", self.members)

    def slices(self) -> int:
        return self.members

    def fit(self, problems: Sequence[Problem], setup: Setup) -> Sequence[Predictor]:
        data = Slices.of(problems, self.members, setup.training.validation_fraction)
        theta = setup.train(data, WEIGHT_DECAY)
        parts = zip(
            theta.split(self.members), setup.noise(theta, data).split(self.members), strict=True
        )
        return [Sampled(setup.network, setup.likelihood, *part) for part in parts]

    def attach(self, trained: Trained) -> Predictor:
        if len(trained.networks) < 2:
            raise InputError("A deep ensemble needs a list of two or more trained networks.")
        return self.pool(trained.networks, trained)

    def pool(self, networks: list[tuple[Network, Tensor]], trained: Trained) -> Predictor:
        """Mix trained networks as they are."""
        parts = [
            Sampled(network, trained.likelihood, theta[None], theta.new_ones(1, 1, 1))
            for network, theta in networks
        ]
        return with_fitted_noise(parts, trained)
