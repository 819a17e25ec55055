"""Levenberg-Marquardt: damped Gauss-Newton steps on all training rows, in float64."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from uqcompare._support.arrays import blocks
from uqcompare._support.linalg import cholesky_or_huge
from uqcompare._support.progress import hidden, track
from uqcompare.data.batches import BLOCK
from uqcompare.training.collectors import Last
from uqcompare.training.loop import StepRule, train
from uqcompare.training.objective import Objective, Quadratic

RETRIES = 8  # dampings to try on one curvature
TOLERANCE = 1e-4  # a slice has converged when a step gains less log posterior than this

Adaptation = Callable[[Objective, Tensor, Quadratic], Quadratic]


class LevenbergMarquardt(StepRule):
    """Refines parameters (S, d).

    Args:
        objective: What to minimise.
        theta: Where to start.
        steps: The most steps to take.
        adapt: Moves the objective's prior or noise before each step but the last. Without it, a
            slice stops once it has converged.
    """

    def __init__(
        self, objective: Objective, theta: Tensor, steps: int, adapt: Adaptation | None = None
    ) -> None:
        self.objective, self.adapt = objective, adapt
        self.theta, self.rounds = theta.double().clone(), [range(i, i + 1) for i in range(steps)]
        objective.prior = objective.prior.double()
        objective.noise = {name: part.double() for name, part in objective.noise.items()}
        self._damping, self._active = self.theta.new_ones(len(theta)), np.arange(len(theta))

    def iterates(self, steps: range) -> Iterator[Tensor]:
        if len(active := self._active):
            objective = self.objective if self.adapt else self.objective.take(active)
            theta = self.theta[active]
            quadratic = objective.quadratic(theta)
            if self.adapt and steps != self.rounds[-1]:
                quadratic = self.adapt(objective, theta, quadratic)
            gain, self._damping[active] = _step(objective, theta, quadratic, self._damping[active])
            self.theta[active] = theta
            if not self.adapt:
                self._active = active[(gain > TOLERANCE).cpu().numpy()]
        yield self.theta


def refine(objective: Objective, theta: Tensor, steps: int) -> Tensor:
    """Run a stack of any size to convergence, as many slices at a time as memory allows."""
    size, rows = objective.network.size, objective.data.kept.numbers.shape[1]
    parts, done = blocks(len(theta), max(rows * objective.likelihood.width, size) * size, BLOCK), []
    for part in track(parts, "Refining"):
        with hidden():
            done.append(train(LevenbergMarquardt(objective.take(part), theta[part], steps), Last()))
    return torch.cat(done)


def _step(
    objective: Objective, theta: Tensor, quadratic: Quadratic, damping: Tensor
) -> tuple[Tensor, Tensor]:
    """Raise each slice's damping until its step helps; return the gains and the new dampings."""
    size, before = objective.network.size, objective.value(theta, quadratic.outputs)
    gradient = quadratic.gradient + objective.prior * theta[:, :size]
    gain, trying = torch.zeros_like(before), np.arange(len(theta))
    for _ in range(RETRIES):
        trial, mu, slope = theta[trying], damping[trying, None], gradient[trying]
        damped = quadratic.curvature[trying]
        damped.diagonal(dim1=1, dim2=2).add_(objective.prior[trying] + mu)
        move = -torch.cholesky_solve(slope[..., None], cholesky_or_huge(damped)[0])[..., 0]
        trial[:, :size] += move
        gained = before[trying] - objective.take(trying).value(trial)
        # Nielsen's rule: trust the quadratic model more when it foretold the gain.
        foretold = (move * (mu * move - slope)).sum(1) / 2
        relief = (1 - (2 * gained / foretold - 1) ** 3).clamp(1 / 3, 2)
        damping[trying] *= relief.where(gained > 0, 8)
        better = (gained > 0).cpu().numpy()
        theta[trying[better]], gain[trying[better]] = trial[better], gained[better]
        trying = trying[~better]
        if not len(trying):
            break
    return gain, damping
