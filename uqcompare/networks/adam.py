"""Adam over a stack, with each slice's own rows, seed and early stopping."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from uqcompare.arrays import blocks
from uqcompare.networks.alignment import Alignment
from uqcompare.networks.base import Network, Noise, cast
from uqcompare.networks.likelihoods import Likelihood
from uqcompare.networks.slices import Slices
from uqcompare.networks.training import Training
from uqcompare.progress import track

ROUNDS = 40  # checks on the validation rows, closer together at the start
PATIENCE = 0.4  # the share of all steps without a better validation loss that stops a slice
WARM_UP = 0.02  # the share of the steps over which the step size rises
MOMENTUM, SQUARES = 0.9, 0.99
RESIDUAL_ROWS = 1024  # recent training rows that the running noise estimate rests on


class Adam:
    """The update rule, written out: ``torch.optim`` spends longer per call than a small step."""

    def __init__(self, theta: Tensor, peak: float, steps: int) -> None:
        self.theta, self.peak, self.steps, self.taken = theta, peak, steps, 0
        self._mean, self._square = torch.zeros_like(theta), torch.zeros_like(theta)

    def step(self, gradient: Tensor) -> None:
        """Move the parameters in place. The gradient's memory is used up."""
        done = self.taken / self.steps
        self.taken += 1
        rate = self.peak * min(1, self.taken / (WARM_UP * self.steps))
        rate *= (1 + math.cos(math.pi * done)) / 2
        rate *= math.sqrt(1 - SQUARES**self.taken) / (1 - MOMENTUM**self.taken)
        self._mean.lerp_(gradient, 1 - MOMENTUM)
        self._square.lerp_(gradient.square_().add_(1e-16), 1 - SQUARES)
        self.theta.addcdiv_(self._mean, torch.sqrt(self._square, out=gradient), value=-rate)


class EarlyStopping:
    """Each slice's best parameters so far. A slice that has stopped never changes again."""

    def __init__(self, theta: Tensor) -> None:
        self.theta = torch.full_like(theta, torch.nan)
        self._loss = theta.new_full((len(theta),), torch.inf)
        self._waited = torch.zeros_like(self._loss)

    def update(self, theta: Tensor, loss: Tensor, share: float) -> bool:
        """After this share of the steps, keep what improved; tell if all slices have stopped."""
        better = (loss < self._loss) & (self._waited < PATIENCE)
        self.theta[better], self._loss[better] = theta[better], loss[better]
        self._waited = torch.where(better, 0, self._waited + share)
        return bool((self._waited >= PATIENCE).all())


@torch.no_grad()
def train_adam(
    network: Network,
    likelihood: Likelihood,
    data: Slices,
    training: Training,
    weight_decay: float,
    dropout: Sequence[float] | None = None,
) -> Tensor:
    """Train every slice, and return the parameters (S, d). A diverged slice holds NaN."""
    rows = data.rows.shape[1]
    batch, steps = training.batch_and_steps(rows)
    randomness = Noise(data.streams(), dropout or [0.0] * len(data))
    theta = network.initial(randomness.streams).to(data.x.device)
    optimiser = Adam(theta, training.learning_rate or network.learning_rate, steps)
    batches = _batches(data, randomness.streams, batch, theta.dtype)
    alignment = Alignment(training, likelihood)
    stopping = EarlyStopping(theta)
    noise = theta.new_ones(len(data), 1, data.y.shape[1])

    ends = sorted({math.ceil(steps * (i / ROUNDS) ** 2) for i in range(ROUNDS + 1)})
    for start, end in track(pairwise(ends), "Training", len(ends) - 1):
        run = network.training_pass(theta, randomness, batch)
        total = torch.zeros_like(theta)
        recent: list[tuple[Tensor, Tensor]] = []
        for step in range(start, end):
            x, y = next(batches)
            outputs, pullback = run(x)
            for_outputs = likelihood.training_gradient(outputs, y, noise)
            gradient = pullback(alignment.add_to(for_outputs, outputs, y))
            share = min(1, (step + 1) / (network.penalty_warm_up * steps + 1)) * batch / rows
            gradient.add_(network.penalty_gradient(theta, weight_decay), alpha=share)
            optimiser.step(gradient)
            total += theta
            if (end - step - 1) * batch < RESIDUAL_ROWS:
                recent.append((outputs, y))
        outputs, y = (torch.cat(part, dim=1) for part in zip(*recent, strict=True))
        noise = likelihood.squared_error(outputs, y)
        if alignment.warming_up and end < steps:
            alignment.observe(outputs, y, end / steps)
        elif data.held.numel():
            average = total / (end - start)
            held = network.outputs(average, data.x, data.held)
            loss = likelihood.held_out_loss(held, data.y[data.held])
            if stopping.update(average, loss, (end - start) / steps):
                break
    return stopping.theta if data.held.numel() else theta


def _batches(
    data: Slices, streams: Sequence[np.random.Generator], batch: int, dtype: torch.dtype
) -> Iterator[tuple[Tensor, Tensor]]:
    """Endless batches (S, batch, ...), from each slice's own shuffles laid end to end."""
    rows = data.rows.shape[1]
    epochs = math.ceil(32 * batch / rows)
    shuffles = np.tile(np.arange(rows), (epochs, 1))
    while True:
        order = np.stack([stream.permuted(shuffles, axis=1).ravel() for stream in streams])
        count = order.shape[1] // batch
        index = data.rows.gather(1, torch.from_numpy(order[:, : count * batch]).to(data.x.device))
        index = index.unflatten(1, (count, batch)).transpose(0, 1)
        for part in blocks(count, index[0].numel() * data.x[0].numel(), 2**19):
            flat = index[part].flatten()
            x, y = (cast(t.index_select(0, flat), dtype) for t in (data.x, data.y))
            shape = index[part].shape
            yield from zip(x.unflatten(0, shape), y.unflatten(0, shape), strict=True)
