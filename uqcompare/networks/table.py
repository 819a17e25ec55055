"""The default network for tables, and the gates that learn each column's relevance."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import chdtri
from torch import Tensor
from torch.nn import functional

from uqcompare.data.rows import Rows
from uqcompare.networks.base import Network, Pass, Pullback, Randomness
from uqcompare.networks.mlp import MLP, StackedMLP

GATE_PRECISION = 30.0  # of a normal prior that pulls every gate toward 0
OPEN_COLUMNS = 40  # the columns that show no sign of mattering start with the weight of so many
GATE_SPEED = 3.0  # how much faster than the weights the gates move
SCREENING_ROWS = 5000
DECAY_SHARE = 0.15  # of a method's weight decay, since the gates regularise too


@dataclass
class TableNet(MLP):
    """The default network: dense layers on inputs that are prepared for everyday tables.

    Each number is scaled so that a typo cannot spoil it, and softly clipped. Beside it stand ramps
    between its quantiles, from which steps and waves are easily learnt. In training, each column
    passes through a gate that closes unless the column helps. Far outside the training range,
    intervals widen to the spread of the target itself.

    Args:
        hidden: The width of each hidden layer.
        activation: As for :class:`MLP`.
    """

    hidden: Sequence[int] = (48, 48)
    activation: str = "silu"
    ramps = True

    def build(self, inputs: int, outputs: int) -> StackedMLP:
        base = super().build(inputs, outputs)
        base.learning_rate, base.least_steps, base.patience = 0.02, 1600, 0.1
        base.gated = True
        return base


class Gated(Network):
    """A dense network whose parameter vector ends in one gate for each column of its inputs.

    A gate multiplies its column's first weights. Priors on both amount to a group lasso, which
    switches whole columns off. :meth:`fold` gives the plain network that computes the same.
    """

    def __init__(self, base: StackedMLP, columns: Tensor, rows: Iterable[Rows]) -> None:
        """``columns`` (S, inputs) numbers each input's gate; the first inputs have one each."""
        self.base, self.columns, self.count = base, columns, int(columns.max()) + 1
        self._start = torch.stack([_opening(own.x[:, : self.count], own.y) for own in rows])
        self._precision = GATE_PRECISION * (GATE_SPEED / self._start) ** 2
        self.sizes, self.row_cost = [*base.sizes, self.count], base.row_cost
        self.learning_rate = base.learning_rate
        self.least_steps, self.patience = base.least_steps, base.patience

    def initial(self, streams: Sequence[np.random.Generator]) -> Tensor:
        return torch.cat([self.base.initial(streams), self._start.cpu() / GATE_SPEED], dim=1)

    def fold(self, theta: Tensor) -> Tensor:
        folded = theta[:, : -self.count].clone()
        self._first(folded).mul_(self._gates(theta))
        return folded

    def forward(self, theta: Tensor, x: Tensor) -> Tensor:
        return self.base.forward(self.fold(theta), x)

    def training_pass(self, theta: Tensor, randomness: Randomness, batch: int) -> Pass:
        folded, first = self.fold(theta), self._first(theta)
        run_base = self.base.training_pass(folded, randomness, batch)
        size, folded_first = self.sizes[0], self._first(folded)

        def run(x: Tensor) -> tuple[Tensor, Pullback]:
            gates = self._gates(theta)
            torch.mul(first, gates, out=folded_first)
            folded[:, size:] = theta[:, size : -self.count]
            outputs, pullback_base = run_base(x)

            def pullback(slopes: Tensor) -> Tensor:
                gradient = pullback_base(slopes)
                for_first = self._first(gradient)
                each = (for_first * first).sum(dim=1)
                for_gates = each.new_zeros(len(each), self.count)
                for_gates.scatter_add_(1, self.columns, GATE_SPEED * each)
                for_first.mul_(gates)
                return torch.cat([gradient, for_gates], dim=1)

            return outputs, pullback

        return run

    def penalty_gradient(self, theta: Tensor, precision: Tensor | float) -> Tensor:
        gradient = theta * precision
        gradient[:, -self.count :] = theta[:, -self.count :] * self._precision
        return gradient

    def _first(self, theta: Tensor) -> Tensor:
        return theta[:, : self.sizes[0]].unflatten(1, (-1, self.columns.shape[1]))

    def _gates(self, theta: Tensor) -> Tensor:
        return GATE_SPEED * theta[:, -self.count :].gather(1, self.columns)[:, None]


def _opening(x: Tensor, y: Tensor) -> Tensor:
    """Where each column's gate starts: open if it goes with the target's level or spread.

    Among thousands of columns, gradients alone are drowned before they find the few that matter.
    """
    x, y = x[:SCREENING_ROWS], y[:SCREENING_ROWS]
    if y.is_floating_point():
        y = _standardised(y.clamp(-3, 3))
        y = torch.cat([y, y.square()], dim=1)
    else:
        y = functional.one_hot(y[:, 0]).to(x)
    x, y, count = _standardised(x), _standardised(y), x.shape[1]
    links = torch.cat([part.T @ y for part in (x, _standardised(x.square()))], dim=1)
    chance = chdtri(1, 0.05 / links.numel())
    shows = links.square().amax(dim=1) / len(x) > chance
    return torch.where(shows, 1.0, min(1.0, OPEN_COLUMNS / count))


def _standardised(values: Tensor) -> Tensor:
    return (values - values.mean(dim=0)) / (values.std(dim=0, correction=0) + 1e-6)
